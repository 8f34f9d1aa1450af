"""Fills one backend's stores and burns them down, for the scenarios."""

import contextlib
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from urllib.parse import urlsplit

from ..process import Contestant, Failed, Process, call, unfinished, wait_for
from ..stores import Store


@dataclass(frozen=True)
class Sizes:
    jobs: int
    concurrency: int
    repeats: int
    cap: int
    idle_seconds: int
    steady_seconds: int
    steady_rate: int

    @property
    def many(self) -> int:
        return self.jobs * 10


def progress(worker: Process) -> list[tuple[int, float]]:
    """How many jobs it had started, and by when. The first entry is its own start."""
    return [(int(count), int(us) / 1e6) for count, us in worker.said("progress")]


@dataclass(frozen=True)
class Burn:
    """Workers that have run a number of jobs between them, and exited."""

    workers: Sequence[Process]
    peak_mib: float

    @property
    def shares(self) -> list[float]:
        return [worker.done()[0] for worker in self.workers]

    @property
    def rate(self) -> float:
        times = [at for worker in self.workers for _, at in progress(worker)]
        return sum(self.shares) / (max(times) - min(times))

    def rate_between(self, first: int, last: int) -> float:
        """Of a lone worker, from when it had started `first` jobs until it had started `last`."""
        (worker,) = self.workers

        def reached(count: int) -> float:
            spans = pairwise(progress(worker))
            (low, began), (high, ended) = next(span for span in spans if span[1][0] >= count)
            return began + (ended - began) * (count - low) / (high - low)

        return (last - first) / (reached(last) - reached(first))


def median(burns: Sequence[Burn]) -> Burn:
    return sorted(burns, key=lambda burn: burn.rate)[(len(burns) - 1) // 2]


@dataclass
class Rig:
    who: Contestant
    store: Store
    sizes: Sizes

    def fresh(self) -> contextlib.AbstractContextManager[str]:
        return self.store.fresh(self.who)

    def load(self, url: str, **options: int | str) -> float:
        """Returns the seconds that it took."""
        return call(self.who, "load", url, *words(**options), seconds=self.sizes.cap).done()[1]

    @contextlib.contextmanager
    def filled(self, jobs: int, **options: int) -> Iterator[str]:
        with self.fresh() as url:
            self.load(url, jobs=jobs, **options)
            self.store.settle(url)
            yield url

    @contextlib.contextmanager
    def serving(self, url: str, processes: int = 1, **options: int) -> Iterator[list[Process]]:
        """Starts workers together. Afterwards it stops them, and they must stop cleanly."""
        arguments = words(**{"concurrency": self.sizes.concurrency, **options})
        with contextlib.ExitStack() as stack:
            workers = [
                stack.enter_context(Process(self.who, "serve", url, *arguments))
                for _ in range(processes)
            ]
            for worker in workers:
                worker.expect_line("ready")
            for worker in workers:
                worker.signal(signal.SIGUSR1)
            yield workers
            for worker in workers:
                worker.signal(signal.SIGTERM)
            for worker in workers:
                worker.finish(30)

    def await_starts(self, workers: Sequence[Process], jobs: int) -> None:
        def started() -> float:
            for worker in workers:
                worker.check()
            return sum(worker.last("progress") for worker in workers)

        if not wait_for(lambda: started() >= jobs, self.sizes.cap, pause=0.05):
            raise Failed(f"only {started():,.0f} of {jobs:,} jobs started in {self.sizes.cap} s")

    def burn(self, url: str, jobs: int, left: int = 0, processes: int = 1, **options: int) -> Burn:
        """Runs the `jobs` that are ready, once each. The store must then have `left` unfinished."""
        with self.serving(url, processes, **options) as workers:
            self.await_starts(workers, jobs)
            burn = Burn(workers, max(worker.memory_mib("VmHWM") for worker in workers))
        if sum(burn.shares) != jobs:
            raise Failed(f"{jobs:,} jobs were run {sum(burn.shares):,.0f} times")
        if (found := unfinished(self.who, url)) != left:
            raise Failed(f"the store has {found:,} unfinished jobs, and should have {left:,}")
        return burn

    def repeat(self, run: Callable[[], Burn]) -> list[Burn]:
        return [run() for _ in range(self.sizes.repeats)]

    def baseline(self, jobs: int | None = None, **options: int) -> Burn:
        """A burn-down of an otherwise empty store."""
        with self.filled(jobs or self.sizes.jobs) as url:
            return self.burn(url, jobs or self.sizes.jobs, 0, 1, **options)

    def in_turns(
        self, run: Callable[[], Burn], jobs: int | None = None, **options: int
    ) -> tuple[list[Burn], Burn]:
        """The runs and their median baseline. They take turns, since a machine's speed drifts."""
        pairs = [(self.baseline(jobs, **options), run()) for _ in range(self.sizes.repeats)]
        return [burn for _, burn in pairs], median([baseline for baseline, _ in pairs])

    @contextlib.contextmanager
    def relay(self, url: str, delay_us: int) -> Iterator[tuple[str, Process]]:
        """Yields a URL that reaches the same server through a relay."""
        port = str(urlsplit(url).port)
        with Process(self.who, "relay", port, delay_us) as relay:
            relay.expect_line("listening")
            yield url.replace(f":{port}", f":{relay.said('listening')[0][0]}"), relay


def words(**options: int | str) -> list[str]:
    return [f"{name}={value}" for name, value in options.items()]
