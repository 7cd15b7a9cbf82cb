"""The drivers: three ways to turn a graph of jobs into launches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

from neuronet.device import ordering
from neuronet.device.context import Driver
from neuronet.device.jobs import Job
from neuronet.device.phases import phases
from neuronet.device.schedule import Node
from neuronet.device.table import Foreign, Operand, Scan
from neuronet.device.tiling import by_rows, by_stream, oriented, tiled
from neuronet.device.variant import Variant

_BAKED_BARS = 32  # a shorter block is not worth a compilation
_BUSY_STREAMS = 32  # so many streams keep a GPU busy with one work-group each
_SHARED_WORK = 2**17  # multiplications in a bar of a scan, from which it is worth several work-groups
# Windows resets a GPU when a launch takes two seconds. This is about 50 ms of one multiprocessor.
_LAUNCH_WORK = 2**31
_WAIT_WORK = 2**18  # what it could do while one job waits for another


@dataclass(eq=False)
class Launch:
    """Jobs in the order in which their tasks are taken. All are repeated for `rounds` bars."""

    jobs: list[Job]
    waits: dict[Job, list[Job]] = field(default_factory=dict)  # for earlier jobs of the same launch
    rounds: int = 1
    baked: bool = False  # its kernel is compiled for these operations
    depth: int = 1  # the longest chain of waits
    order: list[ordering.Run] | None = None  # where the tasks are not taken job by job

    @property
    def tasks(self) -> int:
        return sum(job.tasks for job in self.jobs)

    @property
    def work(self) -> int:
        return sum(job.tasks * job.work for job in self.jobs)

    def most_repeats(self, variant: Variant) -> int:
        """That keep it short."""
        return max(1, _LAUNCH_WORK // (self.work // variant.units + self.depth * _WAIT_WORK))

    def touches(self) -> Iterator[tuple[Operand, bool]]:
        for job in self.jobs:
            yield from job.touches()

    def __str__(self) -> str:
        ops = [str(op) for job in self.jobs for op, _ in job.chain]
        return f"kernel 'run' for {', '.join(ops[:6])}" + (f" and {len(ops) - 6} more" if ops[6:] else "")


@dataclass
class Loop:
    """Launches that the host repeats for each bar."""

    launches: list[Launch]


Item = Launch | Loop | Foreign


def launches(nodes: Sequence[Node], bars: int, variant: Variant, lean: Variant, driver: Driver) -> Iterator[Item]:
    """`lean` is the variant for baked scans."""
    if driver == "plain":
        yield from (_plain(node.work, variant) for node in nodes)
        return
    pending: dict[Node, Job] = {}
    work = 0
    for _, level in groupby(nodes, lambda node: node.level):
        own_launches = []
        for node in level:
            item = _scan(node.work, bars, variant, lean, driver) if isinstance(node.work, Scan) else node.work
            if isinstance(item, Job):
                pending[node], work = item, work + item.tasks * item.work
            else:
                own_launches.append(item)
        is_long = not variant.is_cpu and work > _LAUNCH_WORK * variant.units
        if pending and (own_launches or driver == "levels" or is_long):
            yield _queued(pending, variant)
            pending, work = {}, 0
        yield from own_launches
    if pending:
        yield _queued(pending, variant)


def _plain(work: Job | Scan | Foreign, variant: Variant) -> Item:
    if isinstance(work, Scan):
        return Loop([Launch([tiled(op, variant)]) for op in work.ops])
    return Launch([work]) if isinstance(work, Job) else work


def _queued(jobs: dict[Node, Job], variant: Variant) -> Launch:
    """Level by level. Within one, first what the longest chain hangs on, then so that no long task starts last."""
    height = dict.fromkeys(jobs, 1)
    for node in reversed(jobs):
        for earlier in node.after & height.keys():
            height[earlier] = max(height[earlier], height[node] + 1)
    order = sorted(jobs, key=lambda node: (node.level, -height[node], -jobs[node].work))
    number = {node: index for index, node in enumerate(order)}
    behind: dict[Node, int] = {}  # a bit for each node that is done when this one starts
    waits: dict[Job, list[Job]] = {}
    for node in order:
        behind[node], waits[jobs[node]] = 0, []
        for earlier in sorted(node.after & number.keys(), key=lambda earlier: -number[earlier]):
            if not behind[node] >> number[earlier] & 1:
                behind[node] |= behind[earlier] | 1 << number[earlier]
                waits[jobs[node]].append(jobs[earlier])
    runs = ordering.rehearsed(waits, variant) if variant.waits_on_gpu and variant.one_sample else None
    return Launch(list(waits), waits, depth=max(height.values()), order=runs)


def _scan(scan: Scan, bars: int, variant: Variant, lean: Variant, driver: Driver) -> Job | Launch | Loop:
    baked = not variant.is_cpu and bars >= _BAKED_BARS
    jobs = _scan_jobs(scan, lean if baked else variant)
    if len(jobs) == 1:
        job = replace(jobs[0], bars=bars)
        return Launch([job], baked=True) if baked else job
    if driver == "queue":
        return Launch(jobs, {job: [earlier] for earlier, job in pairwise(jobs)}, bars, baked)
    return Loop([Launch([job], baked=baked) for job in jobs])


def _scan_jobs(scan: Scan, variant: Variant) -> list[Job]:
    """One job if work-groups can loop over the bars on their own; otherwise the jobs of one bar."""
    ops = [oriented(op, variant) for op in scan.ops]
    parts, whole = phases(ops), by_stream(ops, variant)
    fits = sum(op.operation.words for op in ops) <= variant.chain_words
    # Sharing a stream's rows among work-groups costs a wait after each phase.
    is_busy = ops[0].size[0] >= _BUSY_STREAMS or whole.work < _SHARED_WORK
    if len(parts) > 1 and fits and (variant.is_cpu or is_busy):
        return [whole]
    return [by_rows(phase, variant) for phase in parts]
