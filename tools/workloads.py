"""The benchmark's workloads on the RAFT preset. Each side's libraries load only in the process that times it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tools.timing import Case

if TYPE_CHECKING:
    import neuronet as nn
    from neuronet.device.context import Driver

Floats = NDArray[np.float32]

WORKLOADS = ("step", "history", "learn-1", "learn-64")
PEER_FORMS = {"history": ("history:scan", "history:layers")}
ROWS, FEATURES, BARS_AHEAD = 12, 9, 24
SETTLING_BARS = 256


def random_series(bars: int) -> tuple[Floats, Floats, Floats]:
    """Sliding windows over a random hourly series, newest row first: inputs, times and targets."""
    rng = np.random.default_rng(2)
    rows = np.arange(bars)[:, None] + np.arange(ROWS)[::-1]
    inputs = rng.standard_normal((bars + ROWS, FEATURES), np.float32)[rows].reshape(bars, -1)
    times = (1.7e9 + 3600 * rows).astype(np.float32)
    return inputs, times, rng.standard_normal((bars, BARS_AHEAD * FEATURES), np.float32)


def build_net(ctx: "nn.Context") -> "nn.Net":
    """The encoder with its head, set to learn as the peer does."""
    import neuronet as nn
    from neuronet import presets

    raft = presets.preset("raft")
    training = nn.Training(stfs_views=True, clip=0.01, rate=3e-4)
    return nn.Net(ctx, [*raft.encoder, *raft.head[1:]], seed=0, training=training)


def first_result(device: str) -> None:
    """Prints a line as soon as a new net has answered one bar."""
    import neuronet as nn

    inputs, times, _ = random_series(1)
    with nn.Context(device) as ctx:
        net = build_net(ctx)
        net.TrainMode(False)
        net.feedForward(inputs[0], second=times[0])
        print("ready", flush=True)


@contextmanager
def ours(workload: str, device: str, bars: int, driver: "Driver | None") -> Iterator[Case]:
    """NumPy in and out, through the public interface."""
    import neuronet as nn

    with nn.Context(device, driver=driver) as ctx:
        net = build_net(ctx)
        about = {"device": ctx.description, "neuronet": version_of("neuronet"), "pyopencl": version_of("pyopencl")}
        if workload.startswith("learn-"):
            streams = int(workload.removeprefix("learn-"))
            inputs, times, targets = random_series(max(1, bars // streams) * streams)

            def learn() -> None:
                net.fit(inputs, targets, second=times, streams=streams, clear=False)

            def forecast() -> Floats:
                net.TrainMode(False)
                return net.feedForward(inputs[0], second=times[0])

            yield Case(learn, len(inputs), about, lambda: ctx.launches, forecast)
            return

        # With the initial statistics few spikes fire, which no real model would resemble.
        inputs, times, targets = random_series(SETTLING_BARS)
        net.fit(inputs, targets, second=times, streams=64)
        net.TrainMode(False)
        feed = cycle(zip(inputs, times, strict=True))
        history, history_times, _ = random_series(bars)

        def step() -> Floats:
            bar, bar_times = next(feed)
            return net.feedForward(bar, second=bar_times)

        if workload == "step":
            yield Case(step, 1, about, lambda: ctx.launches)
        else:
            yield Case(lambda: net.run(history, second=history_times), bars, about, lambda: ctx.launches)


@contextmanager
def peer(form: str, device: str, bars: int) -> Iterator[Case]:
    os.environ["JAX_PLATFORMS"] = "cpu" if device == "cpu" else "cuda,cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    from neuronet import presets
    from tests.reference.peer.workloads import build

    if jax.default_backend() != device:
        raise RuntimeError(f"JAX finds no {device}; install jax[cuda12], or pass --no-peer")
    raft = presets.preset("raft")
    encoder, head = ([layer.to_dict() for layer in layers] for layers in (raft.encoder, raft.head))
    run, bars_in_run = build(form, encoder, head, bars)
    yield Case(run, bars_in_run, {"peer device": jax.devices()[0].device_kind, "jax": jax.__version__})


def version_of(package: str) -> str:
    try:
        return version(package)
    except ModuleNotFoundError:
        return "not installed"
