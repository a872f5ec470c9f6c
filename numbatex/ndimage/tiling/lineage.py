"""What a dask array is made from, as far as its graph shows."""

import operator
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.blockwise import Blockwise

from numbatex.ndimage.tiling import storage
from numbatex.ndimage.tiling.mosaics import Mosaic

#: Dask's own names for reading a chunk, and for moving or converting its elements.
_READING = {"getter", "getter_nofancy", "getter_inline", "getitem", "astype", "concatenate3"}
_READING |= {"concatenate_shaped", "_enforce_dtype"}
_MOVING = np.transpose, np.copy, np.asarray


def _leaves(item: Any) -> Iterator[Any]:
    """The functions and the data in a task."""
    if isinstance(item, dict):
        item = list(item.values())
    elif isinstance(item, partial):
        item = item.func, item.args, item.keywords
    elif type(item).__module__ == "dask._task_spec":
        # A container's function only puts its arguments together.
        names = ("args",) if hasattr(item, "klass") else ("func", "args", "kwargs", "value")
        item = [getattr(item, name, None) for name in names]
    if isinstance(item, list | tuple):
        for part in item:
            yield from _leaves(part)
    elif not isinstance(item, int | str | slice | None):
        yield item


def _contents(array: da.Array) -> Iterator[Any]:
    for layer in array.__dask_graph__().layers.values():
        is_pattern = isinstance(layer, Blockwise)  # One task then stands for all.
        yield from _leaves((layer.task, layer.indices) if is_pattern else list(layer.values()))


def _is_data(item: Any) -> bool:
    return isinstance(item, np.ndarray | storage.Stored) or (
        not isinstance(item, type) and storage.is_stored(item)
    )


def arrays_under(array: da.Array) -> Iterator[Any]:
    """A function may also open storage by itself, and nothing shows that."""
    return (item for item in _contents(array) if _is_data(item) and not isinstance(item, Mosaic))


def _functions(array: da.Array) -> Iterator[Any]:
    return (item for item in _contents(array) if callable(item) and not _is_data(item))


def _is_plain(function: Any) -> bool:
    """Whether it is quick, and always gives the same result."""
    if isinstance(function, type):
        return issubclass(function, np.generic | int | float | complex)
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    if isinstance(function, np.ufunc):  # Others may wrap any function.
        return getattr(np, name, None) is function
    if module.startswith("dask.array."):
        return name in _READING
    return function is getattr(operator, name, None) or any(function is f for f in _MOVING)


def _is_on_cluster(array: da.Array) -> bool:
    distributed = sys.modules.get("distributed")
    if distributed and distributed.futures_of(array):
        return True
    # Scattered data shows only as a key that the graph needs, and does not define.
    tasks = dict(array.__dask_graph__())
    return any(
        needed == key or needed not in tasks
        for key, task in tasks.items()
        for needed in getattr(task, "dependencies", ())
    )


def is_only_read(array: da.Array) -> bool:
    """Whether any task can get its chunks for itself, as often as it likes."""
    return all(map(_is_plain, _functions(array))) and not _is_on_cluster(array)


def is_computed(array: da.Array) -> bool:
    """Whether its chunks are in memory already, here or on a cluster."""
    return not any(True for _ in _functions(array))
