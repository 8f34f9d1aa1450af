"""Scenarios in which the store holds more than the jobs that are measured."""

import contextlib
from collections.abc import Iterator

from ..process import Failed, unfinished
from ..stores import Postgres, Sqlite
from .checks import Check, at_least, at_most
from .rig import Burn, Rig, median

SAME_RATE, SAME_MEMORY = 80, 120  # per cent


def like_baseline(rig: Rig, title: str, burn: Burn) -> Iterator[Check]:
    baseline = rig.baseline()
    yield at_least(f"{title}: jobs/s", burn.rate, baseline.rate, SAME_RATE)
    yield at_most(f"{title}: peak MiB", burn.peak_mib, baseline.peak_mib, SAME_MEMORY)


def beside(rig: Rig, url: str, title: str, left: int) -> Iterator[Check]:
    def run() -> Burn:
        rig.load(url, jobs=rig.sizes.jobs)
        rig.store.settle(url)
        return rig.burn(url, rig.sizes.jobs, left)

    rig.store.age(url)
    yield from like_baseline(rig, f"beside {rig.sizes.many:,} {title}", median(rig.repeat(run)))


def backlog(rig: Rig) -> Iterator[Check]:
    """Burns down a long queue, and then works beside the finished jobs that this leaves."""
    jobs, many, baseline = rig.sizes.jobs, rig.sizes.many, rig.baseline()
    with rig.filled(many) as url:
        burn = rig.burn(url, many)
        title = f"{many:,} ready, the first {jobs:,}: jobs/s"
        yield at_least(title, burn.rate_between(0, jobs), baseline.rate, SAME_RATE)
        yield from like_baseline(rig, f"{many:,} ready, all of them", burn)
        yield from beside(rig, url, "finished", 0)


def untakable(rig: Rig, sort: str, title: str) -> Iterator[Check]:
    rig.baseline()  # before the server has a large store to look after
    with rig.fresh() as url:
        rig.load(url, jobs=rig.sizes.many, sort=sort)
        if (left := unfinished(rig.who, url)) < rig.sizes.many:
            raise Failed(f"only {left:,} jobs were stored")
        yield from beside(rig, url, title, left)


def future(rig: Rig) -> Iterator[Check]:
    return untakable(rig, "future", "future")


def waiting(rig: Rig) -> Iterator[Check]:
    return untakable(rig, "waiting", "waiting")


def unknown(rig: Rig) -> Iterator[Check]:
    return untakable(rig, "unknown", "of an unknown kind")


def statistics(rig: Rig) -> Iterator[Check]:
    """Stale statistics say that the store is small, and that all of its jobs are finished."""
    store, jobs = rig.store, rig.sizes.jobs
    if not isinstance(store, Postgres | Sqlite):
        return

    def run(stale: bool) -> Burn:
        with rig.fresh() as url:
            if isinstance(store, Postgres):
                store.stop_autovacuum(url)
            if stale:
                rig.load(url, jobs=jobs // 100)
                rig.burn(url, jobs // 100)
                store.analyze(url)
            rig.load(url, jobs=jobs)
            return rig.burn(url, jobs)

    # SQLite has no statistics unless the application gathers them, so that is its baseline.
    if isinstance(store, Postgres):
        yield from like_baseline(rig, "no statistics", median(rig.repeat(lambda: run(False))))
    yield from like_baseline(rig, "stale statistics", median(rig.repeat(lambda: run(True))))


def snapshot(rig: Rig) -> Iterator[Check]:
    store, jobs = rig.store, rig.sizes.jobs * 3
    if not isinstance(store, Postgres):
        return

    def run(held: bool) -> Burn:
        with rig.filled(jobs) as url, store.snapshot(url) if held else contextlib.nullcontext():
            return rig.burn(url, jobs)

    free, held = median(rig.repeat(lambda: run(False))), median(rig.repeat(lambda: run(True)))
    title = f"behind a snapshot, the last fifth of {jobs:,}: jobs/s"
    yield at_least(title, held.rate_between(jobs * 4 // 5, jobs), free.rate, 70)
