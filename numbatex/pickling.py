"""Pickles, by value. They are rebuilt through the public constructors, on any back end.

Stored pickles name the ``load`` function here and hold only Python's own types, so that function
must stay, and must go on reading every version that was ever written.
"""

import pickle
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from numbatex.errors import ForkedError, TooLargeError
from numbatex.handle import CPU, SIMULATED, Device, reduce
from numbatex.host import contexts
from numbatex.host.array import CudaArray, array_of
from numbatex.host.backend import AnyLevel, Level, LinearMemory, Memory, Storage, TextureObject
from numbatex.host.linear import pitched_array
from numbatex.host.texture import Surface, Texture
from numbatex.host.texture_set import TextureSet
from numbatex.spec.geometry import ARRAY_GEOMETRIES, LINEAR, Shape

#: Version 2 adds the kind of device to each array, the option ``sliced``, and complex64. In
#: version 3, a prepared array holds its samples in place of its coefficients.
VERSION = 3
Reduced = tuple[Any, ...]


def _reduced(kind: str, **state: object) -> Reduced:
    return load, (VERSION, kind, state)


def as_bytes(texels: np.ndarray) -> bytes:
    return texels.astype(texels.dtype.newbyteorder("<"), copy=False).tobytes()


def as_texels(data: bytes, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return (
        np.frombuffer(data, np.dtype(dtype).newbyteorder("<"))
        .astype(dtype, copy=False)
        .reshape(shape)
    )


def _reduced_memory(kind: str, memory: Memory, **texels: object) -> Reduced:
    layout = memory.layout
    state = {
        "geometry": layout.geometry.name,
        "shape": layout.shape,
        "dtype": layout.user_dtype.name,
        "device": CPU if memory.context.device == CPU else contexts.CUDA,
    }
    return _reduced(kind, **state, channels=layout.user_channels, **texels)


@reduce.register
def _reduce_storage(storage: Storage) -> Reduced:
    storage.context.synchronize()  # A kernel on any stream may be writing to it.
    levels = (array_of(Level(storage, index)) for index in range(storage.layout.levels))
    texels = [as_bytes(level.copy_to_host(stream=0)) for level in levels]
    return _reduced_memory("array", storage, levels=texels)


@reduce.register
def _reduce_device_array(memory: LinearMemory) -> Reduced:
    memory.context.synchronize()
    texels = as_bytes(memory.context.download(memory))
    return _reduced_memory("device array", memory, texels=texels)


def _load_array(
    geometry: str, shape: Shape, dtype: str, channels: int, levels: list[bytes], device: Device
) -> CudaArray:
    kind = ARRAY_GEOMETRIES[geometry]
    array = CudaArray(
        shape,
        dtype,
        channels=channels,
        layered=kind.layered,
        cubemap=kind.cubemap,
        levels=len(levels),
        device=device,
    )
    for index, data in enumerate(levels):
        level = array.level(index)
        level.copy_from(as_texels(data, dtype, (*level.shape, channels)), stream=0)
    return array


def _load_device_array(
    geometry: str, shape: Shape, dtype: str, channels: int, texels: bytes, device: Device
) -> Any:
    data = as_texels(texels, dtype, (*shape, channels) if channels > 1 else shape)
    if geometry == LINEAR.name:
        with contexts.OnDevice(device) as context:
            return context.upload(data)
    array = pitched_array(shape, dtype, channels=channels, device=device)
    if device == CPU:
        array[...] = data
    else:
        array.copy_to_device(data, stream=0)
    return array


def _place(source: AnyLevel | LinearMemory) -> dict[str, Memory | int | None]:
    if isinstance(source, Level):
        return {"memory": source.storage, "level": source.index}
    return {"memory": source, "level": None}


@reduce.register
def _reduce_array(array: CudaArray) -> Reduced:
    return _reduced("view", **_place(array._resource))


def _load_view(memory: CudaArray, level: int | None) -> CudaArray:
    return memory if level is None else memory.level(level)


@reduce.register
def _reduce_surface(surface: Surface) -> Reduced:
    return _reduced("surface", **_place(surface._resource.source))


def _texture_state(texture: TextureObject) -> dict[str, Any]:
    layout = texture.layout
    format = {"geometry": layout.geometry.name, "channels": layout.user_channels}
    return {**_place(texture.source), **format, "options": dict(vars(texture.sampler))}


@reduce.register
def _reduce_texture(texture: Texture) -> Reduced:
    return _reduced("texture", **_texture_state(texture._resource))


def _load_texture(
    memory: Any, level: int | None, geometry: str, channels: int, options: dict[str, Any]
) -> Texture:
    if isinstance(memory, CudaArray):
        return Texture(_load_view(memory, level), **options)
    axis = -1 if channels > 1 else None
    device: Device = CPU if isinstance(memory, np.ndarray) else "cuda"
    if geometry == LINEAR.name:
        return Texture.from_linear(
            memory, channel_axis=axis, read=options["read"], srgb=options["srgb"], device=device
        )
    return Texture.from_pitched(memory, channel_axis=axis, device=device, **options)


@reduce.register
def _reduce_set(textures: TextureSet) -> Reduced:
    members = textures._resource.members[:-1]  # The last is the blank one for indices outside.
    return _reduced("set", members=[_texture_state(member) for member in members])


_LOADERS: dict[str, Callable[..., object]] = {
    "array": _load_array,
    "device array": _load_device_array,
    "view": _load_view,
    "surface": lambda **place: Surface(_load_view(**place)),
    "texture": _load_texture,
    "set": lambda members: TextureSet(_load_texture(**member) for member in members),
}


class DamagedPickleError(pickle.UnpicklingError, ValueError):
    """A pickle's contents are not what any release writes."""


class _LoadedAfterFork:
    """Stands for an object in a forked child, and raises when it is used.

    Raising while it loads would kill a pool's worker, and the pool would wait for ever.
    """

    def _refuse(self, *arguments: object) -> NoReturn:
        raise ForkedError

    __getattr__ = __getitem__ = __len__ = __enter__ = __exit__ = __reduce_ex__ = _refuse


def _holds_forked(state: Any) -> bool:
    places = state.get("members", [state])
    return any(type(place.get("memory")) is _LoadedAfterFork for place in places)


def destination(copied_on: Device, setting: object, made_on: object) -> object:
    """The device to load on. ``setting`` is the environment's."""
    choices = copied_on, setting, contexts.CUDA if SIMULATED else made_on
    return next(choice for choice in choices if choice is not None)


def loaded(version: int, kind: str, rebuild: Callable[[object], object]) -> object:
    """Call ``rebuild`` with the environment's device, and say what is wrong if it fails."""
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"this pickle has format version {version}, and this numbatex reads up to version "
            f"{VERSION}: upgrade numbatex."
        )
    setting = contexts.from_environment()  # A wrong one must not pass for damage.
    try:
        if version not in range(1, VERSION + 1):
            raise ValueError(f"there is no format version {version!r}")
        return rebuild(setting)
    except ForkedError:
        return _LoadedAfterFork()
    except TooLargeError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamagedPickleError(
            f"this pickle of a numbatex {kind} is damaged ({type(error).__name__}: {error}). "
            "Load an intact copy, or pickle the object again. Open such files in binary mode."
        ) from error


def load(version: int, kind: str, state: dict[str, Any], device: Device = None) -> object:
    """Only a copy passes ``device``."""

    def rebuild(setting: object) -> object:
        if kind not in ("array", "device array"):
            return _LoadedAfterFork() if _holds_forked(state) else _LOADERS[kind](**state)
        made_on = state["device"] if version > 1 else contexts.CUDA
        return _LOADERS[kind](**state | {"device": destination(device, setting, made_on)})

    return loaded(version, kind, rebuild)
