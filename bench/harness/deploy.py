"""Measures what deploys cost, beside the release of format 1. bench/README.md has the method."""

import argparse
import contextlib
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from .command import BENCH, add_subset, build, markdown, program
from .process import Contestant, Failed, Process, call, unfinished, wait_for
from .stores import BACKENDS, STORES

OLD = str(BENCH.parent / "target/format-1/debug/deployed")
DEPLOYS = 10
SLOTS = 16
STEP_JOBS = 400
CHANGED_JOBS = 1000
HEAD = [
    "Backend",
    "Release",
    "Repeated steps that ignore cancellation",
    "that honour it",
    "Changed jobs failed",
    "New worker's rate",
]


def start(stack: contextlib.ExitStack, who: Contestant, *arguments: str | int) -> Process:
    worker = stack.enter_context(Process(who, "work", *arguments))
    worker.expect_line("ready")
    return worker


def await_end(who: Contestant, url: str) -> None:
    if not wait_for(lambda: unfinished(who, url) == 0, 120, pause=1):
        raise Failed("the jobs did not end")


def repeated_steps(who: Contestant, url: str) -> list[int]:
    """Of the even jobs, and of the odd. Each new worker starts before the old one is signalled."""
    call(who, "fill", url, "steps", STEP_JOBS)
    pauses = random.Random(1)
    with contextlib.ExitStack() as stack:
        workers = [start(stack, who, url, "new", SLOTS)]
        for _ in range(DEPLOYS):
            time.sleep(pauses.uniform(1, 3))
            workers.append(start(stack, who, url, "new", SLOTS))
            workers[-2].signal(signal.SIGTERM)
            workers[-2].finish(30)
        if unfinished(who, url) <= SLOTS:
            raise Failed("the jobs ran out before the last deploy")
        workers.append(start(stack, who, url, "new", STEP_JOBS))
        await_end(who, url)
    begun = [tuple(step) for worker in workers for step in worker.said("step")]
    if len(set(begun)) != STEP_JOBS * 10:
        raise Failed(f"only {len(set(begun))} steps ran")
    halves = [[step for step in begun if int(step[0]) % 2 == odd] for odd in (0, 1)]
    return [len(half) - len(set(half)) for half in halves]


def changed_jobs(who: Contestant, url: str, *versions: str) -> tuple[int, float]:
    """How many failed, and how many a second the new worker ran until its last."""
    with contextlib.ExitStack() as stack:
        *_, new = (start(stack, who, url, version, SLOTS) for version in versions)
        time.sleep(1)
        began = time.time()
        call(who, "fill", url, "changed", CHANGED_JOBS)
        await_end(who, url)
    times = [int(us) / 1e6 for (us,) in new.said("ran")]
    rate = len(times) / (max(times) - began) if times else 0
    return int(call(who, "unfinished", url).last("failed")), rate


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    meaning = "use this build of `deployed`, instead of building it in release"
    parser.add_argument("--deployed", metavar="PROGRAM", type=program, help=meaning)
    add_subset(parser, "--backends", BACKENDS)
    options = parser.parse_args()
    subprocess.check_call([BENCH.parent / "scripts/build-format-1", BENCH / "src/deployed.rs"])
    new = Contestant("this", (options.deployed or build("winddown-bench", "deployed"),), added=True)
    old = Contestant("format 1", (OLD,), added=True)

    rows, holds = [], True
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(max_workers=6) as pool:
        stores = {backend: stack.enter_context(STORES[backend]()) for backend in options.backends}
        runs = [(backend, who) for backend in stores for who in (old, new)]

        def fresh(backend: str, who: Contestant) -> str:
            return stack.enter_context(stores[backend].fresh(who))

        # These only sleep, so they go side by side.
        futures = [pool.submit(repeated_steps, who, fresh(backend, who)) for backend, who in runs]
        repeats = [future.result() for future in futures]
        for (backend, who), repeated in zip(runs, repeats, strict=True):
            _, alone = changed_jobs(who, fresh(backend, who), "new")
            failed, rate = changed_jobs(who, fresh(backend, who), "old", "new")
            counts = [*repeated, failed]
            rows.append([backend, who.name, *map(str, counts), f"{rate / alone:.0%}"])
            holds &= who is old or (not any(counts) and rate >= alone * 0.9)
    print(markdown(HEAD, rows))
    return holds
