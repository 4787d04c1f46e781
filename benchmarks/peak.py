"""The machine's FMA peak, which sets the floor under every row."""

import os
import shlex
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.process import BenchmarkError

FLAGS = ("-O2", "-march=native", "-ffp-contract=fast", "-pthread")


@cache
def peak_flops(cores: int) -> float:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with TemporaryDirectory() as folder:
        program = Path(folder, "peak")
        source = Path(__file__).with_suffix(".c")
        try:
            subprocess.run([*compiler, *FLAGS, source, "-o", program], check=True)
            return float(subprocess.check_output([program, str(cores)]))
        except (OSError, subprocess.CalledProcessError) as error:
            raise BenchmarkError(f"could not measure the FMA peak: {error}") from None
