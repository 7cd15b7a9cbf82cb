"""Runs the manual's examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_examples(page):
    """Runs a page's Python blocks in order, and returns the names that they define."""
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL), {}
    assert blocks, f"{page} has no example"
    for block in blocks:
        exec(compile(block, page, "exec"), names)
    return names
