"""Lets stock `xdsl-opt` find fluid's dialects and passes, and those of its extensions."""

from xdsl.universe import Universe

from fluid.dialect.kernel import KERNEL
from fluid.dialect.operation import fluid_dialect
from fluid.extensions import ADDED_PASSES, import_installed
from fluid.transforms.pipeline import PASSES

import_installed()

UNIVERSE = Universe(
    all_dialects={"fluid": fluid_dialect, "kernel": lambda: KERNEL},
    all_passes={
        name: (lambda kind=kind: kind)  # type: ignore[misc]
        for name, kind in (ADDED_PASSES | PASSES).items()
        if name not in ("cse", "dce")  # xDSL has passes of these names.
    },
)
