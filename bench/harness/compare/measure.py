"""Gives the contestants their turns on one backend."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from ..command import log
from ..process import Contestant, Failed, Process, Unsupported
from ..stores import STORES
from .drills import drill
from .report import show
from .results import DRILLS, SPEED, Run, Sizes
from .speed import speed


def turns(
    scenarios: Sequence[str], contestants: Sequence[Contestant], repeats: int
) -> Iterator[tuple[str, Contestant]]:
    for scenario in scenarios:
        entered = [who for who in contestants if who.has_scenario(scenario)]
        for repeat in range(repeats if entered else 0):
            shift = repeat % len(entered)
            yield from ((scenario, who) for who in entered[shift:] + entered[:shift])


def measure(
    backend: str, contestants: Sequence[Contestant], scenarios: Sequence[str], sizes: Sizes
) -> list[Run]:
    runs: list[Run] = []
    slow: set[tuple[str, str]] = set()

    def run(scenario: str, who: Contestant, only_waiting: Callable[[], None]) -> None:
        record = Run(backend=backend, scenario=scenario, contestant=who.name, rows={})
        began = time.monotonic()
        try:
            with store.fresh(who) as url:
                if scenario in SPEED:
                    record["rows"] = speed(scenario, who, store, url, sizes)
                else:
                    record["rows"] = drill(scenario, who, url, sizes.drill_cap, only_waiting)
        except Unsupported:
            record["unsupported"] = True
        except (Failed, LookupError, ValueError) as error:
            record["error"] = f"{type(error).__name__}: {error}"
        cells = " ".join(f"{row}={show(row, cell)}" for row, cell in record["rows"].items())
        label = f"[{backend} {who.name} {scenario} {time.monotonic() - began:.0f}s]"
        log(label, record.get("error", cells or "n/a"))
        runs.append(record)

    def begin_drill(scenario: str, who: Contestant) -> Future[None]:
        """Returns once the drill has ended, or has only a long wait left."""
        turn_over = threading.Event()

        def only_waiting() -> None:
            slow.add((scenario, who.name))
            turn_over.set()

        future = pool.submit(run, scenario, who, only_waiting)
        future.add_done_callback(lambda _: turn_over.set())
        turn_over.wait()
        return future

    def turns_in(group: Sequence[str]) -> Iterator[tuple[str, Contestant]]:
        return turns([name for name in group if name in scenarios], contestants, sizes.repeats)

    with STORES[backend]() as store, ThreadPoolExecutor(max_workers=200) as pool:
        try:
            for scenario, who in turns_in(SPEED):
                run(scenario, who, lambda: None)
            # A slow drill is run only once.
            drills = [
                begin_drill(s, who) for s, who in turns_in(DRILLS) if (s, who.name) not in slow
            ]
            for future in drills:
                future.result()
        except BaseException:
            Process.kill_all()
            raise
    return runs
