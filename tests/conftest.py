"""Contexts for the tests. $NEURONET_DEVICE picks the device, as it does for users."""

import gc
import os
import re
import zlib
from dataclasses import replace
from functools import cache

import pytest

# Before NumPy loads. Tests run side by side, so its idle threads would spin on a core that is needed.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import neuronet as nn
from neuronet.device import host

os.environ.setdefault("JAX_PLATFORMS", "cpu")

# Every body and driver that the device can run. On a CPU, lanes above 1 run the GPU's kernels.
PATHS = {
    "default": {},
    "plain": {"driver": "plain"},
    "levels": {"driver": "levels"},
    "queue": {"driver": "queue"},
    "narrow": {"lanes": 1, "driver": "levels"},
    "lanes-64": {"lanes": 64, "driver": "levels"},
    "lanes-256": {"lanes": 256, "driver": "levels"},
}


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run what does not fit in CI's time")


def _is_thorough(item, path):
    """The paths that no device takes by default get a fixed third of their cases."""
    is_spared = path in ("plain", "narrow") and zlib.crc32(item.name.encode()) % 3
    return is_spared or item.get_closest_marker("thorough")


def pytest_collection_finish():
    """The collector would otherwise spend a sixth of the run on walking the modules, the tests and their plans."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A worker takes whole files, but one takes all that needs the GPU's kernels, which PoCL compiles in minutes.

    What takes long goes first, so that no worker is left with it at the end.
    """
    ranks = {}
    for item in items:
        path = getattr(item, "callspec", None) and item.callspec.params.get("each_ctx")
        compiles, is_long = path in ("lanes-64", "lanes-256"), bool(re.search("oclgrind|test_kills", item.nodeid))
        group = path if compiles else item.name if is_long else item.location[0]
        item.add_marker(pytest.mark.xdist_group(re.sub(r"\W", "_", group)))
        if not config.option.thorough and _is_thorough(item, path):
            item.add_marker(pytest.mark.skip("needs --thorough"))
        ranks[item] = 0 if compiles else 1 if is_long else 2
    items.sort(key=ranks.get)


@cache
def context_for(path):
    context = nn.Context(**PATHS[path])
    if path == "narrow":  # AVX2's code where there is AVX-512, and otherwise that of any processor
        context.variant = replace(context.variant, vector=8 if context.variant.vector > 8 else 4)
    return context


@pytest.fixture
def ctx():
    return context_for("default")


@pytest.fixture(params=[path for path in PATHS if path != "default"])
def each_ctx(request):
    handle = context_for("default").device.handle
    if request.param == "lanes-64" and handle.platform.name == host.POCL and handle.max_work_group_size >= 256:
        pytest.skip("it would take minutes to compile; set POCL_MAX_WORK_GROUP_SIZE=64")
    if request.param == "levels" and context_for("default").variant.is_cpu and not request.config.option.thorough:
        pytest.skip("needs --thorough: on a CPU, the narrow path has this driver and the others have these vectors")
    try:
        return context_for(request.param)
    except nn.NeuroNetError as error:
        if request.param not in ("queue", "narrow", "lanes-64", "lanes-256") or "cannot run" not in str(error):
            raise
        pytest.skip(str(error))
