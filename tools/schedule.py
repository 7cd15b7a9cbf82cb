"""Prepares many workers at once, and times them one at a time while nothing else runs."""

import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil

from tools.timing import Prepare, Result, Worker

ROUNDS = 3
# Kept free on the host and on the card: for each worker that is still preparing, and besides.
WORKER_BYTES, SPARE_BYTES = 1.25 * 2**30, 4 * 2**30
CARD_BYTES = 8 * 2**30  # more on the card, where the largest peers take their memory only as they run
MOST_WORKERS = 128


@dataclass(frozen=True)
class Side:
    name: str
    prepare: Prepare
    cost: float  # about the seconds that preparing takes


@dataclass(frozen=True, eq=False)
class Cell:
    """Sides that are compared, and so are timed in turns."""

    section: str
    net: str
    workload: str
    sides: Sequence[Side]


def free_bytes(gpu: bool) -> float:
    """The lesser of the host's and the card's."""
    free = psutil.virtual_memory().available
    if gpu and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
        answer = subprocess.run(query, capture_output=True, text=True, check=False).stdout
        free = min([free, *(2**20 * int(line) - CARD_BYTES for line in answer.splitlines() if line.strip().isdigit())])
    return free


def starting_order(cells: Sequence[Cell], jobs: int) -> list[tuple[Cell, Side]]:
    """The longest sides take the cores first. The rest go cell by cell, so that whole cells can be timed and freed."""
    by_cell = sorted(cells, key=lambda cell: -max(side.cost for side in cell.sides))
    pairs = [(cell, side) for cell in by_cell for side in cell.sides]
    longest = sorted(pairs, key=lambda pair: -pair[1].cost)[:jobs]
    return longest + [pair for pair in pairs if pair not in longest]


def _take_turns(workers: Sequence[Worker], seconds: float) -> None:
    """The machine's noise then hits all sides alike. One whose runs are long stops after two."""
    for turn in range(ROUNDS):
        for worker in workers:
            if turn < 2 or worker.result.seconds_timed < 2 * seconds:
                worker.measure(seconds / ROUNDS)


def measure(
    cells: Sequence[Cell], jobs: int, seconds: float, limit: float, free: Callable[[], float]
) -> Iterator[tuple[Cell, dict[str, Result]]]:
    """Goes in waves: as many sides as memory holds are prepared, `jobs` at a time, and then the whole cells timed."""
    waiting = starting_order(cells, jobs)
    started: dict[Cell, dict[str, Worker]] = {}

    def workers() -> list[Worker]:
        return [worker for sides in started.values() for worker in sides.values()]

    def whole_cells() -> list[Cell]:
        return [cell for cell in cells if len(started.get(cell, ())) == len(cell.sides)]

    def prepare_wave() -> None:
        """Once memory is short, sides start only while those from before are busy, so that no wave trickles on."""
        before: set[Worker] = set()
        while True:
            busy = {worker for worker in workers() if worker.is_preparing()}
            if waiting and len(busy) < jobs and (not before or before & busy):
                room = min((free() - SPARE_BYTES) / WORKER_BYTES, MOST_WORKERS - len(workers()) + len(busy))
                while waiting and (len(busy) + 1 <= min(jobs, room) or not (busy or whole_cells())):
                    cell, side = waiting.pop(0)
                    worker = started.setdefault(cell, {})[side.name] = Worker(side.prepare, limit)
                    busy.add(worker)
                before = before or (busy if room < jobs else set())
            if not busy:
                return
            time.sleep(0.1)

    def stop(workers: Sequence[Worker]) -> None:
        with ThreadPoolExecutor() as pool:  # a process takes a while to let go of a GPU
            list(pool.map(Worker.stop, workers))

    try:
        while waiting or started:
            prepare_wave()
            wave = whole_cells()
            for cell in wave:
                _take_turns(list(started[cell].values()), seconds)
                yield cell, {side.name: started[cell][side.name].result for side in cell.sides}
            stop([worker for cell in wave for worker in started.pop(cell).values()])
    finally:
        stop(workers())
