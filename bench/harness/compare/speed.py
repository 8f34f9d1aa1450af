"""The scenarios that measure rates and pickup times."""

import math

from ..process import GRACE_MS, Contestant, Failed, Process, call, unfinished, wait_for
from ..stores import Store
from .results import CAPPED, LEFT, Cell, Rows, Sizes

CALLERS = 32


def speed(scenario: str, who: Contestant, store: Store, url: str, sizes: Sizes) -> Rows:
    if scenario in ("fill", "enqueue"):
        return enqueue(scenario, who, url, sizes)
    if scenario.startswith("burn"):
        return burn(scenario, who, store, url, sizes)
    return latency(scenario, who, url, sizes.samples)


def enqueue(scenario: str, who: Contestant, url: str, sizes: Sizes) -> Rows:
    # These are meant to run for their whole time; the count only bounds the store's size.
    callers = [CALLERS] if scenario == "enqueue" else []
    done, seconds = call(who, scenario, url, sizes.jobs * 10, *callers, sizes.cap / 2).done()
    return {scenario: Cell(done / seconds)}


def burn(scenario: str, who: Contestant, store: Store, url: str, sizes: Sizes) -> Rows:
    jobs, cap = sizes.jobs, sizes.cap
    if call(who, "fill", url, jobs, 100).done()[0] < jobs:
        raise Failed("could not fill the queue in time")
    store.settle(url)
    process = call(who, "burn", url, jobs, scenario.removeprefix("burn"), cap, seconds=cap + 60)
    ran, seconds = process.done()
    # The store has the last word: only results recorded there count.
    done = jobs - unfinished(who, url)
    if done <= 0:
        raise Failed("no job was recorded as finished")
    return {
        scenario: Cell(done / seconds, LEFT if done != ran else CAPPED if done < jobs else ""),
        f"{scenario}.rss": Cell(process.peak_mib),
        f"{scenario}.cpu": Cell(process.cpu_seconds / done * 1e6),
        f"{scenario}.cpu_seconds": Cell(process.cpu_seconds),
        f"{scenario}.ran": Cell(ran),
        f"{scenario}.recorded": Cell(done),
        f"{scenario}.stop_ms": Cell((seconds - float(process.said("stopping")[0][0])) * 1e3),
    }


def latency(scenario: str, who: Contestant, url: str, samples: int) -> Rows:
    if scenario == "latency":
        producer = worker = call(who, "latency", url, samples, seconds=60)
    else:
        with Process(who, "work", url, "noop", GRACE_MS) as worker:
            worker.expect_line("ready")
            producer = call(who, "trickle", url, samples, seconds=60)
            wait_for(lambda: worker.exited_at or len(worker.events("start")) == samples, 20)
            worker.check()
    starts, enqueued = worker.events("start"), producer.events("enqueued")
    if len(starts) < samples:
        raise Failed(f"only {len(starts)} of {samples} jobs were started")
    waits = sorted((starts[n].at - event.at) * 1e3 for n, event in enqueued.items())
    return {f"{scenario}.p{p}": Cell(waits[math.ceil(len(waits) * p / 100) - 1]) for p in (50, 99)}
