"""Takes models through whole series of bars: in blocks with frozen weights, or bar by bar while they learn."""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from neuronet import divergence
from neuronet.arguments import checked_amount
from neuronet.device.table import MOST_BARS
from neuronet.device.tensor import Floats
from neuronet.errors import NeuroNetError
from neuronet.model import Model
from neuronet.ops.tape import BarByBar
from neuronet.passes import Forward

Progress = Callable[[int, float], None]

_KEPT_PASSES = 24
_CPU_WORDS, _CPU_SAMPLES = 2**19, 32  # in a block's widest activation, and in a block
_PIPED_BARS = 128  # in a block, where its recurrences run beside other blocks
_SENT_SAMPLES, _SENT_WORDS = 512, 2**19
_REPORT_SECONDS = 0.25


class Passes:
    """The forward passes recorded so far. Those unused for the longest are dropped."""

    def __init__(self) -> None:
        self._kept: OrderedDict[object, Forward | None] = OrderedDict()

    def get(
        self,
        models: tuple[Model, ...],
        bars: int,
        streams: int,
        noise: tuple[tuple[int, int], ...] = (),
        differentiable: bool = False,
        learns: bool = False,
        layer: int = -1,
    ) -> Forward:
        """Gives a pass of one bar where the layers cannot take a block."""
        key: tuple[object, ...] = (bars, streams, noise, differentiable, learns, layer)
        for model in models:
            training = model.training
            key += (model, model.modes(), learns and training, training.stfs_views, training.freeze_statistics)
        found = self._kept.get(key)
        if (found.is_stale if found else key not in self._kept) or not models[0].context.replay:
            for model in models:
                model.state(streams)
            self._forget(lambda kept: kept.is_stale or (learns and kept.target is not None))
            try:
                found = self._kept[key] = Forward(models, bars, streams, noise, differentiable, learns, layer)
            except BarByBar:
                found = self._kept[key] = None
            if len(self._kept) > _KEPT_PASSES:
                self._kept.popitem(last=False)
        self._kept.move_to_end(key)
        return found or self.get(models, 1, streams, layer=layer)

    def _forget(self, condition: Callable[[Forward], bool]) -> None:
        for key in [key for key, kept in self._kept.items() if kept and condition(kept)]:
            del self._kept[key]


def block_size(models: Sequence[Model], streams: int) -> int:
    """A CPU's activations should stay in its caches, unless few samples would then share each pass over the weights.

    A GPU needs enough of them to be busy.
    """
    context, widest = models[0].context, max(model.widest for model in models)
    on_cpu = min(max(_CPU_WORDS, _CPU_SAMPLES * widest), 4 * _CPU_WORDS)
    budget = on_cpu if context.variant.is_cpu else min(2**25, context.device.memory // 512)
    is_piped = context.overlaps_blocks and any(model.recurs for model in models)
    most = 1 if not context.replay else _PIPED_BARS if is_piped else MOST_BARS
    if context.overlaps_blocks:  # the next block's inputs should travel while this one is computed
        most = min(most, max(_SENT_SAMPLES, _SENT_WORDS // (models[0].sizes[0] + models[0].second_size)) // streams)
    return max(1, min(most, budget // (streams * widest)))


def run(
    passes: Passes, models: tuple[Model, ...], xs: Floats, second: Floats | None, layer: int
) -> tuple[Floats, Forward | None]:
    """xs is [bars, streams, size]. Returns the outputs of the last model's `layer`, and the last pass."""
    (bars, streams, _), done, forward = xs.shape, 0, None
    result, most = np.empty((bars, streams, models[-1].sizes[layer]), np.float32), block_size(models, streams)
    while done < bars:
        # Powers of two, so that series of any length share a few plans.
        forward = passes.get(models, 1 << min(most, bars - done).bit_length() - 1, streams, layer=layer)
        steps = (bars - done) // forward.bars if forward.bars > 1 else min(bars - done, forward.records.most_steps)
        part, shape = slice(done, done + steps * forward.bars), (steps, forward.bars * streams, -1)
        inputs = xs[part].reshape(shape), None if second is None else second[part].reshape(shape)
        if forward.bars > 1:
            _run_blocks(forward, *inputs, result[part].reshape(shape))
        else:
            result[part] = forward.take_steps(forward.records.inputs[:steps], partial(_rows, inputs))
        done = part.stop
    return result, forward


def _rows(arrays: Sequence[Floats | None], rows: slice | NDArray[np.intp]) -> list[Floats | None]:
    return [None if values is None else values[rows] for values in arrays]


def _run_blocks(forward: Forward, xs: Floats, second: Floats | None, result: Floats) -> None:
    """Each is [blocks, samples, size]."""

    def fill(index: int, record: Floats) -> None:
        forward.stamped(forward.filled(record, xs[index], None if second is None else second[index]))

    for index, values in enumerate(forward.pipeline.run(fill, len(xs))):
        result[index] = forward.result.of(values).reshape(result.shape[1:])


def stream_order(shape: tuple[int, ...], streams: int) -> NDArray[np.intp]:
    """[steps, streams]: the sample that each stream takes at each step.

    Streams start evenly spaced in a single series, and the last goes round to its start if it must.
    """
    if not shape[0]:
        raise NeuroNetError("The inputs have no bars to learn from.")
    if len(shape) == 2:
        return np.arange(shape[0] * shape[1]).reshape(shape)
    bars, streams = shape[0], min(streams, shape[0])
    return (np.arange(-(-bars // streams))[:, None] + np.arange(streams) * bars // streams) % bars


def rate_ends(rate: float | Sequence[float]) -> tuple[float, float]:
    first, final = rate if isinstance(rate, Sequence) and len(rate) == 2 else (rate, rate)
    return checked_amount("rate", first), checked_amount("rate", final)


def learn(
    passes: Passes,
    models: tuple[Model, ...],
    data: Sequence[Floats | None],
    order: NDArray[np.intp],
    rates: Sequence[NDArray[np.float64]],
    progress: Progress | None,
) -> NDArray[np.float64]:
    """One update for each row of `order`, which names a sample for each stream. Returns each update's error.

    `data` is the inputs, second inputs and targets, each [samples, size]. `rates` has a rate for each model and update.
    """
    errors, streams = np.empty(len(order)), order.shape[1]
    is_in_order = np.array_equal(order.ravel(), np.arange(order.size))

    def inputs(done: int, piece: slice) -> list[Floats | None]:
        start, stop = done + piece.start, done + piece.stop
        return _rows(data, slice(start * streams, stop * streams) if is_in_order else order[start:stop])

    done = 0
    while done < len(order):
        forward, started = passes.get(models, 1, streams, learns=True), time.perf_counter()
        assert forward.target
        steps = min(forward.pace, len(order) - done)
        part, records = slice(done, done + steps), forward.records.inputs[:steps]
        for trace, rate in zip(forward.traces, rates, strict=True):
            forward.set_rates(records, trace.model, trace.scope, rate[part])
        results, done = forward.take_steps(records, partial(inputs, done)), part.stop
        errors[part] = models[-1].layers[-1].errors(results, forward.records.field(records, forward.target)).mean(1)
        divergence.check(forward, bool(np.isfinite(errors[part]).all()))
        if progress:
            progress(order[part].size, float(errors[part].mean()))
        # As many steps as fit between two reports. The result does not depend on it.
        seconds = (time.perf_counter() - started) / steps
        fitting = int(_REPORT_SECONDS / max(seconds, 1e-9))
        forward.pace = max(1, min(16 * forward.pace, forward.records.most_steps, fitting))
    return errors
