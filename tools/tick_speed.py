"""Times ticks to event maps, and the losses beside jitted JAX.

python -m tools.tick_speed maps [--ticks 10000000]
python -m tools.tick_speed losses [--device gpu]
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import neuronet as nn
from neuronet.market.events import Encoding, encode_ticks
from neuronet.market.ticks import tick_chunks
from tools.process import cost_of, in_new_process

app = typer.Typer(add_completion=False, help=__doc__)

_INPUTS, _STEPS, _RATE = 8, 32, 1e-3  # of the training that is timed


def _write_ticks(path: Path, count: int) -> None:
    """A random walk with 37 ticks a minute, as MetaTrader 5 exports it: a quote that has not changed is blank."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    random = np.random.default_rng(0)
    bid = (1.1 * np.exp(2.5e-5 * random.standard_t(4, count).cumsum())).round(5)
    quotes = {"<BID>": bid, "<ASK>": (bid + 1e-4).round(5)}
    milliseconds = random.exponential(1600, count).cumsum().astype(np.int64)
    times = pa.array(np.datetime64("2024-01-01", "ms") + milliseconds.view("m8[ms]")).cast(pa.string())
    table = {
        "<DATE>": pc.replace_substring(pc.utf8_slice_codeunits(times, 0, 10), "-", "."),
        "<TIME>": pc.utf8_slice_codeunits(times, 11),
        **{name: pa.array(prices, mask=np.diff(prices, prepend=0) == 0) for name, prices in quotes.items()},
        **dict.fromkeys(("<LAST>", "<VOLUME>"), pa.nulls(count)),
        "<FLAGS>": np.full(count, 6),
    }
    csv.write_csv(pa.table(table), path, csv.WriteOptions(delimiter="\t", quoting_style="none"))


def _make_maps(path: Path) -> None:
    started = time.perf_counter()
    chunks = list(tick_chunks(path))
    print(f"{path.stat().st_size / 1e6:,.0f} MB read in {time.perf_counter() - started:.1f} s")
    segments = encode_ticks(chunks, Encoding.fit(chunks))
    del chunks
    k = np.arange(len(segments))
    counts = segments.counts(k)
    weights = sum(float(segments.slices(part)[0].sum()) for part in np.array_split(k, 1 + len(k) // 8192))
    print(f"{segments}; counted {counts.sum():,.0f}, weighted {weights:,.0f}")


@app.command()
def maps(ticks: Annotated[int, typer.Option(min=1000, help="How many ticks the file has.")] = 10_000_000) -> None:
    """From a file to the count map and the Gaussian slices of every segment, with the threshold fitted on the way."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ticks.csv")
        in_new_process(_write_ticks, path, ticks)
        cost = in_new_process(cost_of, _make_maps, path)
    print(f"{cost.seconds:.1f} s in all; CPU {cost.processor_seconds:.1f} s; peak {cost.peak_bytes / 1e6:,.0f} MB")


def _side_by_side(ours: Callable[[], Any], theirs: Callable[[], Any], seconds: float) -> list[float]:
    """Median microseconds of each, in alternating turns."""
    samples: list[list[float]] = [[], []]
    for _ in range(4):
        for run, found in zip((ours, theirs), samples, strict=True):
            run()
            end = time.perf_counter() + seconds / 8
            while (start := time.perf_counter()) < end:
                run()
                found.append(1e6 * (time.perf_counter() - start))
    return [statistics.median(found) for found in samples]


def _time_loss(context: nn.Context, case: Any, seconds: float) -> list[float]:
    import jax

    from tests.reference import event_formulas

    def loss(x: Any, evidence: Any) -> Any:
        return case.formula(event_formulas, x, evidence).mean()

    net, both = case.net(context), jax.jit(jax.value_and_grad(loss))
    mean = np.full((len(case.x), 1), 1 / len(case.x), np.float32)

    def our_call() -> Any:
        return net.feedForward(case.x, case.second).mean(), net.gradients(mean)["input"]

    def their_call() -> Any:
        return jax.device_get(both(case.x, case.second))

    for ours, theirs in zip(our_call(), their_call(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3 * np.abs(theirs).max())

    dense = nn.LayerDescription("BaseOCL", count=case.x.shape[1], activation="None")
    learner = nn.Net(context, [nn.LayerDescription("BaseOCL", count=_INPUTS), dense, case.description])
    xs = np.random.default_rng(0).normal(size=(_STEPS, len(case.x), _INPUTS)).astype(np.float32)
    evidence, weights = np.tile(case.second, (_STEPS, 1, 1)), np.zeros((3, _INPUTS + 1, dense.count), np.float32)
    weights[0] = np.vstack([learner.arrays()["1/weight"].T, learner.arrays()["1/bias"]])

    def adam(state: Any, batch: Any) -> Any:
        w, first, second = state
        value, g = jax.value_and_grad(lambda w: loss(batch[0] @ w[:-1] + w[-1], batch[1]))(w)
        first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g * g
        return (w - _RATE * first / (second**0.5 + 1e-8), first, second), value

    state, scan = jax.device_put(tuple(weights)), jax.jit(lambda state, *data: jax.lax.scan(adam, state, data))
    steps = _side_by_side(
        lambda: learner.fit(xs, second=evidence, rate=_RATE, clear=False),
        lambda: np.asarray(scan(state, xs, evidence)[1]),
        seconds,
    )
    return [*(each / _STEPS for each in steps), *_side_by_side(our_call, their_call, seconds)]


@app.command()
def losses(
    names: Annotated[list[str] | None, typer.Argument(help="Some of the losses. Default: all.")] = None,
    device: Annotated[str, typer.Option(help="cpu or gpu, for both.")] = "cpu",
    batch: Annotated[list[int] | None, typer.Option(min=6, help="Batch sizes. Default: 48 and 512.")] = None,
    seconds: Annotated[float, typer.Option(min=0.1, help="For each pair of timings.")] = 1.0,
) -> None:
    """Microseconds for a batch. A step is in `fit`, behind a small dense layer, against Adam in a jitted scan.

    A call gives the loss and its gradient from NumPy to NumPy, against a jitted value_and_grad.
    """
    import jax

    from tests.ticks.cases import LOSSES

    with nn.Context(device) as context, jax.default_device(jax.devices(device)[0]):
        jax.config.update("jax_default_matmul_precision", "highest")  # type: ignore[no-untyped-call]
        print(f"{context.description}; JAX {jax.__version__}")
        print("| Loss | Batch | Step | JAX | Ratio | Call | JAX | Ratio |\n" + "|---" * 8 + "|")
        for name in names or LOSSES:
            for streams in batch or (48, 512):
                found = _time_loss(context, LOSSES[name](np.random.default_rng(0), streams), seconds)
                cells = (f"{a:,.0f} | {b:,.0f} | {b / a:.1f}" for a, b in (found[:2], found[2:]))
                print(f"| {name} | {streams} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    app()
