"""fluid compiles a whole training step or model into one native call."""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

from fluid.dialect.collector import collector_paused as _collector_paused

# A rank may fail long before it joins the others, as when its host lacks the data.
if "PMI_FD" in os.environ:
    importlib.import_module("fluid.runtime.ending").end_job_on_early_exception()

if TYPE_CHECKING:
    from fluid.compiling import compile as compile
    from fluid.distributed import all_reduce as all_reduce
    from fluid.exporting.exporter import export as export
    from fluid.exporting.state_file import load_state as load_state
    from fluid.public import *  # noqa: F403
else:
    # These need much less than fluid.public imports, or much more.
    _HOMES = {
        "compile": "fluid.compiling",
        "all_reduce": "fluid.distributed",
        "export": "fluid.exporting.exporter",
        "load_state": "fluid.exporting.state_file",
    }

    # Loaded on first use, so that fluid.runtime, and a cached model, can do without xDSL.
    @_collector_paused()
    def __getattr__(name):
        if name == "__all__":
            return __dir__()
        if home := _HOMES.get(name):
            return getattr(importlib.import_module(home), name)
        if name.isidentifier() and importlib.util.find_spec(f"fluid.{name}"):
            return importlib.import_module(f"fluid.{name}")
        if name.startswith("_") or name not in __dir__():
            raise importlib.import_module("fluid.hints").missing("module 'fluid'", name)
        return globals().setdefault(name, getattr(importlib.import_module("fluid.public"), name))

    def __dir__():
        names = [*_HOMES, *dir(importlib.import_module("fluid.public"))]
        return sorted(name for name in names if name[0] != "_")
