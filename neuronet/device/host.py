"""What OpenCL needs of the computer. Without it, drivers abort the process or even return zeros, so it is checked."""

import errno
import os
import re
import shutil
import sys
from pathlib import Path

import platformdirs
import pyopencl as cl

from neuronet.errors import NeuroNetError
from neuronet.files import cause, probe

POCL = "Portable Computing Language"
LEAST_FREE_BYTES = 32 * 2**20  # PoCL writes about 3 MB for a program
_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
)


def check(platform: cl.Platform) -> None:
    """Call before each build, since a disk may fill up at any time."""
    if _needs_linker(platform) and not shutil.which("ld"):
        raise NeuroNetError(
            "PoCL needs the linker `ld`, which is not on the PATH. Install the package binutils, "
            "with `sudo apt install binutils`, `sudo dnf install binutils` or `conda install binutils`."
        )
    for folder, otherwise in _caches(platform):
        try:
            probe(folder)
            if shutil.disk_usage(folder).free < LEAST_FREE_BYTES:
                raise OSError(errno.ENOSPC, "")
        except OSError as error:
            raise NeuroNetError(
                f"Cannot keep compiled kernels in {folder}: {cause(error)}. "
                f"Make it writable with {LEAST_FREE_BYTES >> 20} MB free, or {otherwise}."
            ) from error


def remedy(error: Exception, is_gpu: bool) -> str:
    """For a call that the driver failed."""
    if not (isinstance(error, cl.Error) and error.code in _OUT_OF_MEMORY):
        return "Update its driver, or try another device: `neuronet devices` lists them."
    viewer = {"win32": "Task Manager", "darwin": "Activity Monitor"}.get(sys.platform, "nvtop" if is_gpu else "top")
    return f"Use fewer streams or a smaller net, or close programs that hold its memory ({viewer} shows them)."


def _needs_linker(platform: cl.Platform) -> bool:
    """The wheel of PoCL 7.2 has its own. A system's PoCL may be older."""
    found = re.search(r"PoCL (\d+)\.(\d+)", platform.version, re.IGNORECASE)
    return sys.platform == "linux" and found is not None and (int(found[1]), int(found[2])) < (7, 2)


def _caches(platform: cl.Platform) -> list[tuple[Path, str]]:
    """The folders that pyopencl and PoCL write to, each with the way to do without it."""
    found = []
    if not cl._PYOPENCL_NO_CACHE:
        # Windows does not take its folders from the environment.
        otherwise = _setting("XDG_CACHE_HOME") if sys.platform == "linux" else _setting("PYOPENCL_NO_CACHE", "1")
        # pyopencl keeps binaries only for drivers that have no cache of their own.
        names = ["pytools"] if platform.name in (POCL, "NVIDIA CUDA") else ["pytools", "pyopencl"]
        found += [(platformdirs.user_cache_path(name, name), otherwise) for name in names]
    if platform.name == POCL:
        if given := os.environ.get("POCL_CACHE_DIR"):
            found.append((Path(given), _setting("POCL_CACHE_DIR")))
        elif sys.platform == "linux":
            found.append((platformdirs.user_cache_path("pocl") / "kcache", _setting("XDG_CACHE_HOME")))
    return found


def _setting(name: str, value: str = "ANOTHER_FOLDER") -> str:
    if sys.platform == "win32":
        return f'first run `$env:{name} = "{value}"` in PowerShell'
    return f"first run `export {name}={value}`"
