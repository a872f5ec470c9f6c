"""A launch's texture reads and its writes to the same memory, which the hardware does not order.

Which texels a fetch depends on is the model's business. So each fetch is replayed, after the
launch, on a twin texture that holds one where something was written and zero elsewhere.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from numbatex.errors import SanitizerError
from numbatex.sanitizer.access import Access, current_access
from numbatex.sanitizer.shared_memory import addresses_of

if TYPE_CHECKING:  # The model is imported only once a texture exists.
    from numbatex.model.memory import TextureMemory
    from numbatex.model.surface import SurfaceUnit
    from numbatex.model.texture import TextureUnit

#: A method of the model's texture unit, and its arguments.
Fetch = tuple[str, tuple[Any, ...]]


def _twin(memory: "TextureMemory", offsets: list[int]) -> "TextureUnit":
    """A texture like that one which is 1 in the texels at those byte offsets, and else 0."""
    size = memory.layout.itemsize
    mask = np.zeros(memory.bytes.size // size, np.float32)
    mask[np.array(offsets) // size] = 1
    return replace(
        memory,
        bytes=mask.view(np.uint8),
        levels=[(at // size * 4, row // size * 4, w, h, d) for at, row, w, h, d in memory.levels],
        layout=replace(memory.layout, dtype=mask.dtype, channels=1),
        sampler=replace(memory.sampler, read="element", srgb=False, border_color=(0,)),
    ).unit()


def _reads_written(twin: "TextureUnit", fetch: Fetch) -> bool:
    method, arguments = fetch
    return any(getattr(twin, method)(*arguments)[: 4 if method == "gather" else 1])


def _texel_at(memory: "TextureMemory", offset: int) -> str:
    """How a message names the texel at a byte offset."""
    level = max(index for index, (at, *_) in enumerate(memory.levels) if at <= offset)
    start, pitch = memory.levels[level][:2]
    row, column = divmod(offset - start, pitch)
    shape = memory.layout.level(level).shape
    index = np.unravel_index(row * shape[-1] + column // memory.layout.itemsize, shape)
    element = f"element {list(map(int, index))}"
    return f"{element} of level {level}" if len(memory.levels) > 1 else element


class _WatchedTexture:
    def __init__(self, unit: "TextureUnit") -> None:
        self.unit = unit
        self.fetches: dict[Fetch, Access] = {}

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def fetch(*arguments: Any) -> Any:
            # The twin has one channel.
            key = method, (*arguments[:2], 0, *arguments[3:]) if method == "gather" else arguments
            self.fetches.setdefault(key, current_access("reads"))
            return getattr(self.unit, method)(*arguments)

        return fetch


class _WatchedSurface:
    def __init__(self, unit: "SurfaceUnit", writes: dict[int, Access]) -> None:
        self.unit, self.writes = unit, writes

    def _check(self, verb: str, x: int, y: int, z: int, width: int, boundary: str) -> Any:
        if x % width:
            raise SanitizerError(
                f"misaligned surface access: byte offset x={x} (y={y}, z or layer={z}) is not a "
                f"multiple of the access's width, {width}: {current_access(verb)}. x counts "
                "bytes: multiply by surf.itemsize, or use a subscript."
            )
        try:
            return self.unit.locate(x, y, z, width, boundary)
        except SanitizerError as error:
            raise type(error)(f"{error} Here {current_access(verb)}.") from None

    def read(self, x: int, y: int, z: int, dtype: DTypeLike, count: int, boundary: str) -> Any:
        self._check("reads", x, y, z, np.dtype(dtype).itemsize * count, boundary)
        return self.unit.read(x, y, z, dtype, count, boundary)

    def write(self, x: int, y: int, z: int, dtype: DTypeLike, values: Any, boundary: str) -> None:
        place = self._check("writes", x, y, z, np.dtype(dtype).itemsize * len(values), boundary)
        if place is not None:
            _note(self.writes, self.unit.rows[place], ...)
        self.unit.write(x, y, z, dtype, values, boundary)


def _note(writes: dict[int, Access], array: np.ndarray, index: Any) -> None:
    access = current_access("writes")
    for start in addresses_of(array, index).ravel().tolist():
        for address in range(start, start + array.itemsize):
            writes.setdefault(address, access)


class Coherence:
    """Stands between one launch and the units of its textures and surfaces."""

    def __init__(self, resources: Iterable[Any]) -> None:
        self._writes: dict[int, Access] = {}
        self._units = {resource: resource.unit for resource in resources}
        #: The memory of each texture, and the fetches from it.
        self._textures: dict[TextureMemory, dict[Fetch, Access]] = {}
        for resource, unit in self._units.items():
            if hasattr(resource, "sampler"):
                resource.unit = _WatchedTexture(unit)
                self._textures[resource.memory] = resource.unit.fetches
            else:
                resource.unit = _WatchedSurface(unit, self._writes)
        # fill, flat and ufunc outputs bypass __setitem__, and show only as changed bytes.
        self._before = {t: t.bytes.copy() for t in self._textures if t.in_place}

    def note_assignment(self, array: np.ndarray, index: Any) -> None:
        """A kernel assigns to ``array[index]``, in device memory."""
        plain = isinstance(array, np.ndarray) and not isinstance(index, str)
        if plain and any(np.may_share_memory(array, texture.bytes) for texture in self._before):
            _note(self._writes, array, index)

    def restore(self) -> None:
        for resource, unit in self._units.items():
            resource.unit = unit

    def verify(self) -> None:
        addresses = np.fromiter(self._writes, np.int64)
        for texture in self._textures:
            offsets = addresses - texture.bytes.ctypes.data
            written = set(offsets[(offsets >= 0) & (offsets < texture.bytes.size)].tolist())
            if texture in self._before:
                written.update(np.flatnonzero(self._before[texture] != texture.bytes).tolist())
            if written and self._textures[texture]:
                self._verify_texture(texture, sorted(written))

    def _verify_texture(self, texture: "TextureMemory", written: list[int]) -> None:
        twin = _twin(texture, written)
        for fetch, reader in self._textures[texture].items():
            if not _reads_written(twin, fetch):
                continue
            while len(written) > 1:
                lower = written[: len(written) // 2]
                is_lower = _reads_written(_twin(texture, lower), fetch)
                written = lower if is_lower else written[len(lower) :]
            writer = self._writes.get(texture.bytes.ctypes.data + written[0])
            texel = _texel_at(texture, written[0])
            raise SanitizerError(
                f"texture read of memory that the same launch writes: {texel}: {reader}, and "
                f"{writer or 'a whole-array operation writes it'}. A texture sees writes only in "
                "a later launch: use two arrays, or read through the surface."
            )
