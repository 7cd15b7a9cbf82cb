"""Neither device's kernels race or reach outside their buffers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def under_oclgrind(*arguments):
    if not shutil.which("oclgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Oclgrind is not installed")
    checks = ["--data-races", "--uniform-writes", "--max-errors", "5"]
    command = ["oclgrind", *checks, sys.executable, "-m", "tests.engine.under_oclgrind", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)


# The plain driver has a buffer for each array, and so shows overruns. Levels share launches and memory, and show races.
@pytest.mark.parametrize("driver", ["plain", "levels"])
@pytest.mark.parametrize("kernels", ["cpu", "gpu"])
def test_nothing_is_reported(kernels, driver):
    result = under_oclgrind(kernels, driver)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_planted_overrun_is_reported():
    assert "Invalid" in under_oclgrind("gpu", "planted").stderr
