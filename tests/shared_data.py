"""Real market files. They belong to others, so they live beside the repository and not in it."""

import os
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def data_file(name: str) -> Path:
    """The path of a data file. Without it the test is skipped, except in CI, where that would hide a gap."""
    path = DATA / name
    if not path.exists():
        if os.environ.get("CI"):
            pytest.fail(f"{path} is missing, and CI must run every test")
        pytest.skip(f"{path} is missing")
    return path
