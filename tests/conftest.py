"""Contexts for the tests. $NEURONET_DEVICE picks the device, as it does for users."""

import os
from functools import cache

import pytest

import neuronet as nn

os.environ.setdefault("JAX_PLATFORMS", "cpu")

# Every body and driver that the device can run. On a CPU, lanes above 1 run the GPU's kernels.
PATHS = {
    "default": {},
    "plain": {"driver": "plain"},
    "levels": {"driver": "levels"},
    "queue": {"driver": "queue"},
    "lanes-64": {"lanes": 64, "driver": "levels"},
    "lanes-256": {"lanes": 256, "driver": "levels"},
}


@cache
def context_for(path):
    return nn.Context(**PATHS[path])


@pytest.fixture
def ctx():
    return context_for("default")


@pytest.fixture(params=[path for path in PATHS if path != "default"])
def each_ctx(request):
    try:
        return context_for(request.param)
    except nn.NeuroNetError as error:
        if request.param not in ("queue", "lanes-64", "lanes-256") or "cannot run" not in str(error):
            raise
        pytest.skip(str(error))
