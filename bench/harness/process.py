"""Contestants, and their processes."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

UNSUPPORTED = 3  # a contestant's exit status for a backend or mode it does not have
SLOTS = 50  # a `work` process's concurrency, and the number of jobs in a drill
GRACE_MS = 1000


@dataclass(frozen=True)
class Contestant:
    name: str
    command: tuple[str, ...]
    backends: tuple[str, ...] | None = None  # None is all
    scenarios: tuple[str, ...] | None = None
    folder: str = ""  # of a peer's sources
    env: Mapping[str, str] = field(default_factory=dict)
    added: bool = False  # not a peer

    def has_backend(self, backend: str) -> bool:
        return self.backends is None or backend in self.backends

    def has_scenario(self, scenario: str) -> bool:
        return self.scenarios is None or scenario in self.scenarios


class Event(NamedTuple):
    attempt: int
    at: float


class Failed(Exception):
    pass


class Unsupported(Exception):
    pass


def wait_for(condition: Callable[[], object], seconds: float, pause: float = 0.01) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


class Process:
    """A contestant's process, killed on leaving a `with` block if it is still running."""

    live: ClassVar[set["Process"]] = set()
    closing: ClassVar[bool] = False

    def __init__(self, who: Contestant, *arguments: str | float) -> None:
        if Process.closing:
            raise Failed("interrupted")
        self.label = arguments[0]
        self.lines: list[list[str]] = []
        self.exited_at: float | None = None
        self.peak_mib = 0.0  # set by `finish`
        self.cpu_seconds = 0.0  # set at its exit
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed by __exit__)
        self.child = subprocess.Popen(
            [*who.command, *map(str, arguments)],
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            env={**os.environ, **who.env},
            start_new_session=True,
        )
        Process.live.add(self)
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.waiter = threading.Thread(target=self._wait, daemon=True)
        self.reader.start()
        self.waiter.start()

    def _read(self) -> None:
        for line in self.child.stdout or ():
            self.lines.append(line.split())

    def _wait(self) -> None:
        _, status, usage = os.wait4(self.child.pid, 0)
        now = time.time()
        self.cpu_seconds = usage.ru_utime + usage.ru_stime
        self.child.returncode = os.waitstatus_to_exitcode(status)
        self.exited_at = now
        Process.live.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.signal(signal.SIGKILL)
        self.waiter.join()
        self.errors.close()

    @classmethod
    def kill_all(cls) -> None:
        """Makes the threads that wait on a process fail, and start no other."""
        cls.closing = True
        for process in list(cls.live):
            process.signal(signal.SIGKILL)

    def signal(self, number: int) -> float:
        now = time.time()
        if self.exited_at is None:
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if number == signal.SIGKILL else os.kill)(self.child.pid, number)
        return now

    def said(self, word: str) -> list[list[str]]:
        return [line[1:] for line in self.lines if line[:1] == [word]]

    def last(self, word: str) -> float:
        """The first number on the latest such line, or 0."""
        return next((float(line[1]) for line in reversed(self.lines) if line[:1] == [word]), 0)

    def events(self, word: str) -> dict[str, Event]:
        """Maps each job's number to its first such event."""
        lines = reversed(self.said(word))
        return {n: Event(int(attempt), int(us) / 1e6) for n, attempt, us in lines}

    def done(self) -> tuple[float, float]:
        count, seconds = map(float, self.said("done")[0])
        return count, seconds

    def memory_mib(self, name: str) -> float:
        """VmRSS or VmHWM. Not ru_maxrss: that counts this driver's memory, from before the exec."""
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.split(f"{name}:")[1].split()[0]) / 1024

    def cpu_seconds_so_far(self) -> float:
        fields = Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def check(self) -> None:
        if self.exited_at and self.child.returncode == UNSUPPORTED:
            raise Unsupported
        if self.exited_at and self.child.returncode != 0:
            self.errors.seek(0)
            reason = self.errors.read()[-400:].strip()
            raise Failed(f"{self.label} exited with {self.child.returncode}: {reason}")

    def expect(self, what: str, condition: Callable[[], object], seconds: float = 20) -> None:
        wait_for(lambda: self.exited_at or condition(), seconds)
        self.check()
        if not condition():
            raise Failed(f"{self.label}: gave up waiting for {what}")

    def expect_line(self, word: str) -> None:
        self.expect(word, lambda: self.said(word))

    def finish(self, seconds: float) -> Self:
        deadline = time.monotonic() + seconds
        while self.exited_at is None:
            if time.monotonic() > deadline:
                raise Failed(f"{self.label} was still running after {seconds:.0f} s")
            with contextlib.suppress(OSError, IndexError):  # it has just exited
                self.peak_mib = self.memory_mib("VmHWM")
            self.waiter.join(0.05)
        self.reader.join(5)
        self.check()
        return self


def call(who: Contestant, *arguments: str | float, seconds: float = 120) -> Process:
    with Process(who, *arguments) as process:
        return process.finish(seconds)


def unfinished(who: Contestant, url: str) -> int:
    return int(call(who, "unfinished", url).said("unfinished")[0][0])
