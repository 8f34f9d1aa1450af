"""Scenarios in which jobs wait for a message."""

import statistics
from collections.abc import Iterator

from ..command import figure
from ..process import call
from .checks import Check, at_most
from .growth import beside
from .rig import Rig

PARKING_SLOTS = 1000
WAKES = 200
TWICE = 200  # per cent


def wake_times(rig: Rig, url: str, title: str) -> Iterator[Check]:
    """Medians in milliseconds, from a call in one process to a handler in another."""
    with rig.serving(url, listen=1) as (worker,):
        sender = call(rig.who, "wake", url, WAKES, seconds=rig.sizes.cap)
    first_runs = worker.events("run")
    last_runs = {n: int(us) / 1e6 for n, _, us in worker.said("run")}
    received = worker.events("received")
    sent = sender.events("sent").items()

    enqueue = statistics.median(
        first_runs[n].at - event.at for n, event in sender.events("enqueued").items()
    )
    start = statistics.median(last_runs[n] - event.at for n, event in sent)
    resume = statistics.median(received[n].at - event.at for n, event in sent)
    yield at_most(f"{title}, from a message to the start: ms", start * 1e3, enqueue * 1e3, TWICE)
    title += ", from a message until `receive` returns: ms"
    yield Check(title, figure(resume * 1e3), "", "none", holds=True)


def messages(rig: Rig) -> Iterator[Check]:
    with rig.fresh() as url:
        yield from wake_times(rig, url, "in an empty store")


def parked(rig: Rig) -> Iterator[Check]:
    many = rig.sizes.many
    with rig.fresh() as url:
        rig.load(url, jobs=many, sort="parked")
        rig.store.settle(url)
        parking = rig.burn(url, many, many, concurrency=PARKING_SLOTS)
        yield Check(f"parking {many:,}: jobs/s", figure(parking.rate), "", "none", holds=True)
        yield Check(f"parking {many:,}: peak MiB", figure(parking.peak_mib), "", "none", holds=True)
        rig.store.age(url)
        yield from beside(rig, url, "parked", many)
        yield from wake_times(rig, url, f"beside {many:,} parked")
