"""Scenarios in which the jobs belong to tenants."""

from collections.abc import Callable, Iterator

from ..command import figure
from .checks import Check, at_least, share
from .rig import Burn, Rig, median

JOBS_EACH = 100
CONCURRENCY = 200
NEARLY_AS_FAST = 70  # per cent
ORDINARY = {"bytes": 500, "busy": 1}


def burn(rig: Rig, held: int = 0, **options: int) -> Burn:
    """Works the large number of jobs, beside `held` older ones of a tenant that is held."""
    with rig.fresh() as url:
        if held:
            rig.load(url, jobs=held, sort="held")
            rig.store.age(url)
        rig.load(url, jobs=rig.sizes.many, **options)
        rig.store.settle(url)
        return rig.burn(url, rig.sizes.many, held, concurrency=CONCURRENCY)


def rates(
    rig: Rig, runs: dict[str, Callable[[], Burn]], **options: int
) -> tuple[float, dict[str, float]]:
    """The median rate with no tenant, and that of each run. They take turns."""
    every = [lambda: burn(rig, **options), *runs.values()]
    rounds = [[run() for run in every] for _ in range(rig.sizes.repeats)]
    baseline, *others = (median(burns).rate for burns in zip(*rounds, strict=True))
    return baseline, dict(zip(runs, others, strict=True))


def many_tenants(rig: Rig, sort: str, **options: int) -> Iterator[Check]:
    many = rig.sizes.many
    count = many // JOBS_EACH
    title = f"{many:,} {sort} of {count:,} tenants"
    runs = {
        title: lambda: burn(rig, tenants=count, **options),
        f"{title}, beside {many:,} held": lambda: burn(rig, many, tenants=count, **options),
    }
    baseline, found = rates(rig, runs, **options)
    for name, rate in found.items():
        yield at_least(f"{name}: jobs/s", rate, baseline, NEARLY_AS_FAST)


def empty(rig: Rig) -> Iterator[Check]:
    return many_tenants(rig, "empty jobs")


def ordinary(rig: Rig) -> Iterator[Check]:
    return many_tenants(rig, "ordinary jobs", **ORDINARY)


def orders(rig: Rig) -> Iterator[Check]:
    """Turns take jobs out of their order of arrival, and so from other pages of the store."""
    count = rig.sizes.many // JOBS_EACH
    runs = {
        "tenant by tenant": lambda: burn(rig, tenants=count, stretch=JOBS_EACH),
        "in a random order": lambda: burn(rig, tenants=count, stretch=0),
    }
    baseline, found = rates(rig, runs)
    for name, rate in found.items():
        title = f"{count:,} tenants, enqueued {name}: jobs/s"
        yield Check(title, share(rate, baseline), figure(baseline), "none", holds=True)
