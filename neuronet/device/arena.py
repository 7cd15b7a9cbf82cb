"""Gives storages their addresses."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from neuronet.device.context import Address, Context
from neuronet.device.tensor import PADDING, Floats, Storage, Tensor, round_up

Lifetime = tuple[int, int]  # the first and the last level that touch a storage


class Arena:
    """Storages for `bars` bars of `streams` streams, in as few buffers as the device allows.

    Storages whose lifetimes do not meet share memory. Under the plain driver each has a buffer of its own,
    so that a checker such as Oclgrind sees every overrun.

    With `steps`, it is one buffer with a record of all the storages for each step of a replay, and may be `on_host`.
    """

    def __init__(
        self,
        context: Context,
        storages: Iterable[Storage],
        bars: int = 1,
        streams: int = 1,
        lifetimes: Mapping[Storage, Lifetime] | None = None,
        steps: int = 0,
        on_host: bool = False,
    ) -> None:
        self.context, self.bars, self.streams, self.steps = context, bars, streams, steps
        apart = context.driver == "plain" and not steps
        lifetimes = {} if apart or lifetimes is None else lifetimes
        pages: list[int] = []
        places: dict[Storage, tuple[int, int]] = {}
        busy: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)  # (words, page, offset) by last level
        free: list[tuple[int, int, int]] = []
        tenants: dict[tuple[int, int, int], Storage] = {}
        self.succeeds: dict[Storage, Storage] = {}  # the storage whose memory each takes over
        for storage in sorted(storages, key=lambda storage: lifetimes.get(storage, (0, 0))[0]):
            first, last = lifetimes.get(storage, (0, None))
            words = self.words(storage) if apart else round_up(self.words(storage), 2 * PADDING)
            for level in sorted(level for level in busy if level < first):
                free += busy.pop(level)
            # Of the smallest blocks that fit, the last one freed is the likeliest to be in a cache.
            block = min((b for b in reversed(free) if words <= b[0] <= 4 * words), key=lambda b: b[0], default=None)
            if block:
                free.remove(block)
                self.succeeds[storage] = tenants[block]
            else:
                if apart or not pages or (pages[-1] + words > context.largest_buffer and not steps):
                    pages.append(0)
                block = (words, len(pages) - 1, pages[-1])
                pages[-1] += words
            places[storage], tenants[block] = block[1:], storage
            if last is not None:
                busy[last].append(block)
        self.size, self.step = sum(pages), 0  # `step` is the record that is read
        allocate = context.allocate_on_host if on_host else context.allocate
        self.buffers = [allocate(words * max(steps, 1)) for words in pages or [1] * bool(steps)]
        self.addresses: dict[Storage, Address] = {s: (self.buffers[page], at) for s, (page, at) in places.items()}

    def words(self, storage: Storage) -> int:
        samples = storage.samples(self.bars, self.streams)
        return (samples - 1) * storage.pitch + round_up(storage.size, self.context.variant.vector)

    def mirror(self, storage: Storage) -> Floats:
        """Zeros on the host, [samples, pitch]."""
        return np.zeros((storage.samples(self.bars, self.streams), storage.pitch), np.float32)

    def read(self, tensor: Tensor) -> Floats:
        """[samples, values], in the tensor's row-major order."""
        storage = tensor.storage
        (buffer, offset), samples = self.addresses[storage], storage.samples(self.bars, self.streams)
        values, offset = np.empty(self.words(storage), np.float32), offset + self.step * self.size
        if buffer.host is None:
            self.context.read((buffer, offset), values)
        else:
            values[...] = buffer.host[offset : offset + values.size]
        strides = [4 * stride for stride in (storage.pitch, *tensor.strides)]
        view: Floats = np.ndarray((samples, *tensor.shape), np.float32, values, 4 * tensor.offset, strides)
        return np.ascontiguousarray(view).reshape(samples, -1)

    def write(self, tensor: Tensor, values: Floats | float) -> None:
        """Sets a whole storage from a number or from [samples, values]."""
        host = self.mirror(tensor.storage)
        tensor.of(host)[...] = values.reshape(-1, *tensor.shape) if isinstance(values, np.ndarray) else values
        self.context.write(self.addresses[tensor.storage], host.ravel()[: self.words(tensor.storage)])

    def zero(self) -> None:
        for buffer in self.buffers:
            self.context.zero(buffer)
