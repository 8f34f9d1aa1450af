"""Scenarios in which the store holds more than the jobs that are measured."""

from collections.abc import Iterator, Sequence

from ..process import Failed, unfinished
from ..stores import Postgres, Sqlite
from .checks import Check, at_least, at_most
from .rig import Burn, Rig, median

SAME_RATE, SAME_MEMORY = 80, 120  # per cent


def like_baseline(title: str, burns: Sequence[Burn], baseline: Burn) -> Iterator[Check]:
    burn = median(burns)
    yield at_least(f"{title}: jobs/s", burn.rate, baseline.rate, SAME_RATE)
    yield at_most(f"{title}: peak MiB", burn.peak_mib, baseline.peak_mib, SAME_MEMORY)


def beside(rig: Rig, url: str, title: str, left: int) -> Iterator[Check]:
    def run() -> Burn:
        rig.load(url, jobs=rig.sizes.jobs)
        rig.store.settle(url)
        return rig.burn(url, rig.sizes.jobs, left)

    yield from like_baseline(f"beside {rig.sizes.many:,} {title}", *rig.in_turns(run))


def backlog(rig: Rig) -> Iterator[Check]:
    """Burns down a long queue, and then works beside the finished jobs that this leaves."""
    jobs, many, before = rig.sizes.jobs, rig.sizes.many, rig.repeat(rig.baseline)
    with rig.filled(many) as url:
        burn = rig.burn(url, many)
        rig.store.age(url)
        baseline = median(before + rig.repeat(rig.baseline))
        title = f"{many:,} ready, the first {jobs:,}: jobs/s"
        yield at_least(title, burn.rate_between(0, jobs), baseline.rate, SAME_RATE)
        yield from like_baseline(f"{many:,} ready, all of them", [burn], baseline)
        yield from beside(rig, url, "finished", 0)


def untakable(rig: Rig, sort: str, title: str) -> Iterator[Check]:
    with rig.fresh() as url:
        rig.load(url, jobs=rig.sizes.many, sort=sort)
        if (left := unfinished(rig.who, url)) < rig.sizes.many:
            raise Failed(f"only {left:,} jobs were stored")
        rig.store.age(url)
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
        yield from like_baseline("no statistics", *rig.in_turns(lambda: run(False)))
    yield from like_baseline("stale statistics", *rig.in_turns(lambda: run(True)))


def snapshot(rig: Rig) -> Iterator[Check]:
    store, jobs = rig.store, rig.sizes.jobs * 3
    if not isinstance(store, Postgres):
        return

    def run() -> Burn:
        with rig.filled(jobs) as url, store.snapshot(url):
            return rig.burn(url, jobs)

    burns, free = rig.in_turns(run, jobs)
    title = f"behind a snapshot, the last fifth of {jobs:,}: jobs/s"
    yield at_least(title, median(burns).rate_between(jobs * 4 // 5, jobs), free.rate, 90)
