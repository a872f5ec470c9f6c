"""Whether writing one array may change another, even through two handles on one file or store.

Where that cannot be told, the answer is yes.
"""

import itertools
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from numbatex.ndimage.tiling import mappings
from numbatex.ndimage.tiling.mappings import inode_of
from numbatex.ndimage.tiling.mosaics import Mosaic
from numbatex.ndimage.tiling.storage import Source, Stored, is_instance
from numbatex.runtime import views
from numbatex.runtime.views import DeviceView, View

#: Up to this size, a copy is quicker than asking the system what an array is a mapping of.
_FEW_BYTES = 4 << 20


class _Place(NamedTuple):
    """Where an array's data is kept. A field that is None is not known, and may be anything."""

    #: "file" or "zarr".
    family: str
    #: An inode, if it is on a disk.
    container: object = None
    member: object = None
    #: For a file that could be a chunk of a zarr array, the inodes of the folders above it.
    folders: frozenset[int | None] | None = None

    def may_be(self, other: "_Place") -> bool:
        if self.family == other.family:
            pairs = (self.container, other.container), (self.member, other.member)
            return all(a is None or b is None or a == b for a, b in pairs)
        file, store = (self, other) if self.family == "file" else (other, self)
        if isinstance(store.container, int):
            return file.folders is None or store.container in file.folders
        return store.container is None


def _of_mapping(file: mappings.File) -> _Place:
    with suppress(OSError):
        if file.path is not None and os.stat(file.path).st_nlink == 1:
            folders = frozenset(map(inode_of, Path(file.path).resolve().parents))
            return _Place("file", file.inode, folders=folders)
    return _Place("file", file.inode)


def _of_dataset(dataset: Any) -> _Place:
    if dataset.is_virtual or dataset.external:
        return _Place("file")
    file = dataset.file
    container = inode_of(file.id.get_vfd_handle()) if file.driver == "sec2" else None
    return _Place("file", container, sys.modules["h5py"].h5o.get_info(dataset.id).addr, frozenset())


def _is_reached_by(store: Any, *protocols: str) -> bool:
    if not is_instance(store, "zarr.storage", "FsspecStore"):
        return False
    names = store.fs.protocol
    return not set(protocols).isdisjoint([names] if isinstance(names, str) else names)


def _unwrapped(store: Any) -> Any:
    while is_instance(store, "zarr.storage", "WrapperStore"):
        store = store._store
    return store


def _folder_of(store: Any) -> Any:
    if is_instance(store := _unwrapped(store), "zarr.storage", "LocalStore"):
        return store.root
    is_zarr_2s = is_instance(store, "zarr.storage", "DirectoryStore")
    return store.path if is_zarr_2s or _is_reached_by(store, "file") else None


def _container_of(store: Any, path: str) -> object:
    if (folder := _folder_of(store := _unwrapped(store))) is not None:
        return inode_of(os.path.join(folder, path))
    if is_instance(store, "zarr.storage", "MemoryStore") and hasattr(store, "_store_dict"):
        return id(store._store_dict), path
    # An object store has no links, so different paths are different arrays.
    if _is_reached_by(store, "s3", "gs", "az"):
        return "bucket", f"{store.path}/{path}".strip("/")
    return None


def _of_zarr(array: Any) -> _Place:
    # Whatever the store is, two handles on one array have the same metadata.
    return _Place("zarr", _container_of(array.store, array.path), (array.ndim, array.dtype))


def _places(source: Source) -> list[_Place | View] | None:
    """Any other kind of store runs its own code, which may reach anything."""
    if isinstance(source, Mosaic):  # Its chunks have been computed, and are its own.
        return []
    array = source.array if isinstance(source, Stored) else source
    if isinstance(array, np.ndarray | DeviceView):
        file = mappings.file_under(array)
        return [array] if file is None else [array, _of_mapping(file)]
    if is_instance(array, "h5py", "Dataset"):
        return [_of_dataset(array)]
    return [_of_zarr(array)] if is_instance(array, "zarr", "Array") else None


def _is_small_and_foreign(view: View) -> bool:
    is_small = isinstance(view, np.ndarray) and view.nbytes <= _FEW_BYTES
    return is_small and not mappings.is_mmap(view)


def _clash(first: _Place | View, second: _Place | View) -> bool:
    if isinstance(first, _Place) or isinstance(second, _Place):
        return isinstance(first, _Place) and isinstance(second, _Place) and first.may_be(second)
    return views.may_overlap(first, second)


def may_alias(first: Source, second: Source) -> bool:
    if not (isinstance(first, Stored) or isinstance(second, Stored)):
        if mappings.is_private(first) or mappings.is_private(second):
            return views.may_overlap(first, second)
        if _is_small_and_foreign(first) and _is_small_and_foreign(second):
            return True
        if mappings.file_under(first) is None:
            return views.may_overlap(first, second)
    ours, theirs = _places(first), _places(second)
    return ours is None or theirs is None or any(_clash(a, b) for a in ours for b in theirs)


def _is_known(place: _Place | View) -> bool:
    return not isinstance(place, _Place) or place.container is not None


def share_storage(first: Source, second: Source) -> bool:
    """Whether they are known to be in one array or mapped file. They may be other parts of it."""
    ours, theirs = (s.array if isinstance(s, Stored) else s for s in (first, second))
    if ours is theirs or (is_instance(theirs, "zarr", "Array") and is_within(ours, theirs)):
        return True
    known = (list(filter(_is_known, _places(source) or ())) for source in (first, second))
    return any(_is_alike(a, b) and _clash(a, b) for a, b in itertools.product(*known))


def _is_alike(first: _Place | View, second: _Place | View) -> bool:
    return getattr(first, "family", None) == getattr(second, "family", None)


def is_within(array: Any, node: Any) -> bool:
    """Whether it is known to be that zarr array, or to be in that group."""
    if not is_instance(array, "zarr", "Array"):
        return False
    steps = array.path.split("/")
    paths = ["/".join(steps[:count]) for count in range(len(steps) + 1)]
    if array.store is node.store:
        return node.path in paths
    places = [_container_of(array.store, path) for path in paths]
    if (root := _folder_of(array.store)) is not None:
        places += map(inode_of, Path(root).resolve().parents)
    return (place := _container_of(node.store, node.path)) is not None and place in places
