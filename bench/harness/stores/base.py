"""What every backend offers, and how a server is run."""

import contextlib
import pwd
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from ..process import Contestant, wait_for

LOG = "server.log"


class Store(contextlib.ExitStack, ABC):
    """A backend, which may be used within a `with` block."""

    @abstractmethod
    def fresh(self, who: Contestant) -> contextlib.AbstractContextManager[str]:
        """Yields the URL of a store that holds only `who`'s schema, and then throws it away."""

    @abstractmethod
    def size(self, url: str) -> int:
        """In bytes."""

    def settle(self, url: str) -> None:
        """Does what the server would soon do by itself after a fill."""

    def age(self, url: str) -> None:
        """Does what the server would have done by itself, had its jobs been there for hours."""


class RunAs(TypedDict, total=False):
    user: int
    group: int
    extra_groups: list[int]


def run_as(name: str) -> RunAs:
    user = pwd.getpwnam(name)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def server(
    command: Sequence[str | Path],
    folder: Path,
    stop_signal: int,
    is_up: Callable[[], bool],
    owner: RunAs,
) -> Iterator[None]:
    with (folder / LOG).open("w") as output:
        process = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, start_new_session=True, **owner
        )
        try:
            if not wait_for(lambda: process.poll() is not None or is_up(), 30) or process.poll():
                raise RuntimeError(f"{command[0]} did not start:\n{(folder / LOG).read_text()}")
            yield
        finally:
            process.send_signal(stop_signal)
            process.wait()
