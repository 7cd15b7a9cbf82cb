"""Assembles and builds kernels/NeuroNet.cl."""

import re
import warnings
from functools import cache
from pathlib import Path

import pyopencl as cl

from neuronet.device import host
from neuronet.device.table import declarations
from neuronet.device.variant import Variant
from neuronet.errors import NeuroNetError

_PACKAGE = Path(__file__).resolve().parents[1]
# An installed package holds its kernels; a checkout has them beside it.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
_OPTIONS = ["-cl-std=CL1.2", "-cl-denorms-are-zero", "-w"]


def _expanded(name: str, left_out: str) -> str:
    """Includes are pasted in: drivers key their caches on the text, and some mishandle paths with spaces."""
    if name == left_out:
        return ""
    lines = [f'#line 1 "{name}"']
    for number, line in enumerate((KERNELS / name).read_text(encoding="utf-8").splitlines(), 1):
        included = re.fullmatch(r'#include "(.+)"', line)
        lines += [_expanded(included[1], left_out), f'#line {number + 1} "{name}"'] if included else [line]
    return "\n".join(lines)


@cache
def source(variant: Variant) -> str:
    defines = "\n".join(f"#define {name} {value}" for name, value in variant.defines().items())
    return "\n".join(
        [defines, declarations(variant.extras), _expanded("NeuroNet.cl", "" if variant.extras else "extras.cl"), ""]
    )


def build(queue: cl.CommandQueue, text: str, title: str, registers: int = 0) -> cl.Program:
    """pyopencl keeps the binary on disk, or leaves that to drivers that have a cache of their own."""
    host.check(queue.device.platform)
    limits = [f"-cl-nv-maxrregcount={registers}"] if registers else []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            built: cl.Program = cl.Program(queue.context, text).build(_OPTIONS + limits, [queue.device])
    except cl.Error as error:
        raise NeuroNetError(f"{title} does not build on {queue.device.name.strip()}.\n{str(error)[:4000]}") from error
    return built
