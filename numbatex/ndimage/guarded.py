"""A lazy result, which knows what it reads and is not stored over that.

Dask writes some chunks before it has read the others. It gives a graph no sight of where it is
stored, so the array itself must look, and it hands that duty on to the arrays made from it.
"""

import inspect
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any

import dask
import dask.array as da
import numpy as np

from numbatex.ndimage.tiling import aliases, lineage, storage
from numbatex.ndimage.tiling.storage import Source, Stored, is_instance
from numbatex.workspaces import memory

_REFUSAL = (
    "a lazy result of nt.ndimage cannot be stored over the array that it reads, since dask would "
    "write some chunks before it has read the others. Store it elsewhere, or pass that array as "
    "output= for a call that is not lazy."
)


def _as_source(array: Any) -> Source | None:
    if isinstance(array, np.ndarray | Stored):
        return array
    if dask.is_dask_collection(array) or not storage.is_stored(array):
        return None
    return Stored(array) if np.dtype(array.dtype).kind in "biufc" else None


def _mark(chunk: Any) -> np.ndarray:
    return np.zeros((1,) * chunk.ndim, bool)


def _first(chunk: Any, marks: Any) -> Any:
    return chunk


def _held_back(array: da.Array) -> da.Array:
    """None of its chunks is ready until all of them have been computed."""
    ones = tuple((1,) * count for count in array.numblocks)
    marks = da.map_blocks(_mark, array, chunks=ones, meta=np.empty((0,) * array.ndim, bool))
    return da.map_blocks(_first, array, marks.any(), meta=array._meta)


class Array(da.Array):
    #: The arguments of the calls that it comes from, each under its ``id``.
    _arguments: dict[int, Any]

    def _reads(self) -> Iterator[Source]:
        for given in self._arguments.values():
            arrays = lineage.arrays_under(given) if isinstance(given, da.Array) else [given]
            yield from (s for s in map(_as_source, arrays) if s is not None and 0 not in s.shape)

    def _safe_to_store(self, target: Any, is_region: bool) -> da.Array:
        if (written := _as_source(target)) is None or 0 in self.shape:
            return self
        if not (reads := [read for read in self._reads() if aliases.may_alias(written, read)]):
            return self
        fits = self.nbytes <= memory.free_on_host() // 4
        # Before it stores a whole zarr array, dask may have emptied that.
        may_be_emptied = is_instance(target, "zarr", "Array") and not is_region
        if (may_be_emptied or not fits) and any(aliases.share_storage(written, r) for r in reads):
            raise ValueError(_REFUSAL)
        return _held_back(self) if fits else self

    def map_blocks(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Every way to store an array comes through here."""
        if func is da.core.load_store_chunk:
            array = self._safe_to_store(args[0], kwargs.get("region") is not None)
            return da.map_blocks(func, array, *args, **kwargs)
        return _inheriting(da.Array.map_blocks)(self, func, *args, **kwargs)

    def to_zarr(self, *args: Any, **kwargs: Any) -> Any:
        """To overwrite, dask deletes whatever is there before it stores."""
        given = inspect.signature(da.to_zarr).bind(self, *args, **kwargs).arguments
        if given.get("overwrite") or kwargs.get("overwrite") or given.get("mode") == "w":
            name = given.get("component") or kwargs.get("name") or ""
            self._refuse_deleting(given["url"], name, given.get("storage_options"))
        return super().to_zarr(*args, **kwargs)

    def _refuse_deleting(self, url: Any, name: str, options: dict[str, Any] | None) -> None:
        import zarr

        if isinstance(url, zarr.Array):
            return
        url = os.fspath(url) if isinstance(url, os.PathLike) else url
        extra: Any = {"storage_options": options} if options else {}
        doomed = []
        with suppress(FileNotFoundError, KeyError, ValueError):  # There is nothing there.
            doomed.append(zarr.open(url, path=name, mode="r", **extra))
        reads = [read for read in self._reads() if isinstance(read, Stored)]
        if any(aliases.is_within(read.array, node) for node in doomed for read in reads):
            raise ValueError(_REFUSAL)


def guarded(array: da.Array, arguments: Iterable[Any]) -> Array:
    result = Array(array.dask, array.name, array.chunks, meta=array._meta)
    result._arguments = {}
    for given in arguments:
        result._arguments |= {id(given): given} | getattr(given, "_arguments", {})
    return result


def _guarded_among(items: Iterable[Any]) -> Iterator[Array]:
    for item in items:
        if isinstance(item, list | tuple):
            yield from _guarded_among(item)
        elif isinstance(item, Array):
            yield item


def _inheriting(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def inheriting(*args: Any, **kwargs: Any) -> Any:
        if type(result := method(*args, **kwargs)) is not da.Array:
            return result
        return guarded(result, (a for own in _guarded_among(args) for a in own._arguments.values()))

    return inheriting


def _may_make_an_array(name: str) -> bool:
    is_operator = hasattr(operator, name) or hasattr(operator, name.replace("__r", "__", 1))
    return is_operator or not name.startswith("_") or name.startswith("__array_")


for _name, _method in vars(da.Array).items():
    if inspect.isfunction(_method) and _may_make_an_array(_name) and _name not in vars(Array):
        setattr(Array, _name, _inheriting(_method))
    elif _name in ("real", "imag"):
        setattr(Array, _name, property(_inheriting(_method.fget)))
