"""Object code on disk. Whatever goes wrong here costs a compile and nothing else."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from pathlib import Path

from plait.runtime import host

# An entry's key picks one of 256 shelves, each with its part of the bound, so that a write lists only a few files.
SHELF_BYTES = 2**20
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 32
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")


class DiskCache:
    """Bytes by key, where a key is a SHA-256 digest in hex. Safe for concurrent processes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "code"

    def read(self, key: str) -> bytes | None:
        path = self._folder / key[:2] / key
        try:
            with path.open("rb") as file:
                # An entry is run as code, so it counts only if no other user could have written it.
                stored = file.read() if host.is_private(os.fstat(file.fileno())) else b""
        except OSError:
            return None
        checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(key, data):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # Marks it as recently used.
        return data

    def write(self, key: str, data: bytes) -> None:
        shelf = self._folder / key[:2]
        draft = shelf / f"{key}.{os.urandom(8).hex()}"
        with contextlib.suppress(OSError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            shelf.mkdir(0o700, exist_ok=True)
            _trim(shelf, SHELF_BYTES - len(data))
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                    file.write(_checksum(key, data) + data)
                draft.replace(shelf / key)
            finally:
                draft.unlink(missing_ok=True)

    def entries(self) -> list[Path]:
        return [path for path in self._folder.glob("??/*") if _ENTRY_NAME.fullmatch(path.name)]


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _trim(shelf: Path, room: int) -> None:
    """Keeps the most recently used entries that fit in `room` bytes."""
    entries = [(path.stat(), path) for path in shelf.iterdir() if _ENTRY_NAME.fullmatch(path.name)]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= max(status.st_size, _BLOCK_BYTES)
        if room < 0:
            path.unlink(missing_ok=True)
