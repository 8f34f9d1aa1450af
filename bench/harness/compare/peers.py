"""The peers, and their builds. These happen in a cache, so the sources stay clean."""

import fcntl
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..command import BENCH
from ..process import Contestant
from ..stores import BACKENDS
from .results import SPEED

SOURCES = BENCH / "peers"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "winddown-peers"


def rust(name: str, *backends: str, folder: str = "rust") -> Contestant:
    return Contestant(name, (str(CACHE / "target/release" / name),), backends, folder=folder)


def with_eager(peer: Contestant, *scenarios: str) -> list[Contestant]:
    """The peer, and the same with one stop setting changed to be quicker; see its source file."""
    env = {"PEER_EAGER": "1"}
    return [peer, replace(peer, name=f"{peer.name}-eager", scenarios=scenarios, env=env)]


PEERS = [
    *with_eager(rust("river", "postgres", "sqlite"), "cooperative", "deaf", "block"),
    *with_eager(rust("apalis", *BACKENDS), "cooperative"),
    Contestant("bullmq", ("node", str(CACHE / "bullmq/main.js")), ("redis",), folder="bullmq"),
    *with_eager(rust("graphile", "postgres"), "cooperative", "deaf", "block"),
    rust("awa", "postgres"),
    rust("sidekiq", "redis", folder="rust-extra"),
    replace(rust("effectum", "sqlite", folder="rust-extra"), scenarios=(*SPEED[:-1], "idle")),
]


def sync(folder: str) -> set[str]:
    """Copies a source folder to the cache, touching only the files that changed."""
    changed = set()
    for source in (SOURCES / folder).rglob("*"):
        copy = CACHE / source.relative_to(SOURCES)
        if source.is_file() and not (copy.exists() and copy.read_bytes() == source.read_bytes()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(source.read_bytes())
            changed.add(source.name)
    return changed


def build(peers: Iterable[Contestant]) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        folders = {peer.folder for peer in peers}
        for folder in sorted(folders - {"bullmq"}):
            sync("rust")  # holds the `contestant` crate, which both packages use
            sync(folder)
            env = {**os.environ, "CARGO_TARGET_DIR": str(CACHE / "target")}
            cargo = ["cargo", "build", "--release", "--locked"]
            subprocess.run(cargo, cwd=CACHE / folder, env=env, stdout=sys.stderr, check=True)
        if "bullmq" in folders:
            installed = CACHE / "bullmq/node_modules/.package-lock.json"
            if "package-lock.json" in sync("bullmq") or not installed.exists():
                npm = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
                subprocess.run(npm, cwd=CACHE / "bullmq", stdout=sys.stderr, check=True)
