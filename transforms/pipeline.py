"""Every pass, and the order in which a compile runs them."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.passes import ModulePass

from fluid.transforms.affine_fold import AffineFold
from fluid.transforms.bf16 import Bf16
from fluid.transforms.bucket_exchanges import BucketExchanges
from fluid.transforms.cleanups import Cse, Dce
from fluid.transforms.coalesce_state import CoalesceState
from fluid.transforms.constant_fold import ConstantFold
from fluid.transforms.cublas import Cublas
from fluid.transforms.decompose import Decompose
from fluid.transforms.fc_fuse import FcFuse
from fluid.transforms.fuse import Fuse
from fluid.transforms.inplace import Inplace
from fluid.transforms.layouts import PackWeights, PadRows
from fluid.transforms.lower import Lower
from fluid.transforms.optimizer_fuse import OptimizerFuse
from fluid.transforms.optional import OPTIONAL_PASSES
from fluid.transforms.plan import Plan
from fluid.transforms.precompute import Precompute
from fluid.transforms.prefetch import Prefetch
from fluid.transforms.projection_merge import ProjectionMerge
from fluid.transforms.recover import Recover
from fluid.transforms.schedule import Schedule
from fluid.transforms.simplify import Simplify
from fluid.transforms.split_reductions import SplitReductions
from fluid.transforms.strips import Strips
from fluid.transforms.tile import Tile
from fluid.transforms.update_fold import UpdateFold
from fluid.transforms.winograd import Winograd

_CLEANUPS = (Dce, ConstantFold, Simplify, Cse)
_FUSIONS = (Recover, AffineFold, FcFuse, ProjectionMerge, UpdateFold, OptimizerFuse)
_LOWERING = (
    CoalesceState,
    Winograd,
    Bf16,
    Decompose,
    SplitReductions,
    Lower,
    Precompute,
    Cublas,
    Fuse,
    Strips,
    PackWeights,
    PadRows,
    Tile,
    Schedule,
)

PASSES: dict[str, type[ModulePass]] = {
    kind.name: kind
    for kind in (BucketExchanges, *_CLEANUPS, *_FUSIONS, *_LOWERING, Inplace, Prefetch, Plan)
}


def pipeline(optional: Sequence[str] = OPTIONAL_PASSES) -> list[ModulePass]:
    """From fluid IR to planned kernels. Optional passes keep their order within each stage."""

    def chosen(*stage: type[ModulePass]) -> list[ModulePass]:
        return [PASSES[name]() for name in optional if PASSES[name] in stage]

    return [
        BucketExchanges(),
        *chosen(*_CLEANUPS, *_FUSIONS),
        CoalesceState(),
        *chosen(Winograd),
        Bf16(),
        Decompose(),
        *chosen(*_CLEANUPS, SplitReductions),
        *chosen(Precompute),
        *chosen(Cublas),
        Fuse(general="fuse" in optional),
        *chosen(Strips),
        *chosen(PackWeights, PadRows),
        Schedule(),
        *chosen(Inplace),
        *chosen(Prefetch),
        Plan(),
    ]
