"""Measures winddown beside other job queues. bench/README.md has the protocol and the method."""

import argparse
import json
import shlex
from dataclasses import asdict
from pathlib import Path

from ..command import add_subset, add_winddown, positive, program, winddown
from ..process import Contestant
from ..stores import BACKENDS
from .measure import measure
from .peers import PEERS, build
from .report import table
from .results import DRILLS, SPEED, Run, Sizes

PEER_NAMES = [peer.name for peer in PEERS]
# The default, that under --quick, and the meaning.
SIZES = {
    "repeats": (3, 1, "runs per figure"),
    "jobs": (50_000, 10_000, "jobs per burn-down"),
    "cap": (5, 2, "seconds allowed per burn-down; enqueue runs take half"),
    "samples": (100, 50, "jobs per latency run"),
    "drill_cap": (45, 4, "seconds to wait after a drill's signal"),
}


def added(text: str) -> Contestant:
    name, _, line = text.partition("=")
    command = shlex.split(line)
    if not (name and command):
        raise argparse.ArgumentTypeError("needs a name, '=' and a command")
    if name in [*PEER_NAMES, "winddown"]:
        raise argparse.ArgumentTypeError(f"{name} is taken; choose another name, or see --winddown")
    return Contestant(name, (program(command[0]), *command[1:]), added=True)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    add_winddown(parser)
    option("--add", type=added, action="append", default=[], metavar="NAME=COMMAND")
    add_subset(parser, "--backends", BACKENDS)
    add_subset(parser, "--peers", PEER_NAMES, {"none": []})
    add_subset(parser, "--scenarios", SPEED + DRILLS, {"speed": SPEED, "drills": DRILLS})
    option("--quick", action="store_true", help="use the smaller defaults, given in brackets")
    for name, (full, quick, meaning) in SIZES.items():
        option("--" + name.replace("_", "-"), type=positive, help=f"{meaning}: {full} [{quick}]")
    option("--json", metavar="FILE", type=Path, help="also write every run's figures here")
    option("--show", metavar="FILE", type=Path, nargs="+", help="only print earlier --json files")
    option("--build-only", action="store_true", help="build, and measure nothing")
    option("--no-build", action="store_true", help="use the peers as they were last built")
    return parser.parse_args()


def show(peers: list[Contestant], backends: list[str], files: list[Path]) -> list[Run]:
    runs: list[Run] = [run for file in files for run in json.loads(file.read_text())["runs"]]
    names = {run["contestant"] for run in runs} - set(PEER_NAMES)
    contestants = peers + [Contestant(name, (), added=True) for name in sorted(names)]
    for backend in backends:
        if own := [run for run in runs if run["backend"] == backend]:
            print(table(backend, contestants, own), end="\n\n")
    return runs


def main() -> bool:
    options = parse()
    defaults = {name: quick if options.quick else full for name, (full, quick, _) in SIZES.items()}
    sizes = Sizes(**{name: getattr(options, name) or value for name, value in defaults.items()})
    peers = [peer for peer in PEERS if peer.name in options.peers]
    peers = [peer for peer in peers if any(map(peer.has_backend, options.backends))]
    if options.show:
        return not any("error" in run for run in show(peers, options.backends, options.show))

    contestants = [*peers, winddown(options.winddown), *options.add]
    if peers and not options.no_build:
        build(peers)
    runs: list[Run] = []
    for backend in [] if options.build_only else options.backends:
        entered = [who for who in contestants if who.has_backend(backend)]
        own = measure(backend, entered, options.scenarios, sizes)
        print(table(backend, entered, own), end="\n\n", flush=True)
        runs += own
        if options.json:
            options.json.write_text(json.dumps({"settings": asdict(sizes), "runs": runs}) + "\n")
    return not any("error" in run for run in runs)
