"""The drivers: three ways to turn levels of operations into launches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from neuronet.device.context import Driver
from neuronet.device.schedule import phases
from neuronet.device.table import CHAIN_WORDS, Foreign, Op, Scan, Step
from neuronet.device.tiling import Job, by_rows, by_stream, oriented, tiled
from neuronet.device.variant import Variant

_BAKED_BARS = 32  # a shorter block is not worth a compilation
_BUSY_STREAMS = 32  # so many streams keep a GPU busy with one work-group each
_SHARED_WORK = 2**17  # multiplications in a bar of a scan, from which it is worth several work-groups


@dataclass(eq=False)
class Launch:
    """Waves of jobs. A wave waits for the one before, and all are repeated for `rounds` bars."""

    kernel: str
    waves: list[list[Job]]
    rounds: int = 1
    baked: bool = False  # its kernel is compiled for these operations

    def tasks(self) -> list[int]:
        return [sum(prod(job.grid) for job in wave) for wave in self.waves]

    def __str__(self) -> str:
        ops = [str(op) for wave in self.waves for job in wave for op, _ in job.chain]
        return f"kernel {self.kernel!r} for {', '.join(ops[:6])}" + (f" and {len(ops) - 6} more" if ops[6:] else "")


@dataclass
class Loop:
    """Launches that the host repeats for each bar."""

    launches: list[Launch]


Item = Launch | Loop | Foreign


def launches(schedule: Sequence[Sequence[Step]], bars: int, variant: Variant, driver: Driver) -> list[Item]:
    if driver == "plain":
        return [_plain(step, variant) for level in schedule for step in level]
    result: list[Item] = []
    for level in schedule:
        for launch in _level(level, bars, variant, driver):
            last = result[-1] if result else None
            if (
                driver == "queue"
                and isinstance(last, Launch)
                and isinstance(launch, Launch)
                and _join(last, launch, variant)
            ):
                result[-1] = Launch("queue", last.waves + launch.waves)
            else:
                result.append(launch)
    return result


def _join(first: Launch, second: Launch, variant: Variant) -> bool:
    """On a GPU, taking a ticket costs more than a launch saves once each group would take many."""
    return all(
        launch.kernel != "products"
        and launch.rounds == 1
        and not launch.baked
        and (variant.is_cpu or max(launch.tasks()) <= 16 * variant.units)
        for launch in (first, second)
    )


def _alone(job: Job) -> Launch:
    return Launch("products" if job.staged else "level", [[job]])


def _plain(step: Step, variant: Variant) -> Item:
    if isinstance(step, Foreign):
        return step
    if isinstance(step, Op):
        return _alone(tiled(oriented(step, variant), variant))
    return Loop([_alone(tiled(oriented(op, variant), variant)) for op in step.ops])


def _level(steps: Sequence[Step], bars: int, variant: Variant, driver: Driver) -> Iterator[Item]:
    # A CPU's driver deals work-groups out in long runs, so there a queue balances the cores.
    general = "queue" if variant.is_cpu and variant.fence else "level"
    baked, jobs = not variant.is_cpu and bars >= _BAKED_BARS, []
    for step in steps:
        if isinstance(step, Op):
            jobs.append(tiled(oriented(step, variant), variant))
        elif isinstance(step, Foreign):
            yield step
        elif len(waves := _scan(step, variant)) == 1 and not baked:
            jobs.append(replace(waves[0], bars=bars))
        elif len(waves) == 1:
            yield Launch(general, [[replace(waves[0], bars=bars)]], baked=True)
        elif driver == "queue":
            yield Launch("queue", [[job] for job in waves], bars, baked)
        else:
            yield Loop([Launch(general, [[job]], baked=baked) for job in waves])
    jobs.sort(key=lambda job: -job.work)  # so that no long task starts last
    for kernel, staged in (("products", True), (general, False)):
        if wave := [job for job in jobs if job.staged == staged]:
            yield Launch(kernel, [wave])


def _scan(scan: Scan, variant: Variant) -> list[Job]:
    """One job if work-groups can loop over the bars on their own; otherwise the jobs of one bar."""
    ops = [oriented(op, variant) for op in scan.ops]
    parts, whole = phases(ops), by_stream(ops, variant)
    fits = sum(op.operation.words for op in ops) <= CHAIN_WORDS
    # Sharing a stream's rows among work-groups costs a wait after each phase.
    is_busy = ops[0].size[0] >= _BUSY_STREAMS or whole.work < _SHARED_WORK
    if len(parts) > 1 and (variant.is_cpu or (fits and is_busy)):
        return [whole]
    return [by_rows(phase, variant) for phase in parts]
