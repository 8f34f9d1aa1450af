"""The scenarios' names and sizes, and what a run yields."""

from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

SPEED = ("fill", "enqueue", "burn50", "burn1000", "latency", "latency-remote")
DRILLS = ("idle", "cooperative", "deaf", "block", "starve", "kill")

CAPPED, OVER, EARLY, LEFT = "*", ">", "†", "!"


@dataclass(frozen=True)
class Sizes:
    repeats: int
    jobs: int
    cap: int
    samples: int
    drill_cap: int


class Cell(NamedTuple):
    value: float
    mark: str = ""


Rows = dict[str, Cell]


class Run(TypedDict):
    """As in a `--json` file."""

    backend: str
    scenario: str
    contestant: str
    rows: Rows
    unsupported: NotRequired[bool]
    error: NotRequired[str]
