"""What the commands share."""

import argparse
import json
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from .process import Contestant

BENCH = Path(__file__).resolve().parent.parent


def run(main: Callable[[], bool]) -> NoReturn:
    """Exits with 0 if `main` returns true."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the clean-ups run
    try:
        sys.exit(0 if main() else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def log(*words: str) -> None:
    print(*words, file=sys.stderr, flush=True)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(head) - 1)
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, rule, *rows])


def add_subset(
    parser: argparse.ArgumentParser,
    flag: str,
    allowed: Sequence[str],
    groups: Mapping[str, Sequence[str]] | None = None,
    default: str | None = None,
) -> None:
    """Adds an option that takes names with commas between them. A group stands for several."""
    known = {**{name: [name] for name in allowed}, **(groups or {})}
    choices = ", ".join(known)

    def parse(text: str) -> list[str]:
        if set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"choose from {choices}")
        return list(dict.fromkeys(name for word in text.split(",") for name in known[word]))

    meaning = f"any of {choices}; default: {default or 'all'}"
    parser.add_argument(flag, type=parse, default=default or allowed, help=meaning)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def program(text: str) -> str:
    if not shutil.which(text):
        raise argparse.ArgumentTypeError(f"{text} is not a program that can be run")
    return text


def add_winddown(parser: argparse.ArgumentParser) -> None:
    meaning = "use this build of `contestant`, instead of building it in release"
    parser.add_argument("--winddown", metavar="PROGRAM", type=program, help=meaning)


def winddown(ready_made: str | None) -> Contestant:
    contestant = ready_made or build("winddown-bench", "contestant")
    return Contestant("winddown", (contestant,), added=True)


def build(package: str, binary: str) -> str:
    cargo = ["cargo", "build", "--release", "--locked", "-p", package]
    cargo += ["--bin", binary, "--message-format=json-render-diagnostics"]
    output = subprocess.check_output(cargo, cwd=BENCH, text=True)
    built = (json.loads(line).get("executable") for line in output.splitlines())
    return str(next(filter(None, built)))
