"""Running a script as the ranks of an MPI job on this host."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from processes import PATIENCE, PRELUDE

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
needs_mpi = pytest.mark.skipif(
    not MPIEXEC or not importlib.util.find_spec("mpi4py"),
    reason="needs mpi4py and mpiexec: pip install mpi4py mpich",
)
_LOOPBACK = dict.fromkeys(["HYDRA_IFACE", "FI_TCP_IFACE"], "lo") | {"UCX_TLS": "self,sm"}
_IMPORTS = "from fluid import distributed, nn, optim\n"


def python(script):
    return [sys.executable, "-c", PRELUDE + _IMPORTS + textwrap.dedent(script)]


def job(command, **environment):
    """The finished job. One that hangs fails the test."""
    settings = _LOOPBACK | {"PYTHONPATH": Path(__file__).parent} | environment
    process = subprocess.Popen(
        command,
        env=os.environ | {name: str(value) for name, value in settings.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        output, _ = process.communicate(timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        # The launcher then ends its ranks.
        process.send_signal(signal.SIGTERM)
        pytest.fail(f"the job hung:\n{process.communicate()[0]}")
    return subprocess.CompletedProcess(command, process.returncode, output)


def on_ranks(count, script, **environment):
    return job([MPIEXEC, "-n", str(count), *python(script)], **environment)


def succeeds(count, script, **environment):
    done = on_ranks(count, script, **environment)
    assert done.returncode == 0, done.stdout
    return done.stdout


def fails(count, script, **environment):
    done = on_ranks(count, script, **environment)
    assert done.returncode != 0, done.stdout
    return done.stdout
