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

from ..process import Contestant, call
from .base import Store, free_port, server

SETTINGS = {
    "bind": "127.0.0.1",
    "save": "",
    "appendonly": "yes",
    "appendfsync": "everysec",
    "auto-aof-rewrite-percentage": "0",
}


class Redis(Store):
    @contextlib.contextmanager
    def fresh(self, who: Contestant) -> Iterator[str]:
        port = free_port()

        def is_up() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        command = ["redis-server", "--port", str(port)]
        for name, value in SETTINGS.items():
            command += [f"--{name}", value]
        with (
            tempfile.TemporaryDirectory(prefix="compare-redis-") as folder,
            server(command, Path(folder), signal.SIGKILL, is_up, {}),
        ):
            url = f"redis://127.0.0.1:{port}"
            call(who, "setup", url)
            yield url

    def size(self, url: str) -> int:
        """In memory: the append-only file is never rewritten here, so it only grows."""
        info = subprocess.check_output(["redis-cli", "-u", url, "INFO", "memory"], text=True)
        return int(info.split("used_memory:")[1].split()[0])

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
