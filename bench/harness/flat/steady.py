"""A steady load with retention on."""

import time
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from ..command import figure, markdown
from ..process import Process
from .checks import Check, at_least, at_most
from .rig import Rig, words

PERIODS = 10
SAMPLES = 12  # in each period
# Jobs are kept for this share of the run, so nearly all of them must be pruned.
RETENTION = 1 / 60
LEVEL = 110  # per cent


class Period(NamedTuple):
    rate: float
    store_mib: float
    worker_mib: float


def watch(rig: Rig, url: str, worker: Process, producer: Process) -> Iterator[Period]:
    """Sizes rise and fall with pruning and vacuum, so a period has the largest of its samples."""
    length, began = rig.sizes.steady_seconds / PERIODS, time.monotonic()
    for index in range(PERIODS):
        since, before, samples = time.monotonic(), worker.last("progress"), []
        for sample in range(1, SAMPLES + 1):
            time.sleep(max(0, began + (index + sample / SAMPLES) * length - time.monotonic()))
            worker.check()
            producer.check()
            samples.append((rig.store.size(url) / 2**20, worker.memory_mib("VmRSS")))
        rate = (worker.last("progress") - before) / (time.monotonic() - since)
        yield Period(rate, *map(max, zip(*samples, strict=True)))


def steady(rig: Rig) -> Iterator[Check | str]:
    rate, seconds = rig.sizes.steady_rate, rig.sizes.steady_seconds
    keep = seconds * RETENTION
    load = words(jobs=rate * seconds * 2, rate=rate)  # more than enough: it is killed at the end
    with (
        rig.fresh() as url,
        rig.serving(url, keep_ms=round(keep * 1e3)) as (worker,),
        Process(rig.who, "load", url, *load) as producer,
    ):
        periods = list(watch(rig, url, worker, producer))

    title = f"{rate:,} jobs/s for {seconds} s, kept {keep:.3g} s"
    head = ["up to second", "jobs/s", "store MiB", "worker MiB"]
    ends = (f"{seconds * (index + 1) / PERIODS:g}" for index in range(PERIODS))
    yield markdown(head, ([end, *map(figure, p)] for end, p in zip(ends, periods, strict=True)))
    earlier, last = periods[-6:-3], periods[-3:]
    yield at_least(f"{title}: jobs/s at the end", fmean(p.rate for p in last), rate, 98)
    store = max(p.store_mib for p in last), max(p.store_mib for p in earlier)
    yield at_most(f"{title}: store MiB at the end", *store, LEVEL)
    memory = max(p.worker_mib for p in last), max(p.worker_mib for p in earlier)
    yield at_most(f"{title}: worker MiB at the end", *memory, LEVEL)
