"""Times the migration of a large store of format 1. bench/README.md has the method."""

import argparse
import itertools
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

from .command import BENCH, add_subset, build, figure, log, markdown, positive, program
from .process import Contestant
from .stores import BACKENDS, STORES

OLD = str(BENCH.parent / "target/format-1/debug/winddown")
LIMIT_SECONDS_PER_MILLION = 60
HEAD = ["Backend", "Jobs", "Seconds", "Longest silence, s", "MiB before", "MiB after"]


def command(which: str, url: str, *words: str) -> str:
    return subprocess.check_output([which, "--url", url, *words], text=True).strip()


def fill(url: str, jobs: int) -> None:
    """Six tenths are ready; a tenth each are scheduled, keyed, dependants and cancelled."""
    parent, cancelled = (command(OLD, url, "enqueue", "k") for _ in range(2))
    command(OLD, url, "cancel", cancelled)
    others = [["--delay", "1day"], ["--key", "line"], ["--after", parent], ["--after", cancelled]]
    with tempfile.TemporaryDirectory() as folder:
        tenth, text = Path(folder) / "jobs", random.Random(1)
        with tenth.open("w") as file:
            file.writelines(f'"{text.randbytes(249).hex()}"\n' for _ in range(jobs // 10))
        for flags in [*[["--max-attempts", "5"]] * 6, *others]:
            command(OLD, url, "enqueue", "k", "--from", str(tenth), *flags)


def migrate(new: str, url: str) -> tuple[float, float]:
    """Returns the seconds that it took, and the most that passed between two lines of its log."""
    times = [time.monotonic()]
    words = [new, "--url", url, "migrate"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or []:
            times.append(time.monotonic())
            log(line.rstrip())
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "winddown migrate")
    times.append(time.monotonic())
    return times[-1] - times[0], max(b - a for a, b in itertools.pairwise(times))


def counts(which: str, url: str) -> object:
    return json.loads(command(which, url, "stats", "--json"))["queues"]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    meaning = "use this build of the `winddown` command, instead of building it in release"
    parser.add_argument("--command", metavar="PROGRAM", type=program, help=meaning)
    parser.add_argument("--jobs", type=positive, default=1_000_000, help="default: 1000000")
    add_subset(parser, "--backends", BACKENDS)
    options = parser.parse_args()
    subprocess.check_call([BENCH.parent / "scripts/build-format-1"])
    new = options.command or build("winddown-cli", "winddown")
    # The old command makes the store at its first enqueue, so there is nothing to set up.
    nobody = Contestant("winddown", ("true",), added=True)

    rows, holds = [], True
    for backend in options.backends:
        with STORES[backend]() as store, store.fresh(nobody) as url:
            fill(url, options.jobs)
            store.age(url)
            before, size = counts(OLD, url), store.size(url)
            seconds, silence = migrate(new, url)
            figures = [options.jobs, seconds, silence, size / 2**20, store.size(url) / 2**20]
            rows.append([backend, *map(figure, figures)])
            if counts(new, url) != before:
                log(f"{backend}: the counts have changed from {before} to {counts(new, url)}")
                holds = False
            holds &= seconds <= LIMIT_SECONDS_PER_MILLION * max(options.jobs / 1e6, 1)
    print(markdown(HEAD, rows))
    return holds
