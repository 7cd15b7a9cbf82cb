"""What crosses between the host and the device at each step of a replay: a record of inputs, and one of the result."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from neuronet.device.arena import Arena
from neuronet.device.context import Context
from neuronet.device.table import Step
from neuronet.device.tensor import Axes, Floats, Storage, Tensor
from neuronet.ops.memory import assign
from neuronet.ops.tape import Tape

_WORDS, _WORDS_ON_GPU, _MOST_STEPS = 2**20, 2**22, 4096  # in all the records
_SHARED_WORDS = 2**15  # from here on, a GPU's copy engine is faster than its kernels
_PACKED_STREAMS = 256  # from here on, the host takes longer to pad their rows than the device
_PIECE_WORDS, _MOST_PIECES = 2**16, 4  # each costs the host and the device some 40 microseconds


class Records:
    """With `many_steps`, there is room for more than one. `steps` is the tape's, with any copies that the records need.

    Where that saves time, they are `on_host`: kernels use them in place, and a replay is waited for.
    A GPU does so only for a pass that `is_prompt`.
    """

    def __init__(
        self, context: Context, tape: Tape, inputs: Iterable[Tensor], result: Tensor, many_steps: bool, is_prompt: bool
    ) -> None:
        self._context, self._result = context, result
        sent = [tensor.storage for tensor in inputs]
        returned = [] if result.storage in sent else [result.storage]
        words = sum(storage.samples(tape.bars, tape.streams) * storage.pitch for storage in sent + returned)
        room = _WORDS_ON_GPU if context.is_gpu else _WORDS
        self.most_steps = min(max(1, room // words), _MOST_STEPS) if many_steps else 1
        self.on_host = context.shares_memory and (not context.is_gpu or (is_prompt and words <= _SHARED_WORDS))
        # Some storages have a twin in the records. Not the random counter, whose bits a copy of floats would take
        # for a tiny number and make 0.
        samples, twins = [storage for storage in sent + returned if storage.axes is Axes.SAMPLES], {}
        if self.on_host and context.is_gpu:  # which should cross the bus only once for a value
            twins = {storage: Storage(storage.size, storage.axes) for storage in samples}
        elif not self.on_host and many_steps and tape.streams >= _PACKED_STREAMS:
            twins = {storage: storage.packed() for storage in samples if storage.pitch > storage.size}
        self._recorded = {storage: twins.get(storage, storage) for storage in sent + returned}
        self.steps = [
            *_copies(tape, [(twins[storage], storage) for storage in sent if storage in twins]),
            *tape.steps,
            *_copies(tape, [(storage, twins[storage]) for storage in returned if storage in twins]),
        ]

        def arena(storages: list[Storage]) -> Arena:
            recorded = [self._recorded[storage] for storage in storages]
            return Arena(context, recorded, tape.bars, tape.streams, None, self.most_steps, self.on_host)

        self.arenas = self._feed, results = arena(sent), arena(returned)
        self._results = results if returned else self._feed

    def _host_side(self, arena: Arena) -> Floats:
        host = arena.buffers[0].host
        return (self._context.staging(self.most_steps * arena.size) if host is None else host).reshape(-1, arena.size)

    @cached_property
    def inputs(self) -> Floats:
        """[most_steps, words]"""
        return self._host_side(self._feed)

    @cached_property
    def _outputs(self) -> Floats:
        return self._host_side(self._results)

    @cached_property
    def results(self) -> Floats:
        """[most_steps, samples, ...], as of the latest `fetch`."""
        return self._result.of(_field(self._results, self._outputs, self._recorded[self._result.storage]))

    def field(self, inputs: Floats, tensor: Tensor) -> Floats:
        """[steps, samples, size]: where a tensor goes in some of the `inputs`."""
        return _field(self._feed, inputs, self._recorded[tensor.storage])

    def pieces(self, steps: int) -> list[slice]:
        """In which to send so many, so that the device can start while the host fills the rest."""
        count = 1 if self.on_host else min(max(1, steps * self._feed.size // _PIECE_WORDS), _MOST_PIECES)
        length = -(-steps // count)
        return [slice(first, min(first + length, steps)) for first in range(0, steps, length)]

    def send(self, inputs: Floats, first: int) -> None:
        """They are those from the `first` on. Only needed where the records are not `on_host`."""
        self._context.write((self._feed.buffers[0], first * self._feed.size), inputs)

    def fetch(self, steps: int) -> None:
        if not self.on_host:
            self._context.read((self._results.buffers[0], 0), self._outputs[:steps])


def _copies(like: Tape, pairs: Iterable[tuple[Storage, Storage]]) -> list[Step]:
    """From the first of each pair to the second."""
    with Tape(like.variant, like.bars, like.streams, differentiable=False).active() as tape:
        for source, target in pairs:
            assign(Tensor(target, (target.size,), (1,)), Tensor(source, (source.size,), (1,)))
    return tape.steps


def _field(arena: Arena, records: Floats, storage: Storage) -> Floats:
    """[steps, samples, size]"""
    shape = (len(records), storage.samples(arena.bars, arena.streams), storage.size)
    strides = (records.strides[0], 4 * storage.pitch, 4)
    return np.ndarray(shape, np.float32, records, 4 * arena.addresses[storage][1], strides)
