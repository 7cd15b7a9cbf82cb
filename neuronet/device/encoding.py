"""Turns launches into the tables that the kernels read."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from neuronet.device import baking
from neuronet.device.context import Address, Buffer
from neuronet.device.drivers import Launch
from neuronet.device.table import SLOTS
from neuronet.device.tensor import Storage
from neuronet.errors import NeuroNetError


class Tables:
    """The operations and tasks of one plan."""

    def __init__(self, addresses: Mapping[Storage, Address], streams: int) -> None:
        self._addresses, self._streams = addresses, streams
        self._operations = bytearray()
        self._tasks: list[NDArray[np.int32]] = []
        self.task_count = 0
        self.baked: dict[str, int] = {}  # the text of each distinct baked chain, and its number

    def add(self, launch: Launch, slots: dict[Buffer, int]) -> None:
        """Appends the launch's tasks. `slots` gains the buffers that they reach, numbered from 1."""

        def address(storage: Storage) -> tuple[int, int]:
            buffer, offset = self._addresses[storage]
            if slots.setdefault(buffer, len(slots) + 1) > SLOTS:
                raise NeuroNetError(f"The net needs over {SLOTS} of the device's largest buffers. Use fewer streams.")
            return slots[buffer], offset

        after, count = 0, sum(launch.tasks())
        for wave, tasks in zip(launch.waves, launch.tasks(), strict=True):
            for job in wave:
                chain = [(op.operation, op.words(tile, self._streams, address)) for op, tile in job.chain]
                baked = self.baked.setdefault(baking.chain_text(chain), len(self.baked)) if launch.baked else 0
                start, words = len(self._operations) // 4, sum(operation.words for operation, _ in chain)
                for operation, values in chain:
                    self._operations += operation.layout.pack(*values)
                # The fields of the kernels' struct Task.
                tiles, common = (
                    job.tiles(),
                    np.array([start, words, baked, job.bars, after, count, launch.rounds], np.int32),
                )
                self._tasks.append(np.hstack([np.broadcast_to(common, (len(tiles), len(common))), tiles]))
            after += tasks
        self.task_count += count

    def arrays(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        return np.frombuffer(self._operations, np.int32), np.concatenate(self._tasks)
