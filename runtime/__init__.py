"""Building, caching, loading and calling generated code. It imports no xDSL."""

import sys

from fluid.dialect.errors import BuildError

if sys.platform == "win32":
    raise BuildError("fluid needs POSIX threads and files, which Windows lacks; use it under WSL")
if (_python := sys.implementation.name) != "cpython":
    raise BuildError(f"fluid reads CPython's objects, so it cannot run on {_python}")
