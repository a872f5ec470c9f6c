"""Keeping a lazy result, and any array that is made from one, from being stored over what it reads.

Dask writes some chunks before it has read the others, and gives a graph no sight of where it is
stored. So importing this module wraps the three functions of dask's that storing goes through. They
act as before unless an array's graph has one of our layers.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from inspect import signature
from types import FunctionType
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import MaterializedLayer

from numbatex.ndimage.tiling import aliases, lineage, storage
from numbatex.ndimage.tiling.storage import Source, Stored, is_instance
from numbatex.workspaces import memory

_REFUSAL = (
    "a lazy result of nt.ndimage cannot be stored over the array that it reads, since dask would "
    "write some chunks before it has read the others. Store it elsewhere, or pass that array as "
    "output= for a call that is not lazy."
)
#: All the arrays of the ``store`` that is under way.
_stored_together: ContextVar[Iterable[Any]] = ContextVar("_stored_together", default=())


class Layer(MaterializedLayer):
    """The tasks of one call. It keeps that call's arguments, and those of the calls before it."""

    def __init__(self, tasks: dict[Any, Any], arguments: Iterable[Any]) -> None:
        super().__init__(tasks)
        own = [given for given in arguments if isinstance(given, da.Array | Stored)]
        self.arguments = _arguments_under(own) + own


def _arguments_under(arrays: Iterable[Any]) -> list[Any]:
    layers = (x for a in arrays if isinstance(a, da.Array) for x in a.dask.layers.values())
    found = (given for layer in layers if isinstance(layer, Layer) for given in layer.arguments)
    return list({id(given): given for given in found}.values())


def _as_source(array: Any) -> Source | None:
    if isinstance(array, np.ndarray | Stored):
        return array
    if dask.is_dask_collection(array) or not storage.is_stored(array):
        return None
    return Stored(array) if np.dtype(array.dtype).kind in "biufc" else None


def _mark(chunk: Any) -> np.ndarray:
    return np.zeros((1,) * chunk.ndim, bool)


def _first(chunk: Any, *marks: Any) -> Any:
    return chunk


def _marks(array: da.Array) -> da.Array:
    """One boolean, which is ready once all of the array's chunks have been computed."""
    ones = tuple((1,) * count for count in array.numblocks)
    return da.map_blocks(_mark, array, chunks=ones, meta=np.empty((0,) * array.ndim, bool)).any()


def _reads(array: da.Array) -> Iterator[Source]:
    for given in _arguments_under([array]):
        arrays = lineage.arrays_under(given) if isinstance(given, da.Array) else [given]
        yield from (s for s in map(_as_source, arrays) if s is not None and 0 not in s.shape)


def _safe_to_store(array: da.Array, target: Any, is_region: bool) -> da.Array:
    """It waits for each array of the same ``store`` that may read the target."""
    together = {one.name: one for one in (array, *_stored_together.get()) if 0 not in one.shape}
    if not _arguments_under(together.values()) or (written := _as_source(target)) is None:
        return array
    readers, reads = [], []
    for one in together.values():
        if own := [read for read in _reads(one) if aliases.may_alias(written, read)]:
            readers.append(one)
            reads += own
    fits = sum(one.nbytes for one in together.values()) <= memory.free_on_host() // 4
    # Before it stores a whole zarr array, dask may have emptied that.
    may_be_emptied = is_instance(target, "zarr", "Array") and not is_region
    if (may_be_emptied or not fits) and any(aliases.share_storage(written, r) for r in reads):
        raise ValueError(_REFUSAL)
    if not readers or not fits:
        return array
    return da.map_blocks(_first, array, *map(_marks, readers), meta=array._meta)


def _refuse_deleting(array: da.Array, url: Any, name: str, options: dict[str, Any] | None) -> None:
    import zarr

    reads = [read for read in _reads(array) if isinstance(read, Stored)]
    if not reads or isinstance(url, zarr.Array):
        return
    url = os.fspath(url) if isinstance(url, os.PathLike) else url
    extra: Any = {"storage_options": options} if options else {}
    doomed = []
    with suppress(FileNotFoundError, KeyError, ValueError):  # There is nothing there.
        doomed.append(zarr.open(url, path=name, mode="r", **extra))
    if any(aliases.is_within(read.array, node) for node in doomed for read in reads):
        raise ValueError(_REFUSAL)


def _map_blocks(original: Any, array: da.Array, /, *args: Any, **kwargs: Any) -> Any:
    """Every way to store an array comes through here."""
    if args and args[0] is da.core.load_store_chunk:
        array = _safe_to_store(array, args[1], kwargs.get("region") is not None)
    return original(array, *args, **kwargs)


def _store(original: Any, /, sources: Any, *args: Any, **kwargs: Any) -> Any:
    token = _stored_together.set(sources if isinstance(sources, list | tuple) else ())
    try:
        return original(sources, *args, **kwargs)
    finally:
        _stored_together.reset(token)


def _to_zarr(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """To overwrite, dask deletes whatever is there before it stores."""
    given = signature(original).bind(*args, **kwargs).arguments
    if given.get("overwrite") or kwargs.get("overwrite") or given.get("mode") == "w":
        name = given.get("component") or kwargs.get("name") or ""
        _refuse_deleting(given["arr"], given["url"], name, given.get("storage_options"))
    return original(*args, **kwargs)


def _checked(*args: Any, _check: Any, **kwargs: Any) -> Any:
    return _check(*args, **kwargs)


def _wrap(function: Any, check: Callable[..., Any]) -> None:
    """It changes the function itself, as ``da.store(ndimage.shift(...))`` has looked that up."""
    code, defaults = function.__code__, function.__defaults__
    original = FunctionType(code, function.__globals__, None, defaults, function.__closure__)
    original.__kwdefaults__, function.__signature__ = function.__kwdefaults__, signature(function)
    function.__kwdefaults__ = {"_check": partial(check, original)}
    function.__code__ = _checked.__code__.replace(co_freevars=code.co_freevars)


_wrap(da.Array.map_blocks, _map_blocks)
_wrap(da.store, _store)
_wrap(da.to_zarr, _to_zarr)
