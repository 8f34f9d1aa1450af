"""Redis: a server for each store."""

import contextlib
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from ..process import Contestant, Failed, call, wait_for
from .base import Store, free_port, server

SETTINGS = {
    "bind": "127.0.0.1",
    "save": "",
    "appendonly": "yes",
    "appendfsync": "everysec",
    "auto-aof-rewrite-percentage": "0",
}

# A hash table that has doubled moves one bucket at each look-up.
FINISH_REHASHING = """
local absent = {}
for n = 1, 1000 do absent[n] = 'absent' end
for _, key in ipairs(redis.call('KEYS', '*')) do
  local commands = ({ hash = { 'HLEN', 'HMGET' }, zset = { 'ZCARD', 'ZMSCORE' } })[
    redis.call('TYPE', key).ok]
  for _ = 1, commands and redis.call(commands[1], key) / 1000 or 0 do
    redis.call(commands[2], key, unpack(absent))
  end
end
"""


@contextlib.contextmanager
def started(*arguments: str) -> Iterator[str]:
    """Yields the URL of a new server."""
    port = free_port()

    def is_up() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = ["redis-server", "--port", str(port), *arguments]
    for name, value in SETTINGS.items():
        command += [f"--{name}", value]
    with (
        tempfile.TemporaryDirectory(prefix="compare-redis-") as folder,
        server(command, Path(folder), signal.SIGKILL, is_up, {}),
    ):
        yield f"redis://127.0.0.1:{port}"


def ask(url: str, *command: str) -> str:
    return subprocess.check_output(["redis-cli", "-u", url, *command], text=True)


class Redis(Store):
    @contextlib.contextmanager
    def fresh(self, who: Contestant) -> Iterator[str]:
        with started() as url:
            call(who, "setup", url)
            yield url

    @contextlib.contextmanager
    def replica(self, url: str) -> Iterator[None]:
        """Gives the server a replica that is in step."""
        ask(url, "CONFIG", "SET", "repl-diskless-sync-delay", "0")
        with started("--replicaof", "127.0.0.1", str(urlsplit(url).port)):
            if not wait_for(lambda: ask(url, "WAIT", "1", "100").strip() == "1", 30):
                raise Failed("the replica did not catch up")
            yield

    def settle(self, url: str) -> None:
        ask(url, "EVAL", FINISH_REHASHING, "0")

    def size(self, url: str) -> int:
        """In memory: the append-only file is never rewritten here, so it only grows."""
        return int(ask(url, "INFO", "memory").split("used_memory:")[1].split()[0])

    def round_trip_ms(self, url: str, samples: int) -> float:
        times = []
        with (
            socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=10) as connection,
            connection.makefile("rb") as replies,
        ):
            for _ in range(samples):
                began = time.perf_counter()
                connection.sendall(b"PING\r\n")
                replies.readline()
                times.append(time.perf_counter() - began)
        return statistics.median(times) * 1e3
