"""What a kernel knows about a handle when it is compiled. Anything else may vary at run time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from numbatex.spec import checks, formats
from numbatex.spec.geometry import ARRAY_GEOMETRIES, GEOMETRIES, LINEAR, Geometry
from numbatex.spec.sampler import Sampler, checked_sampler, returns_floats

#: The sampler's options that change a kernel's code.
OPTIONS_IN_TYPE = "read", "filter", "address", "normalized_coords", "sliced"


class Description(NamedTuple):
    """Plain strings and numbers, so that it hashes quickly at each launch and pickles."""

    #: "texture", "surface" or "texture set".
    role: str
    geometry_name: str
    #: This and the channels are the hardware's, for which a complex64 is two float32.
    dtype_name: str
    channels: int
    read: str = "element"
    filter: str = "point"
    #: In NumPy order.
    address: tuple[str, ...] = ()
    normalized_coords: bool = False
    is_complex: bool = False
    #: Its geometry is "3d", and its memory is a stack of 2D layers.
    sliced: bool = False
    #: False if CUDA promises no gathers from its memory, and its GPU does not give them anyway.
    may_gather: bool = True

    @property
    def geometry(self) -> Geometry:
        return GEOMETRIES[self.geometry_name]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.dtype_name)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize * formats.stored_channels(self.channels)

    @property
    def fetched_dtype(self) -> np.dtype:
        return np.dtype("float32") if returns_floats(self.dtype, self.read) else self.dtype

    @property
    def attributes(self) -> dict[str, Any]:
        """Those of a texture or a surface that are constants in a kernel."""
        dtype, channels = (formats.COMPLEX64, 1) if self.is_complex else (self.dtype, self.channels)
        return {"ndim": self.geometry.rank, "dtype": dtype, "channels": channels}

    def not_a_number(self) -> str:
        """The message for a handle that is used as a number or as an array."""
        name = {"texture": "tex", "surface": "surf"}.get(self.role, "textures[i]")
        return (
            f"a {self.role} is a handle, and neither a number nor an array. In a kernel, read a "
            f"texel with a subscript, such as {name}[y, x]. On the host, use .array.copy_to_host()."
        )

    def no_atomics(self) -> str:
        return (
            f"cuda.atomic takes an array, got a {self.role}: a GPU has no atomics on texels. "
            "Add into a device array, and then pass that to array.copy_from."
        )

    def __str__(self) -> str:
        texel = "complex64" if self.is_complex else f"{self.dtype_name} x {self.channels}"
        parts = [f"sliced {self.geometry_name}" if self.sliced else self.geometry_name, texel]
        if self.role != "surface":
            parts += [f"read={self.read}", f"filter={self.filter}"]
            parts += [f"address={'/'.join(self.address)}"]
            parts += [f"normalized_coords={self.normalized_coords}"]
        if not self.may_gather:
            parts.append("without gathers")
        return f"{self.role}({', '.join(parts)})"


def _described(role: str, geometry: Geometry, dtype: np.dtype, channels: int) -> Description:
    stored, count = formats.hardware_format(dtype, channels)
    return Description(role, geometry.name, stored.name, count, is_complex=dtype.kind == "c")


def of_texture(geometry: Geometry, dtype: np.dtype, channels: int, sampler: Sampler) -> Description:
    geometry = GEOMETRIES["3d"] if sampler.sliced else geometry
    in_type = {name: getattr(sampler, name) for name in OPTIONS_IN_TYPE}
    return _described("texture", geometry, dtype, channels)._replace(**in_type)


def of_surface(geometry: Geometry, dtype: np.dtype, channels: int) -> Description:
    return _described("surface", geometry, dtype, channels)


def checked_texture(
    name: str, dtype: object, channels: object, options: Mapping[str, object]
) -> Description:
    geometry = GEOMETRIES[checks.choice("geometry", name, GEOMETRIES)]
    dtype, channels = formats.texel_dtype(dtype), formats.channel_count(channels)
    if geometry is LINEAR:
        formats.refuse_three_channels("a texture over linear memory", channels)
    sampler = checked_sampler(geometry, dtype, channels, 1, options)
    return of_texture(geometry, dtype, channels, sampler)


def checked_surface(name: str, dtype: object, channels: object) -> Description:
    geometry = ARRAY_GEOMETRIES[checks.choice("geometry", name, ARRAY_GEOMETRIES)]
    return of_surface(geometry, formats.texel_dtype(dtype), formats.channel_count(channels))
