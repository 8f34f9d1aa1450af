"""Scenarios in which the link, the fleet or the jobs differ from the baseline's."""

import contextlib
import time
from collections.abc import Iterator

from ..command import figure
from ..process import GRACE_MS, Process
from ..stores import Postgres, Redis, Sqlite
from .checks import Check, at_least, under
from .growth import SAME_RATE
from .rig import Burn, Rig, median

PINGS = 200
PROCESSES = 16
QUEUES, QUEUE_SLOTS = 100, 10
ARGUMENT_BYTES = 10 * 1024
HOARD_SLOTS, SLOW_MS = 10, 2000
NO_COLLAPSE = 50  # per cent


def delay(rig: Rig) -> Iterator[Check]:
    store, jobs = rig.store, rig.sizes.jobs
    if not isinstance(store, Postgres | Redis):
        return
    trips = []

    def run() -> Burn:
        with rig.filled(jobs) as url, rig.relay(url, 1000) as (slow_url, _):
            trips.append((store.round_trip_ms(slow_url, PINGS), store.round_trip_ms(url, PINGS)))
            return rig.burn(slow_url, jobs)

    burns, baseline = rig.in_turns(run)
    slow, direct = min(trips)
    yield Check("1 ms added: round trip, ms", figure(slow), figure(direct), "≥ 1", slow >= 1)
    yield at_least("1 ms added: jobs/s", median(burns).rate, baseline.rate, NO_COLLAPSE)


def processes(rig: Rig) -> Iterator[Check]:
    store, jobs, title = rig.store, rig.sizes.jobs * 2, f"{PROCESSES} processes"

    def run() -> Burn:
        with rig.filled(jobs) as url:
            return rig.burn(url, jobs, processes=PROCESSES)

    burns, baseline = rig.in_turns(run)
    limit = SAME_RATE if isinstance(store, Postgres) else NO_COLLAPSE
    yield at_least(f"{title}: jobs/s", median(burns).rate, baseline.rate, limit)
    smallest = min(share for burn in burns for share in burn.shares)
    yield at_least(f"{title}: the smallest share, jobs", smallest, jobs / PROCESSES, 25)
    if isinstance(store, Postgres):
        deadlocks = store.deadlocks()
        yield Check(f"{title}: deadlocks", str(deadlocks), "", "0", deadlocks == 0)


def queues(rig: Rig) -> Iterator[Check]:
    """The baseline has as many slots, in one queue."""

    def run() -> Burn:
        with rig.filled(rig.sizes.jobs, queues=QUEUES) as url:
            return rig.burn(url, rig.sizes.jobs, queues=QUEUES, concurrency=QUEUE_SLOTS)

    burns, baseline = rig.in_turns(run, concurrency=QUEUES * QUEUE_SLOTS)
    burn = median(burns)
    title = f"{QUEUES} queues of {QUEUE_SLOTS} slots"
    yield at_least(f"{title}: jobs/s", burn.rate, baseline.rate, SAME_RATE)
    yield under(f"{title}: peak MiB", burn.peak_mib, 30)


def arguments(rig: Rig) -> Iterator[Check]:
    jobs = rig.sizes.jobs // 5

    def run() -> Burn:
        with rig.filled(jobs, bytes=ARGUMENT_BYTES) as url:
            return rig.burn(url, jobs)

    burns, baseline = rig.in_turns(run)
    burn = median(burns)
    yield at_least("10 KiB arguments: jobs/s", burn.rate, baseline.rate, 10)
    yield under("10 KiB arguments: peak MiB", burn.peak_mib, 30)


def idle(rig: Rig) -> Iterator[Check]:
    seconds = rig.sizes.idle_seconds
    with contextlib.ExitStack() as stack:
        url, relay = stack.enter_context(rig.fresh()), None
        if not isinstance(rig.store, Sqlite):
            url, relay = stack.enter_context(rig.relay(url, 0))
        worker = stack.enter_context(Process(rig.who, "work", url, "noop", GRACE_MS))
        worker.expect_line("ready")

        def totals_after(pause: float) -> tuple[float, float]:
            time.sleep(pause)
            worker.check()
            return worker.cpu_seconds_so_far(), relay.last("requests") if relay else 0

        # The first pause lets it open its connections and prepare its statements.
        before, after = totals_after(2), totals_after(seconds)
    yield under("idle: % of a core", (after[0] - before[0]) / seconds * 100, 1)
    if relay:
        yield under("idle: calls/s", (after[1] - before[1]) / seconds, 5)


def hoarding(rig: Rig) -> Iterator[Check]:
    """Two workers have a slot for every slow job. One that is held back starts seconds late."""
    fast, slow = rig.sizes.jobs // 5, 2 * HOARD_SLOTS

    def run() -> Burn:
        with rig.filled(fast) as url:
            rig.load(url, jobs=slow, ms=SLOW_MS)
            return rig.burn(url, fast + slow, processes=2, concurrency=HOARD_SLOTS)

    spreads, shares = [], []
    for burn in rig.repeat(run):
        starts = [event.at for worker in burn.workers for event in worker.events("start").values()]
        spreads.append((max(starts) - min(starts)) * 1e3)
        shares += [len(worker.events("start")) for worker in burn.workers]
    title = f"{slow} slow jobs after fast ones, 2 workers"
    yield under(f"{title}: first start to last, ms", max(spreads), SLOW_MS / 4)
    yield at_least(f"{title}: the smaller share, jobs", min(shares), HOARD_SLOTS, 100)
