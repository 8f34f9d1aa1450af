"""SQLite: a file for each store."""

import contextlib
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..process import Contestant, call
from .base import Store


class Sqlite(Store):
    @contextlib.contextmanager
    def fresh(self, who: Contestant) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="compare-sqlite-") as folder:
            url = f"sqlite://{folder}/jobs.db"
            call(who, "setup", url)
            yield url

    def size(self, url: str) -> int:
        """With the write-ahead log."""
        files = (Path(url.removeprefix("sqlite://") + end) for end in ("", "-wal"))
        return sum(file.stat().st_size for file in files if file.exists())

    def analyze(self, url: str) -> None:
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite://"))) as connection:
            connection.execute("ANALYZE")
