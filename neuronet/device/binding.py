"""Gives launches their tables on the device, and kernels with every argument bound."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from neuronet.device import baking, foreign
from neuronet.device.arena import Arena
from neuronet.device.context import Address, Buffer, Context
from neuronet.device.drivers import Item, Launch, Loop
from neuronet.device.encoding import Tables
from neuronet.device.table import SLOTS, Foreign
from neuronet.device.tensor import Storage
from neuronet.device.variant import Variant

# Multiplications, or their like, from which a CPU uses all its cores: between two waits, and to be worth waking them.
_CPU_SHARE, _CPU_WAKING = 2**18, 2**22
_CPU_HANDOVER = 2  # waits that it costs a step to move its weights between the cores' caches


class Call(NamedTuple):
    kernel: cl.Kernel
    items: tuple[int, int, int]
    group: tuple[int, int, int] | None
    first_task: int  # counted from 1, and 0 for a user's kernel
    bar: int
    launch: Launch | Foreign


class Binder:
    """Uploads one table for all the items. With `repeats`, a launch may take several steps."""

    def __init__(
        self,
        context: Context,
        variant: Variant,
        items: Sequence[Item],
        addresses: Mapping[Storage, Address],
        records: tuple[Arena, Arena],
        streams: int,
        repeats: bool,
    ) -> None:
        self._context, self._items, self._addresses, self._records = context, items, addresses, records
        self._variants = {False: variant, True: context.variant.for_samples(1)}  # by whether a launch is baked
        # Launches share their slots, and so a kernel, unless kept apart.
        tables, apart = Tables(addresses, streams), context.driver == "plain"
        common = {arena.buffers[0]: slot for slot, arena in enumerate(records, 1)}
        self._places: dict[Launch, tuple[int, dict[Buffer, int]]] = {}
        for item in items:
            for launch in item.launches if isinstance(item, Loop) else [item] if isinstance(item, Launch) else []:
                self._places[launch] = tables.task_count + 1, dict(common) if apart else common
                tables.add(launch, self._places[launch][1], launch.rounds > 1 or repeats)
        self._tables = [context.upload(array) for array in tables.arrays()] if self._places else []
        self.has_scans = bool(tables.baked)
        self._baked, self._counter_words = baking.define(list(tables.baked)), max(tables.counter_words, 1)
        self._counters: list[Buffer] = []
        is_small = all(isinstance(item, Launch) and self._groups(item) == 1 for item in items)
        self.queue = context.queue if is_small else context.whole_queue

    def calls(self, bars: int, twins: Mapping[Buffer, Buffer]) -> list[Call]:
        """Of one step, with the `twins` in place of some buffers."""
        context = self._context
        pitches = {twins.get(arena.buffers[0], arena.buffers[0]): arena.size for arena in self._records}
        self._counters.append(counters := context.allocate(self._counter_words))
        first = [*(buffer.memory for buffer in (*self._tables, counters)), np.array([*pitches.values()], np.int32)]

        @cache
        def kernel(baked: bool, *slots: Buffer) -> cl.Kernel:
            buffers = [twins.get(buffer, buffer).memory for buffer in slots] + [None] * (SLOTS - len(slots))
            return context.driver_kernel(self.queue, self._variants[baked], self._baked * baked, first + buffers)

        def call(launch: Launch) -> Call:
            (first_task, slots), lanes = self._places[launch], self._variants[launch.baked].lanes
            items = (self._groups(launch) * lanes, 1, 1)
            return Call(kernel(launch.baked, *slots), items, (lanes, 1, 1), first_task, 0, launch)

        calls: list[Call] = []
        for item in self._items:
            if isinstance(item, Foreign):
                places = [self._addresses[operand.tensor.storage] for operand, _ in item.touches()]
                bound = foreign.bind(context, item, [(twins.get(buffer, buffer), at) for buffer, at in places], pitches)
                items = (item.items[0], item.items[1], item.samples)
                calls.append(Call(bound, items, foreign.group(context, item), 0, 0, item))
            elif isinstance(item, Loop):
                body = [call(launch) for launch in item.launches]
                calls += [each._replace(bar=bar) for bar in range(bars) for each in body]
            else:
                calls.append(call(item))
        return calls

    def _groups(self, launch: Launch) -> int:
        variant = self._variants[launch.baked]
        if variant.fence is None:
            return launch.tasks
        if not variant.is_cpu:
            return min(launch.tasks, variant.groups)
        least = max(_CPU_SHARE * (launch.depth + _CPU_HANDOVER), _CPU_WAKING / self._records[0].steps)
        if launch.tasks == 1 or launch.work < least:
            return 1
        # PoCL deals groups out in runs, so it takes more of them than cores to give every core one.
        return 4 * variant.units
