"""Scenarios with the jobs that people really write."""

from collections.abc import Iterator
from statistics import median

from ..command import figure, markdown
from .checks import Check, at_least, at_most
from .rig import Rig
from .tenants import CONCURRENCY, ORDINARY

CALLERS = 32
SORTS: dict[str, dict[str, int | str]] = {
    "empty": {},
    "ordinary": {**ORDINARY},
    "unique": {**ORDINARY, "sort": "unique"},
    "keyed": {**ORDINARY, "sort": "keyed"},
    "chained": {**ORDINARY, "sort": "chained", "bulk": 4},
    "three steps": {**ORDINARY, "sort": "steps"},
}
# What each is compared with, and the per cent of that at which it must be enqueued and worked.
LIMITS = {
    "ordinary": ("empty", 60, 60),
    "unique": ("ordinary", 50, 70),
    "keyed": ("ordinary", 50, 50),
    "chained": ("ordinary", 50, 50),
    "three steps": ("ordinary", 0, 30),
}
ABOUT_TENFOLD = 1500  # per cent


def real(rig: Rig) -> Iterator[Check | str]:
    jobs = rig.sizes.jobs * 2 // 5

    def run(options: dict[str, int | str]) -> tuple[float, float]:
        with rig.fresh() as url:
            seconds = rig.load(url, jobs=jobs, callers=CALLERS, **{"bulk": 1, **options})
            rig.store.settle(url)
            return jobs / seconds, rig.burn(url, jobs, concurrency=CONCURRENCY).rate

    rounds = [{name: run(sort) for name, sort in SORTS.items()} for _ in range(rig.sizes.repeats)]
    rates = {name: [median(one[name][i] for one in rounds) for i in (0, 1)] for name in SORTS}
    for name, (baseline, *percents) in LIMITS.items():
        for i, verb in enumerate(["enqueued", "worked"]):
            if percents[i]:
                title = f"{name}, {verb} beside {baseline}: jobs/s"
                yield at_least(title, rates[name][i], rates[baseline][i], percents[i])
    rows = [[name, *map(figure, rates[name])] for name in SORTS]
    yield markdown(["Jobs", "enqueued a second", "worked a second"], rows)


def linear(rig: Rig) -> Iterator[Check]:
    """Ten times the jobs in one call take about ten times as long."""
    large = rig.sizes.jobs // 2

    def replace(jobs: int, keys: int) -> float:
        with rig.fresh() as url:
            rig.load(url, jobs=jobs, sort="replacing", keys=keys)
            return rig.load(url, jobs=jobs, bulk=jobs, sort="replacing", keys=keys)

    def fan_in(jobs: int) -> float:
        with rig.fresh() as url:
            seconds = rig.load(url, jobs=jobs, bulk=jobs, sort="fan-in")
            return seconds + jobs / rig.burn(url, jobs, concurrency=CONCURRENCY).rate

    def check(title: str, *pairs: tuple[float, float]) -> Check:
        few, many = (median(times) * 1e3 for times in zip(*pairs, strict=True))
        return at_most(f"{title}, {large:,} beside {large // 10:,}: ms", many, few, ABOUT_TENFOLD)

    turns, small = range(rig.sizes.repeats), large // 10
    yield check("replacing many", *((replace(small, small), replace(large, large)) for _ in turns))
    yield check("replacing one", *((replace(small, 1), replace(large, 1)) for _ in turns))
    yield check("a fan-in", *((fan_in(small), fan_in(large)) for _ in turns))
