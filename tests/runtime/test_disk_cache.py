import os

import pytest

from plait.runtime import disk_cache
from plait.runtime.disk_cache import DiskCache

KEY, OTHER = "ab" * 32, "ab" + "cd" * 31


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_entries_come_back_and_are_private(tmp_path):
    assert DiskCache(tmp_path).read(KEY) is None
    DiskCache(tmp_path).write(KEY, b"code")
    assert DiskCache(tmp_path).read(KEY) == b"code"
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.rglob("*"))


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"!", lambda x: x + b"\0"])
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    cache = DiskCache(tmp_path)
    cache.write(KEY, b"code")
    (path,) = files(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read(KEY) is None
    cache.write(KEY, b"code")
    assert cache.read(KEY) == b"code"


def test_an_entry_is_tied_to_its_key_and_its_user(tmp_path):
    cache = DiskCache(tmp_path)
    cache.write(KEY, b"code")
    (path,) = files(tmp_path)
    path.with_name(OTHER).write_bytes(path.read_bytes())
    path.chmod(0o666)
    assert (cache.read(KEY), cache.read(OTHER)) == (None, None)


def test_an_unusable_folder_is_ignored(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file")
    cache.write(KEY, b"code")
    assert cache.read(KEY) is None


def test_a_failed_write_leaves_nothing(tmp_path, run_python):
    run_python(f"""
        import pathlib, resource
        from plait.runtime.disk_cache import DiskCache
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        DiskCache(pathlib.Path({str(tmp_path)!r})).write({KEY!r}, bytes(1000))
    """)
    assert files(tmp_path) == []


def test_the_least_recently_used_entry_goes(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "SHELF_BYTES", 35_000)
    cache, keys = DiskCache(tmp_path), [f"{number:064x}" for number in range(4)]
    for age, key in enumerate(keys[:3]):
        cache.write(key, bytes(10_000))
        os.utime(next(tmp_path.rglob(key)), (age, age))
    cache.read(keys[0])
    cache.write(keys[3], bytes(10_000))
    assert [cache.read(key) is not None for key in keys] == [True, False, True, True]
