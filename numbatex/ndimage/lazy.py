"""Calls on dask arrays. This module is imported only once one has been passed."""

import math
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.utils import SerializableLock

from numbatex.handle import Device
from numbatex.host import contexts
from numbatex.ndimage import kinds, outputs
from numbatex.ndimage.calls import Call
from numbatex.ndimage.graphs import Graph, MappedFile, Recipe
from numbatex.ndimage.methods import checked_max_memory
from numbatex.ndimage.prepared import Prepared
from numbatex.ndimage.tiling import mappings, storage
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.mosaics import Grid
from numbatex.ndimage.tiling.regions import Box
from numbatex.ndimage.tiling.storage import Stored
from numbatex.runtime import adapters
from numbatex.spec import formats
from numbatex.spec.geometry import Shape


def checked(array: da.Array) -> da.Array:
    formats.require_numbers(array.dtype)
    storage.refuse_sparse(array._meta)
    if isinstance(array._meta, np.ma.MaskedArray):
        raise TypeError(
            "a dask array is masked, and nt.ndimage cannot leave elements out: pass "
            "dask.array.ma.filled(array, value)."
        )
    if any(map(math.isnan, array.shape)):
        raise ValueError(
            f"a dask array has shape {array.shape}, which is not known: call its "
            "compute_chunk_sizes() first."
        )
    return array


def _as_it_is_now(given: Any) -> Any:
    """What the tasks read later, when the caller may have reused an array or closed it."""
    if isinstance(given, Prepared):
        return Prepared(given._resource, given._kind, given.shape, given.dtype, given._method)
    return given if isinstance(given, da.Array | Stored) else given.copy()


class LazyCall(Call):
    """It checks its arguments as any call does, and then builds a graph."""

    def __init__(
        self, input: Any, output: Any, device: Device, stream: object, max_memory: Any, chunks: Any
    ) -> None:
        if stream is not None:
            raise ValueError(
                "a dask array's tasks run later, each on its own stream: omit stream=."
            )
        if device is not None:
            contexts.checked_device(device)
        self._device = device
        self._output, self._chunks, self._max_memory = (
            output,
            chunks,
            checked_max_memory(max_memory),
        )
        self._is_prepared = isinstance(input, Prepared)
        is_cupys = adapters.of(input) is adapters.CUPY
        self._input = self._given = input if self._is_prepared or is_cupys else self.source(input)
        self.shape = tuple(map(int, self._given.shape))

    def __enter__(self) -> Call:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        return

    def source(self, array: Any) -> Any:
        if isinstance(array, da.Array):
            return checked(array)
        if storage.is_stored(array):
            return Stored(array, SerializableLock())
        storage.refuse_sparse(array)
        on_host = adapters.OTHER.host_view(adapters.of(array).to_host(array), False)
        formats.require_numbers(on_host.dtype)
        return on_host if mappings.memmap_under(on_host) is None else MappedFile(on_host)

    def _result_chunks(self, shape: Shape, dtype: np.dtype, coordinates: Sequence[Any]) -> Any:
        chunks, given = self._chunks, self._given
        lazy = [array for array in coordinates if isinstance(array, da.Array)]
        if chunks is None and lazy:
            chunks = lazy[0].chunks[-len(shape) :]
        elif chunks is None and len(shape) == given.ndim:
            alike = zip(shape, given.shape, given.chunks)
            chunks = tuple(sizes if n == own else max(*sizes, 1) for n, own, sizes in alike)
        elif chunks is None:
            limit = max(math.prod(given.chunksize), 1) * dtype.itemsize
            return da.core.normalize_chunks("auto", shape, limit, dtype)
        return da.core.normalize_chunks(chunks, shape, dtype=dtype)

    def _like(self) -> Any:
        """An array of the kind that the result's chunks have."""
        if isinstance(self._given, da.Array):
            return self._given._meta
        kind = self._given._kind if self._is_prepared else kinds.kind_of(self._given)
        return (kind.adapter.module if kind.on_gpu else np).empty((0,), self._given.dtype)

    def fill(
        self,
        new_job: Callable[..., Job],
        shape: Shape,
        coordinates: tuple[Any, ...],
        part: Box | None = None,
    ) -> Any:
        given, like = self._given, self._like()
        dtype = outputs.result_dtype(self._output, given.dtype, depth=5)
        outputs.require_possible(shape)
        if not shape:
            raise RuntimeError("the dask array has no axes: compute it first.")
        chunks = self._result_chunks(shape, dtype, coordinates)
        grid = Grid(given.chunks) if isinstance(given, da.Array) else None
        recipe = Recipe(new_job, dtype, self._device, self._max_memory, grid, given.dtype, like)
        # Hashing data that is not dask's could take longer than the call.
        is_named = all(isinstance(array, da.Array) for array in (given, *coordinates))
        data = [array.name for array in (given, *coordinates)] if is_named else uuid.uuid4().hex
        how = repr((new_job, dtype, self._device, self._max_memory, chunks))
        given = _as_it_is_now(given)
        graph = Graph(f"ndimage-{tokenize(data, how)}", recipe, given, coordinates, chunks)
        return da.Array(graph.finished(), graph.name, chunks, dtype=dtype, meta=like)
