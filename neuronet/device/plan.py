"""A plan: recorded operations that have been ordered and given memory, ready to replay."""

from collections import ChainMap
from collections.abc import Iterable, Sequence

import pyopencl as cl

from neuronet.device import drivers, schedule, table
from neuronet.device.arena import Arena
from neuronet.device.binding import Binder, Call
from neuronet.device.context import Context
from neuronet.device.drivers import Launch
from neuronet.device.table import MOST_BARS, Step
from neuronet.device.tensor import Floats, Storage, Tensor

_SLACK = 3  # levels for which a GPU's queue leaves freed memory alone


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
        extras = extras or table.has_extras(steps)
        # The plain driver keeps to the general bodies, so that it checks the others.
        variant = self.variant = context.variant.for_samples(2 if driver == "plain" else bars * streams, extras)
        self.records = records or (Arena(context, (), steps=1), Arena(context, (), steps=1))
        results, given = set(results), [*self.records, *given]
        nodes = schedule.graph(steps if keep_all else schedule.needed(steps, results), variant)
        placed = dict(ChainMap(*(arena.addresses for arena in given)))
        users = {storage: found for storage, found in schedule.users(nodes).items() if storage not in placed}
        slack = _SLACK if variant.waits_on_gpu else 0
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
        items = list(drivers.launches(nodes, bars, variant, context.variant.for_samples(1), driver))
        # Where a step is one launch, that launch can take several.
        only = items[0] if len(items) == 1 and driver == "queue" and bars == 1 else None
        self._steps_at_once = only.most_repeats(variant) if isinstance(only, Launch) else 1
        addresses = placed | own.addresses
        self.binder = Binder(context, variant, items, addresses, self.records, streams, self._steps_at_once > 1)
        self.queue, self.calls = self.binder.queue, self.binder.calls(bars, {})

    def arena(self, storage: Storage) -> Arena:
        return next(arena for arena in self.arenas if storage in arena.addresses)

    def read(self, tensor: Tensor) -> Floats:
        return self.arena(tensor.storage).read(tensor)

    def replay(self, steps: int = 1, wait: bool = False, first: int = 0) -> None:
        """Takes records in turn, from the `first` on."""
        queue, is_apart = self.queue, self.queue is not self.context.queue
        step, end, most = first, first + steps, self._steps_at_once
        try:
            try:
                while step < end:
                    for call in self.calls:
                        self.launch(queue, call, step, most if step + most < end else end - step)
                    step += most
            finally:  # after Ctrl-C too, since later commands would not wait for these
                if wait or is_apart:
                    queue.finish()
            if not wait:  # the host may have other work first
                queue.flush()
        except cl.Error as error:
            raise self.context.failure("run its kernels", error) from error
        self.records[0].step = self.records[1].step = end - 1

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
