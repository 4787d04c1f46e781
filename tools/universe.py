"""Lets stock `xdsl-opt` find fluid's dialects and passes."""

from xdsl.universe import Universe

from fluid.dialect.kernel import KERNEL
from fluid.dialect.operation import fluid_dialect
from fluid.transforms.pipeline import PASSES

UNIVERSE = Universe(
    all_dialects={"fluid": fluid_dialect, "kernel": lambda: KERNEL},
    all_passes={
        name: (lambda kind=kind: kind)  # type: ignore[misc]
        for name, kind in PASSES.items()
        if name not in ("cse", "dce")  # xDSL has passes of these names.
    },
)
