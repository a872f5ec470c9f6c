"""Which file, if any, an array's memory is a mapping of."""

import bisect
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class File(NamedTuple):
    """A field that is None is not known."""

    inode: int | None = None
    path: str | None = None


def inode_of(file: Any) -> int | None:
    """It is the same for every name of a file or a folder, and for its descriptors."""
    try:
        return os.stat(file).st_ino
    except (OSError, TypeError, ValueError):
        return None


def _owners(array: object) -> Iterator[Any]:
    while array is not None:
        yield array
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)


def is_mmap(array: object) -> bool:
    return any(isinstance(owner, mmap.mmap) for owner in _owners(array))


def is_private(array: object) -> bool:
    """Whether it plainly has no other address. Another library's array may be a mapping."""
    if not isinstance(array, np.ndarray):
        return True
    *_, owner = _owners(array)
    return (
        owner.flags.owndata
        if isinstance(owner, np.ndarray)
        else isinstance(owner, bytes | bytearray)
    )


def memmap_under(array: np.ndarray) -> np.memmap | None:
    """The one that opened the file. Its views repeat its offset, wherever they start."""
    memmaps = (owner for owner in _owners(array) if isinstance(owner, np.memmap))
    return next((owner for owner in memmaps if isinstance(owner.base, mmap.mmap)), None)


def _file_at(address: int) -> File | None:
    """Linux lists each mapping with the name that its file has now."""
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    place = bisect.bisect(lines, address, key=lambda line: int(line.partition(b"-")[0], 16))
    inode, *name = lines[place - 1].split(maxsplit=5)[4:]
    path = os.fsdecode(b"".join(name))
    # Pinned memory is a device's mapping.
    if not int(inode) or (path.startswith("/dev/") and not path.startswith("/dev/shm/")):
        return None
    named = inode_of(path)
    return File(int(inode)) if named is None else File(named, path)


def file_under(array: Any) -> File | None:
    """None means that there is certainly none."""
    if is_private(array) or not array.size:
        return None
    try:
        return _file_at(array.ctypes.data)
    except OSError:
        # Only on Windows does a file keep its name for as long as it is mapped.
        name = getattr(memmap_under(array), "filename", None) if os.name == "nt" else None
        return File() if name is None else File(inode_of(name), str(name))
