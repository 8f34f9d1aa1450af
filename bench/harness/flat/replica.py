"""What the wait for a Redis replica costs an enqueue."""

import contextlib
import statistics
from collections.abc import Iterator

from ..command import figure, markdown
from ..process import call
from ..stores import Redis
from .checks import share
from .rig import Rig

SECONDS = 2
# A subcommand, and its arguments between the count and the time.
LOADS = {"1 caller": ["enqueue", "1"], "32 callers": ["enqueue", "32"], "bulk": ["fill"]}
# The URL's parameters, and the microseconds added to the replica's link.
SETUPS = {
    "no wait": ("?accept_data_loss=true", 0),
    "wait": ("", 0),
    "wait, replica 1 ms away": ("", 1000),
}


def replica(rig: Rig) -> Iterator[str]:
    store = rig.store
    if not isinstance(store, Redis):
        return

    def rate(load: list[str], parameters: str, delay_us: int) -> float:
        with rig.fresh() as url, contextlib.ExitStack() as stack:
            source = stack.enter_context(rig.relay(url, delay_us))[0] if delay_us else url
            stack.enter_context(store.replica(source))
            arguments = [load[0], url + parameters, str(rig.sizes.many), *load[1:]]
            jobs, seconds = call(rig.who, *arguments, SECONDS).done()
            return jobs / seconds

    rows = []
    for name, load in LOADS.items():
        turns = [[rate(load, *way) for way in SETUPS.values()] for _ in range(rig.sizes.repeats)]
        baseline, *waiting = (statistics.median(rates) for rates in zip(*turns, strict=True))
        rows.append([name, figure(baseline), *(share(value, baseline) for value in waiting)])
    yield markdown(["enqueues/s with a replica", *SETUPS], rows)
