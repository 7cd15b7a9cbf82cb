"""Runs the command as a user does, in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

from tests.manual import ROOT

# Tests run side by side, and a thread that waits for another then spins on a core that is needed.
ONE_THREAD = dict.fromkeys(("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "OPENBLAS_NUM_THREADS"), "1")


def neuronet(*arguments, cwd=None, **environment):
    """That of this checkout, from any folder and whether or not it is installed."""
    paths = [str(Path(path).absolute()) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join([str(ROOT), *paths])} | environment
    command = [sys.executable, "-m", "neuronet", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
