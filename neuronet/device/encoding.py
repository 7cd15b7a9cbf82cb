"""Turns launches into the tables that the kernels read."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from neuronet.device import baking
from neuronet.device.context import Address, Buffer
from neuronet.device.drivers import Launch
from neuronet.device.table import COUNTER_WORDS, SLOTS, Counter
from neuronet.device.tensor import Storage
from neuronet.errors import NeuroNetError


class Tables:
    """The operations and tasks of one plan."""

    def __init__(self, addresses: Mapping[Storage, Address], streams: int) -> None:
        self._addresses, self._streams = addresses, streams
        self._operations = bytearray()
        self._tasks: list[NDArray[np.int32]] = []
        self.task_count = self.counter_words = 0
        self.baked: dict[str, int] = {}  # the text of each distinct baked chain, and its number

    def add(self, launch: Launch, slots: dict[Buffer, int], repeats: bool) -> None:
        """Appends the launch's tasks. `slots` gains the buffers that they reach, numbered from 1.

        Where the launch `repeats` them, a round waits for the one before.
        """

        def address(storage: Storage) -> tuple[int, int]:
            buffer, offset = self._addresses[storage]
            if slots.setdefault(buffer, len(slots) + 1) > SLOTS:
                raise NeuroNetError(f"The net needs over {SLOTS} of the device's largest buffers. Use fewer streams.")
            return slots[buffer], offset

        awaited = dict.fromkeys(earlier for waits in launch.waits.values() for earlier in waits)
        counters = {job: number for number, job in enumerate(awaited, len(Counter))}
        ends = [(Counter.ENDS, sum(job.tasks for job in launch.jobs if job not in counters))] if repeats else []
        whole = [launch.tasks, launch.rounds, len(Counter) + len(counters)]
        rows = {}
        for job in launch.jobs:
            chain = [(op.operation, op.words(cut, self._streams, address)) for op, cut in job.chain]
            baked = self.baked.setdefault(baking.chain_text(chain), len(self.baked)) if launch.baked else 0
            start, words = len(self._operations) // 4, sum(operation.words for operation, _ in chain)
            waits = [(counters[earlier], earlier.tasks) for earlier in launch.waits.get(job, ())] or ends
            for operation, values in chain:
                self._operations += operation.layout.pack(*values)
            self._operations += np.array(waits + [(0, 0)] * (len(waits) % 2), np.int32).tobytes()  # whole vectors
            # The fields of the kernels' struct Task.
            common = [start, words, len(waits), counters.get(job, Counter.ENDS), baked, job.bars, *whole]
            unset = np.zeros((job.tasks, 1), np.int32)
            rows[job] = np.hstack([np.full((job.tasks, len(common)), common, np.int32), job.tiles(), unset])
        self._tasks += [rows[job][run.start : run.stop] for job, run in launch.order] if launch.order else rows.values()
        self.task_count += launch.tasks
        self.counter_words = max(self.counter_words, whole[-1] * COUNTER_WORDS)

    def arrays(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        return np.frombuffer(self._operations, np.int32), np.concatenate(self._tasks)
