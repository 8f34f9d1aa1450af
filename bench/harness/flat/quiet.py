"""Scenarios in which jobs come one at a time, or by the clock."""

import time
from collections.abc import Iterator
from statistics import median

from .checks import Check, at_least, at_most, under
from .rig import Rig

TRICKLE = 100  # jobs a second
WORKED_QUEUES, IDLE_QUEUES = 3000, 10_000
SETTLING_SECONDS = 2


def many_queues(rig: Rig) -> Iterator[Check]:
    seconds = rig.sizes.idle_seconds

    def cpu_seconds(queues: int, jobs: int) -> float:
        with rig.fresh() as url, rig.serving(url, queues=queues) as (worker,):
            rig.load(url, jobs=1)
            rig.await_starts([worker], 1)
            time.sleep(SETTLING_SECONDS)
            before = worker.cpu_seconds_so_far()
            if jobs:
                rig.load(url, jobs=jobs, rate=TRICKLE, queues=queues)
                rig.await_starts([worker], 1 + jobs)
            else:
                time.sleep(seconds)
            return worker.cpu_seconds_so_far() - before

    jobs = TRICKLE * seconds // 2
    turns = range(rig.sizes.repeats)
    pairs = [(cpu_seconds(1, jobs), cpu_seconds(WORKED_QUEUES, jobs)) for _ in turns]
    one, many = (median(times) / jobs * 1e6 for times in zip(*pairs, strict=True))
    yield at_most(f"a trickle over {WORKED_QUEUES:,} queues: CPU µs/job", many, one, 200)
    idle = cpu_seconds(IDLE_QUEUES, 0) / seconds * 100
    yield under(f"idle on {IDLE_QUEUES:,} queues: % of a core", idle, 1)


def ticks(rig: Rig) -> Iterator[Check]:
    """Each tick is one job, so the jobs that start show how many ticks the worker makes."""
    schedules, seconds = rig.sizes.jobs // 20, rig.sizes.idle_seconds
    with rig.fresh() as url:
        rig.load(url, jobs=schedules, sort="ticking")
        with rig.serving(url) as (worker,):
            time.sleep(SETTLING_SECONDS)
            before = worker.last("progress")
            time.sleep(seconds)
            rate = (worker.last("progress") - before) / seconds
    yield at_least(f"{schedules:,} schedules of a second: ticks/s", rate, schedules, 50)
