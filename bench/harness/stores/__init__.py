"""Throw-away stores, with their servers on loopback."""

from .base import Store
from .postgres import Postgres
from .redis import Redis
from .sqlite import Sqlite

__all__ = ["BACKENDS", "STORES", "Postgres", "Redis", "Sqlite", "Store"]

STORES: dict[str, type[Store]] = {"postgres": Postgres, "redis": Redis, "sqlite": Sqlite}
BACKENDS = tuple(STORES)
