"""Checks that winddown's cost stays flat as the work grows. bench/README.md has the method."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from ..command import add_subset, add_winddown, log, markdown, positive, winddown
from ..process import Contestant, Failed, Process
from ..stores import BACKENDS, STORES
from . import growth, quiet, real, shapes, tenants, waits
from .checks import HEAD, Check
from .replica import replica
from .rig import Rig, Sizes
from .steady import steady

# A scenario yields rows, and any table of its own. It yields nothing where it does not apply.
SCENARIOS: dict[str, Callable[[Rig], Iterator[Check | str]]] = {
    "backlog": growth.backlog,
    "future": growth.future,
    "waiting": growth.waiting,
    "unknown": growth.unknown,
    "statistics": growth.statistics,
    "snapshot": growth.snapshot,
    "delay": shapes.delay,
    "processes": shapes.processes,
    "queues": shapes.queues,
    "arguments": shapes.arguments,
    "idle": shapes.idle,
    "many-queues": quiet.many_queues,
    "ticks": quiet.ticks,
    "hoarding": shapes.hoarding,
    "real": real.real,
    "linear": real.linear,
    "tenants": tenants.empty,
    "tenants-ordinary": tenants.ordinary,
    "parked": waits.parked,
    "messages": waits.messages,
    "orders": tenants.orders,
    "replica": replica,
    "steady": steady,
}
SHORT = [name for name in SCENARIOS if name not in ("orders", "replica", "steady")]
# The default, that under --quick, and the meaning.
SIZES = {
    "jobs": (100_000, 1000, "jobs in the baseline; the other counts are in proportion"),
    "concurrency": (50, 50, "of each worker"),
    "repeats": (3, 1, "runs per figure, each beside a baseline"),
    "cap": (300, 60, "seconds allowed per fill or burn-down"),
    "idle_seconds": (10, 2, "how long `idle` watches"),
    "steady_seconds": (600, 20, "how long `steady` runs"),
    "steady_rate": (5000, 200, "the jobs a second of `steady`, on each backend"),
}


def measure(backend: str, who: Contestant, scenarios: Sequence[str], sizes: Sizes) -> bool:
    """Prints the backend's tables, and returns whether every row holds."""
    found: list[Check | str] = []
    with STORES[backend]() as store:
        rig = Rig(who, store, sizes)
        for name in scenarios:
            began, known = time.monotonic(), len(found)
            try:
                found.extend(SCENARIOS[name](rig))
            except Failed as error:
                if Process.closing:  # an interruption is no finding
                    raise
                found.append(Check(name, " ".join(str(error).split()), "", "", holds=False))
            rows = [" | ".join(row.row()) for row in found[known:] if isinstance(row, Check)]
            said = "\n    ".join(rows) if found[known:] else "n/a"
            log(f"[{backend} {name} {time.monotonic() - began:.0f}s]", said)
    checks = [row for row in found if isinstance(row, Check)]
    tables = [markdown([backend, *HEAD], map(Check.row, checks))] if checks else []
    tables += [table for table in found if isinstance(table, str)]
    print("".join(f"{table}\n\n" for table in tables), end="", flush=True)
    return all(check.holds for check in checks)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    add_winddown(parser)
    add_subset(parser, "--backends", BACKENDS)
    groups = {"short": SHORT, "all": list(SCENARIOS)}
    add_subset(parser, "--scenarios", list(SCENARIOS), groups, default="short")
    option("--together", action="store_true", help="run the backends at once; meant for `steady`")
    option("--quick", action="store_true", help="use the smaller defaults, given in brackets")
    for name, (full, quick, meaning) in SIZES.items():
        option("--" + name.replace("_", "-"), type=positive, help=f"{meaning}: {full} [{quick}]")
    options = parser.parse_args()
    defaults = {name: quick if options.quick else full for name, (full, quick, _) in SIZES.items()}
    sizes = Sizes(**{name: getattr(options, name) or value for name, value in defaults.items()})
    if sizes.jobs < 100:
        parser.error("--jobs must be at least 100")
    who = winddown(options.winddown)

    def run(backend: str) -> bool:
        return measure(backend, who, options.scenarios, sizes)

    with ThreadPoolExecutor(max_workers=len(BACKENDS)) as pool:
        try:
            held = list((pool.map if options.together else map)(run, options.backends))
        except BaseException:
            Process.kill_all()
            raise
    return all(held)
