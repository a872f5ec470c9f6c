"""Bytes by key, in one folder.

Each key has its own file. With an index of numbered files, as Numba has, two processes that save
at the same moment can each be given the other's code.
"""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import numba

from numbatex.internals.numba import user_cache_dir

#: Beyond this, the files that were used longest ago are deleted.
MOST_BYTES = 256 << 20
_CHECKSUM_BYTES = hashlib.sha256().digest_size
#: Windows has no such number. There, the user's cache folder is private.
_USER = os.geteuid() if hasattr(os, "geteuid") else None


def folder() -> Path:
    if numba.config.CACHE_DIR:  # Several users may share it.
        return Path(numba.config.CACHE_DIR, f"numbatex-{_USER or 0}")
    place = Path(user_cache_dir("numbatex", appauthor=False))
    if not place.is_absolute():
        raise FileNotFoundError("the user has no home folder")
    return place


def _path(key: str) -> Path:
    """Its name is short, as Windows limits a whole path to 260 characters."""
    return folder() / hashlib.sha256(key.encode()).hexdigest()[:32]


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _is_private(status: os.stat_result) -> bool:
    """Loading a file runs its code, so no other user may have been able to write it."""
    others_can_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return _USER is None or (status.st_uid == _USER and not others_can_write)


def read(key: str) -> bytes | None:
    try:
        path = _path(key)
        if not _is_private(path.parent.stat()):
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return data if checksum == _checksum(key, data) else None


def write(key: str, data: bytes) -> None:
    with suppress(OSError):
        path = _path(key)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(path.parent.stat()):
            _make_room(path.parent, len(data))
            _replace(path, _checksum(key, data) + data)


def _replace(path: Path, content: bytes) -> None:
    """A reader sees the whole file or none of it."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def _make_room(place: Path, needed: int) -> None:
    found = []
    for entry in list(os.scandir(place)):
        with suppress(OSError):  # Another process may be making room too.
            status = entry.stat()
            found.append((status.st_mtime_ns, status.st_size, entry.path))
    for _, size, path in sorted(found, reverse=True):
        needed += size
        if needed > MOST_BYTES:
            with suppress(OSError):
                os.unlink(path)
