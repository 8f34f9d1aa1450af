"""PostgreSQL: one server, with a database for each store."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from ..process import Contestant, Failed, call, wait_for
from .base import LOG, RunAs, Store, free_port, run_as, server

SETTINGS = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "max_connections=1000",
    "shared_buffers=512MB",
    "max_wal_size=4GB",
]
INITDB = ["-D", "data", "-U", "bench", "-A", "trust", "-N", "-E", "UTF8", "--locale=C"]

# What autovacuum would soon do: gather statistics on the tables that have just been filled.
ANALYZE_FILLED = """DO $$ DECLARE t regclass; BEGIN
    FOR t IN SELECT relid FROM pg_stat_user_tables WHERE pg_relation_size(relid) > 65536
    LOOP EXECUTE 'ANALYZE ' || t; END LOOP; END $$"""
NO_AUTOVACUUM = """DO $$ DECLARE t regclass; BEGIN
    FOR t IN SELECT relid FROM pg_stat_user_tables
    LOOP EXECUTE 'ALTER TABLE ' || t || ' SET (autovacuum_enabled = off)'; END LOOP; END $$"""
SNAPSHOT_IS_HELD = """SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
    AND state = 'idle in transaction' AND backend_xmin IS NOT NULL"""


def programs() -> Path:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debian[-1] if debian else shutil.which("initdb")
    if not initdb:
        sys.exit("PostgreSQL's initdb was not found; install the server's programs")
    return Path(initdb).parent


class Postgres(Store):
    def __enter__(self) -> Self:
        self.bin, self.port, self.names = programs(), free_port(), itertools.count()
        self.templates: dict[tuple[str, ...], str] = {}
        with contextlib.ExitStack() as stack:
            temporary = tempfile.TemporaryDirectory(prefix="compare-postgres-")
            self.folder = Path(stack.enter_context(temporary))
            owner: RunAs = {}
            if os.geteuid() == 0:
                owner = run_as("postgres")
                os.chown(self.folder, owner["user"], owner["group"])
            subprocess.check_output([self.bin / "initdb", *INITDB], cwd=self.folder, **owner)
            command = [str(self.bin / "postgres"), "-D", "data", "-p", str(self.port)]
            for setting in SETTINGS:
                command += ["-c", setting]
            stack.enter_context(server(command, self.folder, signal.SIGQUIT, self.is_up, owner))
            self.enter_context(stack.pop_all())
        return self

    def is_up(self) -> bool:
        return subprocess.call([self.bin / "pg_isready", "-q", "-d", self.url("postgres")]) == 0

    def url(self, name: str) -> str:
        return f"postgres://bench@127.0.0.1:{self.port}/{name}?sslmode=disable"

    def psql(self, url: str) -> list[str]:
        return [str(self.bin / "psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", url]

    def sql(self, url: str, *statements: str) -> str:
        command = self.psql(url) + [word for statement in statements for word in ("-c", statement)]
        return subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C"})

    @contextlib.contextmanager
    def fresh(self, who: Contestant) -> Iterator[str]:
        # Migrations can take seconds, so each contestant runs them once, into a template.
        admin, name = self.url("postgres"), f"run{next(self.names)}"
        if who.command not in self.templates:
            self.sql(admin, f"CREATE DATABASE for_{name}")
            call(who, "setup", self.url(f"for_{name}"))
            self.templates[who.command] = f"for_{name}"
        self.sql(admin, f"CREATE DATABASE {name} TEMPLATE {self.templates[who.command]}")
        try:
            yield self.url(name)
        finally:
            self.sql(admin, f"DROP DATABASE {name} WITH (FORCE)")

    def size(self, url: str) -> int:
        return int(self.sql(url, "SELECT pg_database_size(current_database())"))

    def settle(self, url: str) -> None:
        self.sql(url, ANALYZE_FILLED)

    def age(self, url: str) -> None:
        self.sql(url, "VACUUM ANALYZE", "CHECKPOINT")

    def analyze(self, url: str) -> None:
        self.sql(url, "VACUUM ANALYZE")

    def stop_autovacuum(self, url: str) -> None:
        self.sql(url, NO_AUTOVACUUM)

    def deadlocks(self) -> int:
        """Since the server started. The log has them at once, which the statistics do not."""
        return (self.folder / LOG).read_text().count("ERROR:  deadlock detected")

    def round_trip_ms(self, url: str, samples: int) -> float:
        output = self.sql(url, r"\timing on", *["SELECT 1"] * samples)
        return statistics.median(map(float, re.findall(r"Time: ([\d.]+) ms", output)))

    @contextlib.contextmanager
    def snapshot(self, url: str) -> Iterator[None]:
        """Holds a repeatable-read snapshot, which keeps every row version that dies meanwhile."""
        begin = ["-c", "BEGIN ISOLATION LEVEL REPEATABLE READ", "-c", "SELECT 1", "-f", "-"]
        with subprocess.Popen(
            self.psql(url) + begin, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
        ):
            if not wait_for(lambda: self.sql(url, SNAPSHOT_IS_HELD), 20):
                raise Failed("could not take a snapshot")
            yield
            if not self.sql(url, SNAPSHOT_IS_HELD):
                raise Failed("the snapshot was not held to the end")
