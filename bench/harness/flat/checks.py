"""A measured figure against its limit: one row of the table."""

from dataclasses import dataclass

from ..command import figure

HEAD = ["measured", "baseline", "limit", "holds"]


@dataclass(frozen=True)
class Check:
    title: str
    measured: str
    baseline: str
    limit: str
    holds: bool

    def row(self) -> list[str]:
        return [self.title, self.measured, self.baseline, self.limit, "yes" if self.holds else "NO"]


def at_least(title: str, value: float, baseline: float, percent: int) -> Check:
    holds = value * 100 >= baseline * percent
    return Check(title, share(value, baseline), figure(baseline), f"≥ {percent}%", holds)


def at_most(title: str, value: float, baseline: float, percent: int) -> Check:
    holds = value * 100 <= baseline * percent
    return Check(title, share(value, baseline), figure(baseline), f"≤ {percent}%", holds)


def under(title: str, value: float, limit: float) -> Check:
    return Check(title, figure(value), "", f"< {limit:g}", value < limit)


def share(value: float, baseline: float) -> str:
    return f"{figure(value)} ({value / baseline:.0%})" if baseline else figure(value)
