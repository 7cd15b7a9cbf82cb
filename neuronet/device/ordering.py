"""The order in which work-groups take the tasks of a launch.

A group that takes a task too early stands idle until its inputs are there, so a GPU's order comes from a rehearsal.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from neuronet.device import durations
from neuronet.device.jobs import Job
from neuronet.device.variant import Variant

Run = tuple[Job, range]  # some of a job's tasks

_PATIENCE = 3.0  # microseconds of the whole device that may be spent on waiting for an urgent job


def rehearsed(waits: Mapping[Job, Sequence[Job]], variant: Variant) -> list[Run]:
    """Free groups take from the job with the longest way to the end, unless they would wait too long for it.

    `waits` lists each job after those that it waits for.
    """
    each = {job: durations.of_task(job, variant) for job in waits}
    later: dict[Job, list[Job]] = {job: [] for job in waits}
    way = durations.ways(waits, lambda job: durations.of_job(job, variant))
    for job in reversed(way):
        for earlier in waits[job]:
            later[earlier].append(job)
    missing = {job: len(earlier) for job, earlier in waits.items()}
    left, ends = {job: range(job.tasks) for job in waits}, dict.fromkeys(waits, 0.0)
    ready = {job: 0.0 for job in waits if not missing[job]}  # when each can start, once all before it have been taken
    free, runs = np.zeros(variant.groups), []
    most = variant.groups // 2
    while ready:
        now = float(free[0])
        idle = {job: (start - now) * min(len(left[job]), most) / len(free) for job, start in ready.items()}
        bearable = max(_PATIENCE, min(idle.values()))
        job = max((job for job in ready if idle[job] <= bearable), key=way.__getitem__)
        taken, left[job] = left[job][:most], left[job][most:]
        runs.append((job, taken))
        free[: len(taken)] = np.maximum(free[: len(taken)] + durations.HOP, ready[job]) + each[job]
        ends[job] = float(free[len(taken) - 1])
        free.sort()
        if not left[job]:
            del ready[job]
            for follower in later[job]:
                missing[follower] -= 1
                if not missing[follower]:
                    ready[follower] = max(ends[earlier] for earlier in waits[follower]) + durations.HOP
    return runs
