"""Prints one backend's runs as a Markdown table."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto

from ..command import figure, markdown
from ..process import Contestant
from .results import CAPPED, DRILLS, EARLY, LEFT, OVER, Cell, Run

MARKS = {
    CAPPED: "hit the time cap: the rate is what was done in that time",
    LEFT: "the number of jobs run differs from the number the store recorded as finished",
    EARLY: "jobs were told to stop at once, not after the grace; left out of the ratio",
}


class Better(Enum):
    HIGH = auto()
    LOW = auto()


def rows() -> Iterator[tuple[str, str, Better | None]]:
    yield "fill", "bulk enqueue, jobs/s", Better.HIGH
    yield "enqueue", "single enqueue x32, jobs/s", Better.HIGH
    for slots in (50, 1000):
        yield f"burn{slots}", f"burn-down x{slots}, jobs/s", Better.HIGH
        yield f"burn{slots}.cpu", f"burn-down x{slots}, worker CPU µs/job", Better.LOW
        yield f"burn{slots}.rss", f"burn-down x{slots}, peak RSS MiB", Better.LOW
    for key, where in (("latency", "same process"), ("latency-remote", "other process")):
        for p in (50, 99):
            yield f"{key}.p{p}", f"pickup, {where}, p{p} ms", Better.LOW
    for key in DRILLS:
        if key != "kill":
            yield f"{key}.exit", f"{key}: exit, ms", Better.LOW
        if key != "idle":
            yield f"{key}.restart", f"{key}: all restarted, ms", Better.LOW
            yield f"{key}.attempt", f"{key}: attempt used up", None


def show(row: str, cell: Cell) -> str:
    if row.endswith(".attempt"):
        return "yes" if cell.value else "no"
    return f"> {figure(cell.value)}" if cell.mark == OVER else figure(cell.value) + cell.mark


def ratio(cell: Cell | None, peers: Sequence[Cell], better: Better | None) -> str:
    """Above 1 when the added contestant beats the best peer, whichever way the row points."""
    peers = [peer for peer in peers if peer.mark != EARLY]
    if not (cell and peers and better) or cell.mark in (EARLY, OVER) or not cell.value:
        return ""
    best = max(peers) if better is Better.HIGH else min(peers)
    value = cell.value / best.value if better is Better.HIGH else best.value / cell.value
    return f"{'> ' if best.mark == OVER else ''}{value:.2f}x"


def summary(row: str, runs: Sequence[Run]) -> tuple[Cell | None, str]:
    """The median of one contestant's runs, if there is any, and the text that stands for them."""
    runs = [run for run in runs if run["scenario"] == row.split(".")[0]]
    cells = sorted(Cell(*run["rows"][row]) for run in runs if row in run["rows"])
    failed = any("error" in run for run in runs)
    if cells:
        median = cells[(len(cells) - 1) // 2]
        return median, show(row, median) + (" (some failed)" if failed else "")
    unsupported = any("unsupported" in run for run in runs)
    return None, "failed" if failed else "n/a" if unsupported else "?" if runs else ""


def table(backend: str, contestants: Sequence[Contestant], runs: Sequence[Run]) -> str:
    own = {who.name: [run for run in runs if run["contestant"] == who.name] for who in contestants}
    names = [name for name in own if own[name]]
    added = [who.name for who in contestants if who.added and who.name in names]
    lines, marks = [], set[str]()
    for row, title, better in rows():
        summaries = {name: summary(row, own[name]) for name in names}
        cells = {name: cell for name, (cell, _) in summaries.items() if cell}
        texts = [text for _, text in summaries.values()]
        marks.update(cell.mark for cell in cells.values())
        if any(texts):
            peers = [cell for name, cell in cells.items() if name not in added]
            lines.append([title, *texts, *(ratio(cells.get(n), peers, better) for n in added)])
    notes = [f"- `{mark}` {meaning}" for mark, meaning in MARKS.items() if mark in marks]
    failures = {
        f"- {run['contestant']}, {run['scenario']}: {' '.join(run['error'].split())}"
        for run in runs
        if "error" in run
    }
    head = [backend, *names, *(f"{name} vs best" for name in added)]
    return "\n".join([markdown(head, lines), "", *notes, *sorted(failures)]).strip()
