"""Keeps several blocks of bars under way at once, so that a GPU has work while a recurrence crawls through one."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import pyopencl as cl

from neuronet.device.binding import Call
from neuronet.device.context import Buffer
from neuronet.device.drivers import Launch
from neuronet.device.plan import Plan
from neuronet.device.tensor import Floats, Storage

_TRACKS = 6  # enough to hide the recurrences
_TRACK_WORDS = 2**28  # the most memory for those of a net without any
_SHARE = 0.5  # of a GPU's groups for a launch, so that those of other blocks fill its waits


@dataclass
class _Track:
    """A queue, with twins of the plan's working memory. All tracks share the weights and the state."""

    queue: cl.CommandQueue
    twins: dict[Buffer, Buffer]
    calls: list[Call]
    inputs: Floats  # on the host
    result: Floats


class Pipeline:
    def __init__(self, plan: Plan, result: Storage) -> None:
        self._plan, self._result = plan, result
        self._tracks = [self._track(plan.queue, {}, plan.calls)]
        self._follows = _follows(plan.calls)
        has_scans, is_stateless = plan.binder.has_scans, set(self._follows) == {None}
        self._runs_abreast = has_scans or is_stateless  # otherwise two tracks only hide the transfers
        affordable = _TRACK_WORDS // max(plan.arenas[0].size, 1) if is_stateless else 0
        depth = _TRACKS if has_scans else min(max(2, affordable), _TRACKS)
        self._depth = depth if plan.context.overlaps_blocks else 1

    def run(self, fill: Callable[[int, Floats], object], count: int) -> Iterator[Floats]:
        """The result's storage for each of `count` blocks, until the next is asked for.

        `fill` is given a block's number and its record [1, words]. The last result is left where the plan reads it.
        """
        context, depth = self._plan.context, min(self._depth, count)
        while len(self._tracks) < depth:
            self._add_track()
        under_way: deque[tuple[_Track, cl.Event | None]] = deque()
        events: list[cl.Event] = []
        feed = self._plan.records[0].buffers[0]
        try:
            with context.reporting("run its kernels"):
                context.queue.finish()
                for index in range(count):
                    track = self._tracks[(count - 1 - index) % depth]
                    done = [self._read(under_way.popleft()[0])] if len(under_way) == depth else []
                    fill(index, track.inputs[None])
                    memory, sent = track.twins.get(feed, feed).memory, None
                    if track.inputs is not feed.host:
                        sent = cl.enqueue_copy(track.queue, memory, track.inputs, is_blocking=False)
                    calls = map(self._narrowed, track.calls) if depth > 1 and self._runs_abreast else track.calls
                    waits = [None if last is None or not events else [events[last]] for last in self._follows]
                    events = [
                        self._plan.launch(track.queue, call, after=after)
                        for call, after in zip(calls, waits, strict=True)
                    ]
                    track.queue.flush()
                    under_way.append((track, sent))
                    yield from done
                yield from (self._read(track) for track, _ in under_way)
        finally:
            with context.reporting("finish its work"):
                for track in self._tracks:
                    track.queue.finish()

    def _narrowed(self, call: Call) -> Call:
        """Work-groups take a queue's tasks as they come, so any number of them gets through."""
        variant = self._plan.variant
        if not (variant.waits_on_gpu and isinstance(call.launch, Launch)) or call.launch.baked:
            return call
        return call._replace(items=(min(call.items[0], max(1, int(_SHARE * variant.groups)) * variant.lanes), 1, 1))

    def _add_track(self) -> None:
        plan, context = self._plan, self._plan.context
        buffers = [buffer for arena in (plan.arenas[0], *plan.records) for buffer in arena.buffers]
        twins = {buffer: context.allocate(buffer.bytes // 4) for buffer in buffers}
        for storage, (buffer, offset) in plan.arenas[0].addresses.items():
            if storage.content is not None:
                context.write((twins[buffer], offset), storage.content)
        queue = context.side_queue(plan.queue, len(self._tracks))
        self._tracks.append(self._track(queue, twins, plan.binder.calls(plan.bars, twins)))

    def _track(self, queue: cl.CommandQueue, twins: dict[Buffer, Buffer], calls: list[Call]) -> _Track:
        plan = self._plan
        shape = plan.arena(self._result).mirror(self._result).shape
        feed, staging = plan.records[0].buffers[0], plan.context.staging
        inputs = staging(feed.bytes // 4) if twins or feed.host is None else feed.host
        return _Track(queue, twins, calls, inputs, staging(prod(shape)).reshape(shape))

    def _read(self, track: _Track) -> Floats:
        arena = self._plan.arena(self._result)
        buffer, offset = arena.addresses[self._result]
        values = track.result.ravel()[: arena.words(self._result)]
        cl.enqueue_copy(track.queue, values, track.twins.get(buffer, buffer).memory, src_offset=4 * offset)
        return track.result


def _follows(calls: list[Call]) -> list[int | None]:
    """For each call, the one of the previous block that must be over before it starts, where that is a new wait."""
    touches = [
        [
            (operand.tensor.storage, written)
            for operand, written in call.launch.touches()
            if operand.tensor.storage.persistent
        ]
        for call in calls
    ]
    changed = {storage for found in touches for storage, written in found if written}
    last = {storage: index for index, found in enumerate(touches) for storage, _ in found if storage in changed}
    needs = [max((last.get(storage, -1) for storage, _ in found), default=-1) for found in touches]
    known = np.maximum.accumulate([-1, *needs]).tolist()
    return [need if need > before else None for need, before in zip(needs, known, strict=False)]
