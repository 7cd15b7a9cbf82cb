"""Each side's way to do a workload. A peer's library loads only in the process that times it."""

import gc
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import cycle, repeat
from typing import Any

import psutil

import neuronet as nn
from neuronet.device.context import Buffer, Driver
from tools.nets import GRID, Floats, Subject, forecaster
from tools.timing import Case

WORKLOADS = ("step", "history", "learn-1", "learn-64")
SETTLING_BARS, SETTLING_STREAMS = 8, 8
_GPU_JAX = "'jax[cuda12]<0.12'"


@dataclass(frozen=True)
class Task:
    subject: Subject
    workload: str
    device: str
    bars: int

    @property
    def streams(self) -> int:
        """0 with frozen weights."""
        return int(self.workload.partition("-")[2] or 0)


class MeteredContext(nn.Context):
    """Knows the most device memory that it has held."""

    def __init__(self, device: str, driver: Driver | None) -> None:
        self.peak_bytes = 0
        self._metered: weakref.WeakSet[Buffer] = weakref.WeakSet()
        super().__init__(device, driver=driver)

    def allocate(self, *arguments: Any, **options: Any) -> Buffer:
        buffer = super().allocate(*arguments, **options)
        self._metered.add(buffer)
        self.peak_bytes = max(self.peak_bytes, sum(each.bytes for each in self._metered))
        return buffer


def build_net(ctx: nn.Context, subject: Subject) -> nn.Net:
    """Set to learn as the peers do."""
    training = nn.Training(stfs_views=True, clip=0.01, rate=3e-4)
    if subject.quirks:  # with stfs_offset the head is a constant
        return nn.Net(ctx, subject.layers, dialect="mql5", fixes=["stfs_offset"], training=training)
    return nn.Net(ctx, subject.layers, training=training)


def settled_net(ctx: MeteredContext, subject: Subject) -> nn.Net:
    """With a new net's statistics few spikes fire, which no real model would resemble."""
    scratch, series = build_net(ctx, subject), subject.series(SETTLING_BARS * SETTLING_STREAMS)
    for bar in range(SETTLING_BARS):
        part = slice(bar, None, SETTLING_BARS)
        scratch.feedForward(series.inputs[part], None if series.second is None else series.second[part])
    arrays = scratch.arrays()
    del scratch
    gc.collect()
    ctx.peak_bytes = 0
    net = build_net(ctx, subject)
    net.set_arrays(arrays)
    net.TrainMode(False)
    return net


def first_result(device: str) -> None:
    """Prints a line as soon as a new RAFT has answered one bar."""
    raft = forecaster("raft")
    series = raft.series(1)
    with nn.Context(device) as ctx:
        net = build_net(ctx, raft)
        net.TrainMode(False)
        net.feedForward(series.inputs, series.second)
        print("ready", flush=True)


def _keep_to_cores(cores: int) -> None:
    os.environ["POCL_MAX_PTHREAD_COUNT"] = os.environ["POCL_CPU_MAX_CU_COUNT"] = str(cores)  # PoCL 3, and later ones
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:cores])


@contextmanager
def ours(task: Task, driver: Driver | None = None, cores: int | None = None) -> Iterator[Case]:
    """NumPy in and out, through the public interface."""
    if cores:
        _keep_to_cores(cores)
    series = task.subject.series(task.bars)
    feed = cycle(zip(series.inputs, repeat(None) if series.second is None else series.second, strict=False))
    with MeteredContext(task.device, driver) as ctx:
        net = build_net(ctx, task.subject) if task.streams else settled_net(ctx, task.subject)

        def step() -> Floats:
            bar, second = next(feed)
            return net.feedForward(bar, second)

        def history() -> Floats:
            return net.run(series.inputs, series.second)

        def learn() -> list[float]:
            return net.fit(series.inputs, series.targets, series.second, streams=task.streams, clear=False)

        run = learn if task.streams else step if task.workload == "step" else history
        about = {} if cores else {"device": ctx.description, "pyopencl": version("pyopencl")}
        yield Case(run, 1 if run is step else task.bars, about, lambda: ctx.launches, lambda: ctx.peak_bytes)


def jax_forms(task: Task) -> list[str]:
    if task.workload != "history":
        return [task.workload]
    return ["history:layers", "history:scan"] if task.device == "cpu" else ["history:layers"]


@contextmanager
def jax_peer(task: Task, form: str) -> Iterator[Case]:
    os.environ["JAX_PLATFORMS"] = "cpu" if task.device == "cpu" else "cuda,cpu"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    from tests.reference.peer import floors, options, workloads
    from tests.reference.peer.net import Net

    if jax.default_backend() != task.device:
        raise RuntimeError(f"JAX finds no {task.device}; install {_GPU_JAX}, or leave it out of --sides")
    if task.device == "gpu" and jax.__version_info__ >= (0, 12):  # a peer without them would flatter us
        raise RuntimeError(f"the tuned peer needs Pallas's Triton backend and fixed tiles; install {_GPU_JAX}")
    subject, series = task.subject, task.subject.series(task.bars)
    samples = series.samples()
    best = options.best(task.device, subject.name, form, transfers=subject.name not in GRID)
    net = Net(subject.layers, samples.shape[1], best, subject.quirks)
    run, bars = workloads.build(form, net, samples, series.targets)
    about = {"JAX": f"{jax.__version__} on {jax.devices()[0].device_kind}"}
    yield Case(run, bars, about, least_work=floors.least_work(net, task.workload, task.bars))


def torch_forms(task: Task) -> list[str]:
    """What torch.compile gets. A whole net that learns may take too long, and then its regions stand in."""
    return {"step": ["whole"], "history": ["regions"]}.get(task.workload, ["whole", "regions"])


@contextmanager
def torch_peer(task: Task, compiled: str) -> Iterator[Case]:
    os.environ["JAX_PLATFORMS"] = "cpu"  # JAX only makes the weights
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "6")
    from tests.reference.peer import torch_workloads
    from tests.reference.peer.net import Net
    from tests.reference.peer.options import Options

    series = task.subject.series(task.bars)
    samples, device = series.samples(), "cpu" if task.device == "cpu" else "cuda"
    net = Net(task.subject.layers, samples.shape[1], Options())
    run, bars = torch_workloads.build(task.workload, net, samples, series.targets, device, compiled)
    yield Case(run, bars, {"PyTorch": version("torch")})
