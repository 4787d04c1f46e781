"""Running a script in a Python of its own, for tests of whole processes."""

import os
import subprocess
import sys
import textwrap

PRELUDE = "import os, sys, threading, time\nimport numpy as np\nimport fluid\n"
# Long enough for a busy machine; it only turns a hang into a failure.
PATIENCE = 120


def start(script, wrapper=(), **environment):
    return subprocess.Popen(
        [*wrapper, sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    """What it printed, once it has succeeded."""
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, 9)
        raise
    assert process.returncode == 0, errors
    return output.strip()


def run(script, **environment):
    return finish(start(script, **environment))
