"""The scenarios that stop or kill a worker."""

import signal
import time
from collections.abc import Callable

from ..process import GRACE_MS, SLOTS, Contestant, Failed, Process, call, wait_for
from .results import EARLY, OVER, Cell, Rows


def drill(
    scenario: str, who: Contestant, url: str, cap: int, only_waiting: Callable[[], None]
) -> Rows:
    """Calls `only_waiting` once nothing is left but a long wait, so the next drill may begin."""
    mode = "deaf" if scenario in ("idle", "kill") else scenario
    with Process(who, "work", url, mode, GRACE_MS) as first:
        first.expect_line("ready")
        if scenario == "idle":
            time.sleep(1.3)
            first.check()
            signalled = first.signal(signal.SIGTERM)
            first.waiter.join(cap)
            return {"idle.exit": since(signalled, first.exited_at, cap)}
        call(who, "fill", url, SLOTS, 20)
        first.expect("every job to start", lambda: len(first.events("start")) == SLOTS)
        with Process(who, "work", url, "deaf", GRACE_MS) as second:
            second.expect_line("ready")
            time.sleep(0.7)
            first.check()
            if second.events("start"):
                raise Failed("the second worker started jobs that the first was running")
            rows = hand_over(first, second, scenario == "kill", cap, only_waiting)
            return {f"{scenario}.{row}": cell for row, cell in rows.items()}


def hand_over(
    first: Process, second: Process, kill: bool, cap: int, only_waiting: Callable[[], None]
) -> Rows:
    signalled = first.signal(signal.SIGKILL if kill else signal.SIGTERM)

    def handed_over() -> bool:
        return len(second.said("start")) >= SLOTS and len(second.events("start")) == SLOTS

    def over() -> bool:
        return bool((first.exited_at and handed_over()) or second.exited_at)

    if not wait_for(over, 0 if kill else GRACE_MS / 1e3 + 1.5):
        only_waiting()
        wait_for(over, signalled + cap - time.time(), pause=0.2)
    second.check()

    cancels = [event.at - signalled for event in first.events("cancelled").values()]
    mark = EARLY if cancels and min(cancels) * 1e3 < GRACE_MS * 0.9 else ""
    before, after = first.events("start"), second.events("start")
    last = max(event.at for event in after.values()) if len(after) == SLOTS else None
    rows = {"restart": since(signalled, last, cap, mark), "restarted": Cell(len(after))}
    if after:
        rows["attempt"] = Cell(float(any(after[n].attempt > before[n].attempt for n in after)))
    if not kill:
        rows["exit"] = since(signalled, first.exited_at, cap, mark)
    return rows


def since(signalled: float, moment: float | None, cap: int, mark: str = "") -> Cell:
    return Cell((moment - signalled) * 1e3, mark) if moment else Cell(cap * 1e3, OVER)
