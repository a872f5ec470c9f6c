"""Arrays that are reached only by slicing, and moving blocks to and from arrays of any kind."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from numbatex.ndimage.tiling import lanes, regions
from numbatex.ndimage.tiling.regions import Box, Region
from numbatex.runtime import adapters, threads, views
from numbatex.runtime.adapters import OTHER
from numbatex.runtime.views import DeviceView, View
from numbatex.spec import formats
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace

_PAGE_BYTES = 4096
#: A smaller copy is not worth a second thread.
_BYTES_PER_PIECE = 1 << 20
_SHOWS_MEMORY = "__array_interface__", "__cuda_array_interface__", "__dlpack__"


def is_instance(array: object, module: str, name: str) -> bool:
    """This imports nothing, since a class has instances only once its module is loaded."""
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def is_dasks(array: object) -> bool:
    return is_instance(array, "dask.array", "Array")


def is_stored(array: Any) -> bool:
    """Whether it has a shape, a dtype and slicing, but no memory to show."""
    if adapters.of(array) is not OTHER or not hasattr(array, "shape"):
        return False
    if not hasattr(array, "dtype") or any(hasattr(array, name) for name in _SHOWS_MEMORY):
        return False
    can_slice = hasattr(array, "__getitem__") or hasattr(array, "__setitem__")
    try:
        np.dtype(array.dtype)
    except TypeError:  # It is one of pandas's own, which NumPy can convert only whole.
        return False
    return can_slice and len(array.shape) > 0


def refuse_sparse(array: object) -> None:
    if hasattr(array, "todense"):
        raise TypeError(
            f"a {type(array).__name__} is sparse, and nt.ndimage takes only dense arrays: pass "
            "array.todense()."
        )


def refuse_masked(piece: Any, what: str) -> None:
    if isinstance(piece, np.ma.MaskedArray) and np.ma.is_masked(piece):
        raise TypeError(
            f"a {what} has masked elements, which nt.ndimage cannot leave out: fill them first."
        )


def _chunks_of(array: Any, name: str) -> Shape | None:
    chunks = getattr(array, name, None)
    if not isinstance(chunks, tuple | list) or len(chunks) != len(array.shape):
        return None
    # Dask and xarray list the size of every chunk.
    return tuple(max(int(np.max(size)), 1) for size in chunks)


class Stored:
    """A zarr array, an h5py dataset or the like. Only the caller's thread touches most of them.

    The lock is for one that dask's tasks share, as each of those is a caller.
    """

    on_gpu = False
    #: An array of the kind that a result should have, if that is not NumPy's.
    like: Any = None

    def __init__(
        self, array: Any, lock: AbstractContextManager | None = None, writable: bool = False
    ) -> None:
        refuse_sparse(array)
        self.array, self.dtype = array, np.dtype(array.dtype)
        self.shape: Shape = tuple(map(int, array.shape))
        self.ndim = len(self.shape)
        formats.require_numbers(self.dtype)
        #: A shard is written as a whole, but can be read a chunk at a time.
        self.chunks = (writable and _chunks_of(array, "shards")) or _chunks_of(array, "chunks")
        # From version 3, zarr reaches its store from a thread of its own, whoever asks.
        self._is_thread_safe = is_instance(array, "zarr", "Array") and hasattr(array, "store_path")
        self._lock = nullcontext() if lock is None or self._is_thread_safe else lock
        if writable and is_dasks(array):
            raise TypeError("output is a dask array, which has no memory to fill: pass a dtype.")
        if writable and (getattr(array, "read_only", False) or not hasattr(array, "__setitem__")):
            raise ValueError("output is read-only: open it for writing.")

    @contextmanager
    def _access(self, verb: str, box: Box) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except Exception as error:
            place = ", ".join(f"{part.start}:{part.stop}" for part in box)
            error.add_note(f"nt.ndimage was {verb} [{place}] of a {type(self.array).__name__}.")
            raise

    def __getitem__(self, box: Box) -> np.ndarray:
        read = partial(self._read, box)
        return read() if self._is_thread_safe else lanes.on_callers_thread(read)

    def _read(self, box: Box) -> np.ndarray:
        what = f"slice of a {type(self.array).__name__}"
        with self._access("reading", box):
            refuse_masked(given := self.array[box], what)
            piece = OTHER.host_view(given, False)
        self.require_form(piece, box, what)
        return piece

    def require_form(self, piece: View, box: Box, what: str) -> None:
        wanted = regions.extents_of(box)
        if piece.shape != wanted or not np.can_cast(piece.dtype, self.dtype, "equiv"):
            raise TypeError(
                f"a {what} should be {wanted} {self.dtype}, and is {piece.shape} {piece.dtype}: "
                "correct the shape or the dtype that the array declares."
            )

    def pieces(self, space: Workspace, box: Box) -> Iterator[tuple[Box, View]]:
        """Boxes that make up this one, with their elements."""
        yield box, self[box]

    def write(self, box: Box, tile: np.ndarray) -> None:
        lanes.on_callers_thread(partial(self._write, box, tile))

    def _write(self, box: Box, tile: np.ndarray) -> None:
        with self._access("writing", box):
            self.array[box] = tile


Source: TypeAlias = View | Stored


def is_on_gpu(source: Source) -> bool:
    return source.on_gpu if isinstance(source, Stored) else isinstance(source, DeviceView)


def chunks_of(source: Source) -> Shape | None:
    return source.chunks if isinstance(source, Stored) else None


def grain_of(source: Source) -> Shape:
    """The shape of the least that is moved at once: a chunk, or else a page."""
    if chunks := chunks_of(source):
        return chunks
    strides = getattr(source, "strides", None) or views.packed_strides(
        source.shape, source.dtype.itemsize
    )
    return tuple(
        max(min(extent, _PAGE_BYTES // max(abs(stride), 1)), 1)
        for extent, stride in zip(source.shape, strides)
    )


def _copy_on_host(source: np.ndarray, target: np.ndarray) -> None:
    """Threads share the copy, since most of its time goes on the first touch of each page."""
    axis = next((axis for axis, extent in enumerate(target.shape) if extent >= 16), 0)

    def copy(start: int, stop: int) -> None:
        part = (*[slice(None)] * axis, slice(start, stop))
        target[part] = source[part]

    count = target.shape[axis]
    threads.in_pieces(copy, count, math.ceil(count * _BYTES_PER_PIECE / max(target.nbytes, 1)) or 1)


def copy(space: Workspace, source: View, target: View) -> None:
    """Between any two views of one shape."""
    if isinstance(source, np.ndarray) and isinstance(target, np.ndarray):
        _copy_on_host(source, target)
    else:
        space.copy(space.usable(source), target)


def _pieces(space: Workspace, source: Source, region: Region) -> Iterator[tuple[Box, View]]:
    for box in regions.boxes_of(region):
        yield from source.pieces(space, box) if isinstance(source, Stored) else [(box, source[box])]


def gathered(space: Workspace, source: Source, region: Region) -> View:
    """The region as one view, on the same side of the bus as the source."""
    shape, dtype, block = regions.shape_of(region), source.dtype.newbyteorder("="), None
    for box, piece in _pieces(space, source, region):
        if piece.shape == shape:
            return piece
        if block is None:
            block = space.temporary(shape, dtype) if is_on_gpu(source) else np.empty(shape, dtype)
        copy(space, piece, block[regions.within(region, box)])
        del piece  # The next one can take its memory.
    assert block is not None
    return block


def ready(space: Workspace, view: View) -> View:
    """For a shader to read. On the CPU every block is packed, so one compiled loop serves all."""
    if space.on_gpu or not isinstance(view, np.ndarray):
        return space.usable(view)
    if view.flags.carray and view.dtype.isnative:
        return np.asarray(view)
    _copy_on_host(view, block := np.empty(view.shape, view.dtype.newbyteorder("=")))
    return block


def on_host(space: Workspace, view: View) -> np.ndarray:
    if isinstance(view, np.ndarray):
        return view
    copy(space, view, array := np.empty(view.shape, view.dtype.newbyteorder("=")))
    return array


def coordinates_in(space: Workspace, coordinates: Sequence[Source], box: Box) -> list[np.ndarray]:
    """A flat array for each axis, on the host."""
    rows: list[np.ndarray] = []
    for array in coordinates:
        stack = [(range(extent),) for extent in array.shape[: -len(box)]]
        region = (*stack, *((range(part.start, part.stop),) for part in box))
        block = on_host(space, gathered(space, array, region))
        rows += list(block.reshape(-1, math.prod(regions.extents_of(box))))
    return rows


def write(space: Workspace, tile: View, target: Source, box: Box) -> None:
    if isinstance(target, Stored):
        target.write(box, on_host(space, tile))
    else:
        copy(space, tile, target[box])
