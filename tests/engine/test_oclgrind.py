"""Neither device's kernels race or reach outside their buffers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def under_oclgrind(kernels, driver):
    if not shutil.which("oclgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Oclgrind is not installed")
    races = ["--data-races", "--uniform-writes"] if driver == "levels" else []
    checks = [*races, "--max-errors", "5", "--num-threads", "1"]
    command = ["oclgrind", *checks, sys.executable, "-m", "tests.engine.under_oclgrind", kernels, driver]
    # glibc would hand each work-group's memory back to the system, which takes a third of the time.
    env = os.environ | dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_"), str(2**28))
    return subprocess.run(command, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True, check=False)


# The plain driver has a buffer for each array, and so shows overruns. Levels share launches and memory, and show races.
@pytest.mark.parametrize(
    ("kernels", "driver"),
    [("gpu", "plain"), ("gpu", "levels"), ("cpu", "plain"), pytest.param("cpu", "levels", marks=pytest.mark.thorough)],
)
def test_nothing_is_reported(kernels, driver):
    result = under_oclgrind(kernels, driver)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_planted_overrun_is_reported():
    assert "Invalid" in under_oclgrind("gpu", "planted").stderr
