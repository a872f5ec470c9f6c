"""Whether writing one array may change another, even through two handles on one file or store.

Where that cannot be told, the answer is yes.
"""

import gc
import math
import mmap
import os
import sys
from collections import deque
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from numbatex.ndimage.tiling.storage import Source, Stored, is_dasks, is_instance
from numbatex.runtime import views
from numbatex.runtime.views import DeviceView, View

#: How many objects are looked at, in the search for the arrays that a wrapper holds.
_MOST_SEARCHED = 2000


class _Place(NamedTuple):
    """Where an array's data is kept. A field that is None is not known, and may be anything."""

    #: "file" or "zarr".
    family: str
    container: object = None
    member: object = None

    def may_be(self, other: "_Place") -> bool:
        return all(a is None or b is None or a == b for a, b in zip(self, other))


def _identity(file: Any) -> tuple[int, int] | None:
    """The same for every name of a file or a folder, and for its descriptors."""
    try:
        status = os.stat(file)
    except (OSError, TypeError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _mapping_under(view: View) -> _Place | None:
    owner: object = view
    name = None
    while owner is not None and not isinstance(owner, mmap.mmap):
        name = getattr(owner, "filename", None) or name
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return None if owner is None else _Place("file", _identity(name))


def is_mapped(source: Source) -> bool:
    return isinstance(source, np.ndarray) and _mapping_under(source) is not None


def _of_dataset(dataset: Any) -> _Place:
    if dataset.is_virtual or dataset.external:
        return _Place("file")
    file = dataset.file
    container = _identity(file.id.get_vfd_handle()) if file.driver == "sec2" else None
    return _Place("file", container, sys.modules["h5py"].h5o.get_info(dataset.id).addr)


def _is_bucket(filesystem: Any) -> bool:
    """An object store has no links, so different paths are different arrays."""
    names = filesystem.protocol
    return not {"s3", "gs", "az"}.isdisjoint([names] if isinstance(names, str) else names)


def _of_zarr(array: Any) -> _Place:
    store = array.store
    container: object = None
    while is_instance(store, "zarr.storage", "WrapperStore"):
        store = store._store
    if is_instance(store, "zarr.storage", "LocalStore"):
        container = _identity(store.root / array.path)
    elif is_instance(store, "zarr.storage", "DirectoryStore"):  # This is zarr 2's.
        container = _identity(os.path.join(store.path, array.path))
    elif is_instance(store, "zarr.storage", "MemoryStore") and hasattr(store, "_store_dict"):
        container = id(store._store_dict), array.path
    elif is_instance(store, "zarr.storage", "FsspecStore") and _is_bucket(store.fs):
        container = "bucket", f"{store.path}/{array.path}".strip("/")
    # Whatever the store is, two handles on one array have the same metadata.
    return _Place("zarr", container, (array.ndim, array.dtype))


def _own_places(array: Any) -> list[_Place | View] | None:
    if isinstance(array, np.ndarray | DeviceView):
        mapping = _mapping_under(array)
        return [array] if mapping is None else [array, mapping]
    if is_instance(array, "h5py", "Dataset"):
        return [_of_dataset(array)]
    return [_of_zarr(array)] if is_instance(array, "zarr", "Array") else None


def _wrapped_places(wrapper: Stored) -> list[_Place | View] | None:
    """Those of the arrays that it refers to, if they are large enough to hold all of its data."""
    places: list[_Place | View] = []
    waiting, seen, found = deque([wrapper.array]), set[int](), 0
    while waiting and len(seen) < _MOST_SEARCHED:
        thing = waiting.popleft()
        if id(thing) in seen or isinstance(thing, type | ModuleType | FunctionType | int | slice):
            continue
        seen.add(id(thing))
        if is_dasks(thing):  # Its tasks may read anything.
            return None
        if (own := _own_places(thing)) is None:
            waiting += gc.get_referents(thing)
        else:
            places += own
            found += math.prod(thing.shape or ()) if thing.dtype == wrapper.dtype else 0
    return places if not waiting and found >= math.prod(wrapper.shape) else None


def _places(source: Source) -> list[_Place | View] | None:
    return _wrapped_places(source) if isinstance(source, Stored) else _own_places(source)


def _clash(first: _Place | View, second: _Place | View) -> bool:
    if isinstance(first, _Place) or isinstance(second, _Place):
        return isinstance(first, _Place) and isinstance(second, _Place) and first.may_be(second)
    return views.may_overlap(first, second)


def may_alias(first: Source, second: Source) -> bool:
    ours, theirs = _places(first), _places(second)
    return ours is None or theirs is None or any(_clash(a, b) for a in ours for b in theirs)
