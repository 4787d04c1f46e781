import os
import platform
import shutil
import sys

import lit.formats

config = globals()["config"]
config.name = "fluid"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(os.path.dirname(config.test_source_root), "build", "lit")

# The tools lie beside the Python that runs lit, whether or not its environment is active.
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
config.available_features.update(name for name in ("gcc", "clang") if shutil.which(name))
if platform.machine() == "x86_64":
    config.available_features.add("x86")

# A fixed machine, so that tiles and splits are the same wherever the tests run.
config.substitutions.append(("%machine", "--cpu=avx2 --threads=2"))
config.substitutions.append(("%strict", "-O2 -Wall -Wextra -Werror -Wno-psabi"))
