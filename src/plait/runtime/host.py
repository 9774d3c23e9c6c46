"""All that plait assumes about the operating system. It holds for Linux and macOS."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging  # noqa: F401  # so that a fork takes its lock after ours: an import that we wait for may need it
import math
import mmap
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

HUGE_PAGE_ADVICE: int | None = getattr(mmap, "MADV_HUGEPAGE", None)  # for `madvise`
YIELD_FUNCTION = "sched_yield"
# With this argument, the function fills two words with seconds and nanoseconds.
CLOCK_FUNCTION, CLOCK = "clock_gettime", time.CLOCK_MONOTONIC_RAW

# Held around a late import. A child that is forked during another thread's would get half a module, locked for good.
IMPORTING = threading.RLock()

_ENTRANCE = threading.RLock()  # to `putting_off_forks`
_putting_off: set[Any] = set()  # a lock of each thread in there

_needed_to_fork: list[Any] = [IMPORTING, _ENTRANCE]
_taken_to_fork: list[Any] = []
_LAST_CACHE = Path("/sys/devices/system/cpu/cpu0/cache/index3")
_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, then v1


def usable_cores() -> int:
    """Within this process's affinity and its container's quota."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # No such file, or a quota of "max".
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            limits.append(math.ceil(quota / period))
    return min(limit for limit in limits if limit > 0)


@functools.cache
def cache_bytes() -> int:
    """The size of all the third-level caches together, or 0 if the system does not tell."""
    with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
        size, sharers = ((_LAST_CACHE / name).read_text().strip() for name in ("size", "shared_cpu_map"))
        caches = math.ceil((os.cpu_count() or 1) / int(sharers.replace(",", ""), 16).bit_count())
        return int(size.removesuffix("K")) * 1024 * caches
    return 0


def is_private(status: os.stat_result) -> bool:
    """Whether no other user could have written the file."""
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def start_thread(work: Callable[[], object]) -> threading.Thread | None:
    """None if the system allows no more threads, or Python is ending."""
    thread = threading.Thread(target=work, name="plait-compiler")
    try:
        thread.start()
    except RuntimeError as error:
        if thread not in threading.enumerate() and thread.ident is None:
            return None
        # It has begun. Ctrl-C in the wait for that can make `threading` release a lock that it does not hold.
        raise (error.__context__ if isinstance(error.__context__, KeyboardInterrupt) else error) from None
    return thread


def open_library(path: Path) -> None:
    """Without the GIL. It stays open, and a failure is left for whoever needs it to meet."""
    with putting_off_forks():
        ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_NOW | os.RTLD_LOCAL)


def in_forked_child(action: Callable[[], object]) -> None:
    os.register_at_fork(after_in_child=action)


def hold_across_forks(lock: Any) -> None:
    _needed_to_fork.append(lock)


@contextlib.contextmanager
def putting_off_forks() -> Iterator[None]:
    """Like a lock that is held across forks, but any number of threads may hold it at once."""
    with (own := threading.RLock()):
        try:
            with _ENTRANCE:
                _putting_off.add(own)
            yield
        finally:
            _putting_off.discard(own)


def _before_fork() -> None:
    for lock in _needed_to_fork:  # the import that it waits for may add one
        lock.acquire()
        _taken_to_fork.append(lock)
        for held in list(_putting_off):
            with held:
                pass


def _after_fork() -> None:
    taken, _taken_to_fork[:] = _taken_to_fork[::-1], []
    for lock in taken:
        lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
