"""The `PLAIT_*` environment variables, read and validated once."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path
from typing import NamedTuple

import platformdirs

from plait.runtime import host

MOST_THREADS = 1024
MOST_STREAMS = 32


class Settings(NamedTuple):
    num_threads: int
    gpu_streams: int
    memory_colors: int  # a plan uses no more than there are streams, or threads on the CPU
    pool_bytes: int
    cache_dir: Path
    debug: int
    disable: bool
    force: bool


@functools.cache
def settings() -> Settings:
    """An empty variable counts as unset."""
    return Settings(
        num_threads=_integer("PLAIT_NUM_THREADS", 0, 1, MOST_THREADS) or _default_threads(),
        gpu_streams=_integer("PLAIT_GPU_STREAMS", 2, 1, MOST_STREAMS),
        memory_colors=_integer("PLAIT_MEMORY_COLORS", 1, 1, MOST_THREADS),
        pool_bytes=_integer("PLAIT_POOL_BYTES", 2**30, 0, 2**62),
        cache_dir=Path(os.environ.get("PLAIT_CACHE_DIR") or platformdirs.user_cache_dir("plait")).absolute(),
        debug=_integer("PLAIT_DEBUG", 0, 0, 9),
        disable=bool(_integer("PLAIT_DISABLE", 0, 0, 1)),
        force=bool(_integer("PLAIT_FORCE", 0, 0, 1)),
    )


def _integer(name: str, default: int, least: int, most: int) -> int:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not text.isdecimal() or len(text) > 64 or not least <= int(text) <= most:
        allowed = "0 or 1" if most == 1 else f"a whole number from {least} to {most}"
        raise ValueError(f"{name} must be {allowed}, not {text!r}")
    return int(text)


def _default_threads() -> int:
    limits = [MOST_THREADS, host.usable_cores()]
    with contextlib.suppress(ValueError):  # The variable is OpenMP's, so a bad value is not ours to refuse.
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0]))
    return min(limit for limit in limits if limit > 0)
