"""A plan: recorded operations with addresses, tables and bound kernels, ready to replay."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from neuronet.device import baking, drivers, foreign, schedule, table
from neuronet.device.arena import Arena
from neuronet.device.context import Buffer, Context
from neuronet.device.drivers import Launch, Loop
from neuronet.device.encoding import Tables
from neuronet.device.table import MOST_BARS, SLOTS, Foreign, Step
from neuronet.device.tensor import Floats, Storage, Tensor

_SLACK = 3  # levels for which a GPU's queue leaves freed memory alone
_CPU_SHARE = 2**19  # multiplications, or their like, between two waits from which a CPU uses all its cores


class Call(NamedTuple):
    kernel: cl.Kernel
    items: tuple[int, int, int]
    group: tuple[int, int, int] | None
    first_task: int  # counted from 1, and 0 for a user's kernel
    bar: int
    launch: Launch | Foreign


class Plan:
    """`given` arenas hold what is placed already. The plan places the rest, and keeps `results` readable.

    `records` are two more, for the inputs and the outputs of each step.
    With `keep_all`, nothing is dropped or overwritten, so that a later plan can read any value.
    `extras` asks for the program that has the extra operations, even if the steps use none.
    """

    def __init__(
        self,
        context: Context,
        steps: Sequence[Step],
        bars: int,
        streams: int,
        given: Sequence[Arena],
        results: Iterable[Storage] = (),
        keep_all: bool = False,
        records: tuple[Arena, Arena] | None = None,
        extras: bool = False,
    ) -> None:
        self.context, self.bars, driver = context, bars, context.driver
        # The plain driver keeps to the general bodies, so that it checks the others.
        extras = extras or table.has_extras(steps)
        variant = self.variant = context.variant.for_samples(2 if driver == "plain" else bars * streams, extras)
        self._lean = context.variant.for_samples(1)
        self.records = records or (Arena(context, (), steps=1), Arena(context, (), steps=1))
        results, given = set(results), [*self.records, *given]
        nodes = schedule.graph(steps if keep_all else schedule.needed(steps, results), variant)
        placed = dict(ChainMap(*(arena.addresses for arena in given)))
        users = {storage: found for storage, found in schedule.users(nodes).items() if storage not in placed}
        slack = _SLACK if driver == "queue" and not variant.is_cpu else 0
        lifetimes = {
            storage: schedule.lifetime(found, slack)
            for storage, found in users.items()
            if not (keep_all or storage in results or storage.content is not None)
        }
        own = Arena(context, users, bars, streams, lifetimes)
        for storage, earlier in own.succeeds.items():
            for node in users[storage]:
                node.after.update(users[earlier])
        for storage in users:
            if storage.content is not None:
                context.write(own.addresses[storage], storage.content)
        self.arenas = [own, *given]
        self._addresses = placed | own.addresses
        self._items = list(drivers.launches(nodes, bars, variant, self._lean, driver))
        # Where a step is one launch, that launch can take several.
        only = self._items[0] if len(self._items) == 1 and driver == "queue" and bars == 1 else None
        self._steps_at_once = only.most_repeats(variant) if isinstance(only, Launch) else 1
        self._encode(streams)
        is_small = all(isinstance(item, Launch) and self._groups(item) == 1 for item in self._items)
        self.queue = context.queue if is_small else context.whole_queue
        self.calls = self.bind({})

    def arena(self, storage: Storage) -> Arena:
        return next(arena for arena in self.arenas if storage in arena.addresses)

    def read(self, tensor: Tensor) -> Floats:
        return self.arena(tensor.storage).read(tensor)

    def replay(self, steps: int = 1, wait: bool = False) -> None:
        """Takes the first records in turn."""
        queue, is_apart = self.queue, self.queue is not self.context.queue
        step, most = 0, self._steps_at_once
        try:
            try:
                while step < steps:
                    for call in self.calls:
                        self.launch(queue, call, step, most if step + most < steps else steps - step)
                    step += most
            finally:  # after Ctrl-C too, since later commands would not wait for these
                if wait or is_apart:
                    queue.finish()
            if steps > 1:  # the host may have other work before it waits
                queue.flush()
        except cl.Error as error:
            raise self.context.failure("run its kernels", error) from error
        self.records[0].step = self.records[1].step = steps - 1

    def launch(
        self, queue: cl.CommandQueue, call: Call, step: int = 0, steps: int = 1, after: list[cl.Event] | None = None
    ) -> cl.Event:
        kernel, items, group, first_task, bar, launch = call
        offset = (steps, first_task, step * MOST_BARS + bar) if first_task else (0, 0, step * items[2])
        self.context.launches += 1
        try:
            return cl.enqueue_nd_range_kernel(queue, kernel, items, group, offset, after)
        except cl.Error as error:
            action = f"launch {launch} on {list(items)} work-items" + (f" in groups of {group[0]}" if group else "")
            raise self.context.failure(action, error) from error

    def _encode(self, streams: int) -> None:
        """Uploads one table for all the launches. They share their slots, and so a kernel, unless kept apart."""
        tables, apart = Tables(self._addresses, streams), self.context.driver == "plain"
        common = {arena.buffers[0]: slot for slot, arena in enumerate(self.records, 1)}
        self._places: dict[Launch, tuple[int, dict[Buffer, int]]] = {}
        for item in self._items:
            for launch in item.launches if isinstance(item, Loop) else [item] if isinstance(item, Launch) else []:
                self._places[launch] = tables.task_count + 1, dict(common) if apart else common
                tables.add(launch, self._places[launch][1], launch.rounds > 1 or self._steps_at_once > 1)
        self._tables = [self.context.upload(array) for array in tables.arrays()] if self._places else []
        self.has_scans = bool(tables.baked)
        self._baked, self._counter_words = baking.define(list(tables.baked)), max(tables.counter_words, 1)
        self._counters: list[Buffer] = []

    def bind(self, twins: Mapping[Buffer, Buffer]) -> list[Call]:
        """The calls of one step, with the `twins` in place of some buffers."""
        context, variant = self.context, self.variant
        pitches = {twins.get(arena.buffers[0], arena.buffers[0]): arena.size for arena in self.records}
        self._counters.append(context.allocate(self._counter_words))
        first = [
            *(buffer.memory for buffer in (*self._tables, self._counters[-1])),
            np.array([*pitches.values()], np.int32),
        ]

        @cache
        def kernel(baked: bool, *slots: Buffer) -> cl.Kernel:
            buffers = [twins.get(buffer, buffer).memory for buffer in slots] + [None] * (SLOTS - len(slots))
            kind = (self._lean, self._baked) if baked else (variant, "")
            return context.driver_kernel(self.queue, *kind, first + buffers)

        def call(launch: Launch, bar: int = 0) -> Call:
            first_task, slots = self._places[launch]
            lanes = (self._lean if launch.baked else variant).lanes
            return Call(
                kernel(launch.baked, *slots),
                (self._groups(launch) * lanes, 1, 1),
                (lanes, 1, 1),
                first_task,
                bar,
                launch,
            )

        calls: list[Call] = []
        for item in self._items:
            if isinstance(item, Foreign):
                places = [self._addresses[operand.tensor.storage] for operand, _ in item.touches()]
                bound = foreign.bind(context, item, [(twins.get(buffer, buffer), at) for buffer, at in places], pitches)
                items = (item.items[0], item.items[1], item.samples)
                calls.append(Call(bound, items, foreign.group(context, item), 0, 0, item))
            elif isinstance(item, Loop):
                body = [call(launch) for launch in item.launches]
                calls += [each._replace(bar=bar) for bar in range(self.bars) for each in body]
            else:
                calls.append(call(item))
        return calls

    def _groups(self, launch: Launch) -> int:
        variant = self._lean if launch.baked else self.variant
        if variant.fence is None:
            return launch.tasks
        if not variant.is_cpu:
            return min(launch.tasks, variant.groups)
        # PoCL deals groups out in runs, so it takes more of them than cores to give every core one.
        return 1 if launch.work < _CPU_SHARE * launch.depth or launch.tasks == 1 else 4 * variant.units
