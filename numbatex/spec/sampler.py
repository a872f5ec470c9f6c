"""Sampler options and their rules. The driver accepts most nonsense silently, so we check."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, SupportsComplex, SupportsFloat, TypedDict, get_args

import numpy as np

from numbatex.spec import checks, formats
from numbatex.spec.geometry import GEOMETRIES, LINEAR, Geometry

AddressMode = Literal["clamp", "border", "wrap", "mirror"]
#: One mode for all spatial axes, or one for each of them in NumPy order.
Address = AddressMode | tuple[AddressMode, ...] | list[AddressMode]
Filter = Literal["point", "linear"]
ReadMode = Literal["element", "normalized"]
#: One number for all channels, or one for each.
Color = SupportsComplex | SupportsFloat | Sequence[SupportsFloat]
ADDRESS_MODES, FILTERS, READ_MODES = get_args(AddressMode), get_args(Filter), get_args(ReadMode)


class SamplerOptions(TypedDict, total=False):
    """The sampling keywords of ``Texture``, for the functions that pass them on."""

    filter: Filter
    address: Address
    normalized_coords: bool
    read: ReadMode
    srgb: bool
    border_color: Color
    mip_filter: Filter
    lod_bias: float
    lod_range: tuple[float, float] | None
    max_anisotropy: int
    seamless: bool
    sliced: bool


def layer_modes(address: tuple[str, ...]) -> tuple[str, str]:
    """The hardware's modes for y and x within the layers of a sliced texture.

    A kernel can learn the border colour only by a fetch outside a layer. So if z alone has a
    border, y is given one too, and the kernel has to apply y's own mode itself.
    """
    z, y, x = address
    return ("border" if z == "border" and x != "border" else y), x


@dataclass(frozen=True, eq=False)
class Sampler:
    """The keyword arguments of ``Texture``. Once checked, per-axis options are tuples."""

    filter: str = "point"
    address: Any = "clamp"
    normalized_coords: bool = False
    read: str = "element"
    srgb: bool = False
    border_color: Any = 0
    mip_filter: str = "point"
    lod_bias: float = 0.0
    lod_range: tuple[float, float] | None = None
    max_anisotropy: int = 1
    seamless: bool = False
    sliced: bool = False

    def hardware_address(self) -> tuple[str, ...]:
        """Modes for x, y and z. A border on an unused axis would halve filtered values."""
        modes = layer_modes(self.address) if self.sliced else self.address
        return (*reversed(modes), "clamp", "clamp")[:3]

    def hardware_border(self) -> tuple[float, ...]:
        return (*self.border_color, 0, 0, 0)[:4]

    def hardware_lod_range(self, levels: int) -> tuple[float, float]:
        low, high = self.lod_range or (0, levels - 1)
        return float(min(low, levels - 1)), float(min(high, levels - 1))


OPTIONS = tuple(field.name for field in fields(Sampler))


def returns_floats(dtype: np.dtype, read: str) -> bool:
    return dtype.kind in "fc" or read == "normalized"


def address_modes(address: object, axes: int) -> tuple[str, ...]:
    modes = tuple(address) if isinstance(address, tuple | list) else (address,) * axes
    if len(modes) != axes:
        raise ValueError(
            f"address={address!r} has {len(modes)} modes, and the data has {axes} spatial "
            f"axes: pass one mode, or {axes} in NumPy order. Layers and channels have none."
        )
    return tuple(checks.choice("address", mode, ADDRESS_MODES) for mode in modes)


def border_color(color: Any, dtype: np.dtype, channels: int, read: str) -> tuple[float, ...]:
    if dtype.kind == "c" and channels == 1 and isinstance(color, numbers.Complex):
        color = color.real, color.imag
    if dtype.kind == "c":  # The pair of a number's parts is accepted too, as a pickle holds that.
        return border_color(color, formats.part_dtype(dtype), 2, read)
    per_channel = isinstance(color, tuple | list) or np.ndim(color) == 1
    values = tuple(checks.real("border_color", v) for v in (color if per_channel else [color]))
    if per_channel and len(values) != channels:
        raise ValueError(
            f"border_color={color!r} has {len(values)} values, and a texel has {channels} "
            f"channels: pass one number, or {channels}."
        )
    if dtype.kind == "f":
        high = float(np.finfo(dtype).max)
        low, rule = -high, f"{dtype} holds {-high} to {high}"
    elif read == "normalized":
        low, high = (-1 if dtype.kind == "i" else 0), 1
        rule = f"a normalized read of {dtype} returns {low} to 1"
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        rule = f"{dtype} holds whole numbers from {low} to {high}"
    for value in values:
        held = low <= value <= high or (dtype.kind == "f" and not math.isfinite(value))
        if not held or not (returns_floats(dtype, read) or value.is_integer()):
            raise ValueError(
                f"border_color={color!r} is outside the texel format's range: {rule}. "
                "Give the colour in the units that a fetch returns."
            )
    if not returns_floats(dtype, read):
        values = tuple(map(int, values))
    return values if per_channel else values * channels


def _lod_range(value: object) -> tuple[float, float] | None:
    if value is None:
        return None
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"lod_range={value!r} is no pair: pass (lowest, highest), or None.")
    low, high = (checks.real("lod_range", end) for end in value)
    if not 0 <= low <= high:
        raise ValueError(
            f"lod_range={value!r} is not a range of levels: it needs 0 <= lowest <= highest. "
            "None means every level."
        )
    return low, high


def _require_readable(sampler: Sampler, dtype: np.dtype) -> None:
    can_normalize = dtype.kind in "iu" and dtype.itemsize <= 2
    if sampler.read == "normalized" and not can_normalize:
        raise ValueError(
            f'read="normalized" does not apply to {dtype}: only 8 and 16-bit integers can be '
            'normalized. Use read="element", with dtype=np.float32 if you need floats.'
        )
    if sampler.srgb and (dtype != np.uint8 or sampler.read != "normalized"):
        raise ValueError(
            f'srgb=True does not apply to {dtype} with read="{sampler.read}": the hardware '
            'decodes sRGB only from uint8 with read="normalized". Use those, or srgb=False.'
        )
    blending = [f'{k}="linear"' for k in ("filter", "mip_filter") if vars(sampler)[k] == "linear"]
    if sampler.max_anisotropy > 1:
        blending.append(f"max_anisotropy={sampler.max_anisotropy}")
    if blending and not returns_floats(dtype, sampler.read):
        fix = 'read="normalized" or dtype=np.float32' if can_normalize else "dtype=np.float32"
        raise ValueError(
            f'{blending[0]} does not apply to {dtype} with read="element": the hardware blends '
            f"only what it returns as floats. Pass {fix}, or use nt.interp.linear in the kernel."
        )


def _require_addressable(sampler: Sampler, geometry: Geometry, levels: int) -> None:
    if sampler.seamless and not geometry.cubemap:
        raise ValueError(
            f"seamless=True does not apply to a {geometry.name} texture: it filters across the "
            "faces of a cubemap. Pass cubemap=True, or leave it out."
        )
    if sampler.normalized_coords or geometry.cubemap:
        return
    for mode in sampler.address:
        if mode in ("wrap", "mirror"):
            raise ValueError(
                f'address="{mode}" needs normalized coordinates: without them CUDA silently '
                'clamps. address="clamp" reproduces C++ code that asks for this; '
                f"normalized_coords=True really {mode}s, with coordinates from 0 to 1."
            )
    if levels > 1:
        raise ValueError(
            f"a texture over {levels} mip levels needs normalized coordinates, as the levels "
            "differ in size: pass normalized_coords=True, or use array.level(0) alone."
        )


def _require_sliceable(geometry: Geometry, levels: int) -> None:
    if geometry.name not in ("3d", "2d_layered"):
        raise ValueError(
            f"sliced=True does not apply to a {geometry.name} texture: it keeps a volume of shape "
            "(d, h, w) as a stack of layers. Leave it out."
        )
    if levels > 1:
        raise ValueError(
            f"a sliced texture has no mipmaps, and got {levels} levels: leave levels= out, or "
            "use array.level(0) alone."
        )


def checked_sampler(
    geometry: Geometry, dtype: np.dtype, channels: int, levels: int, options: Mapping[str, Any]
) -> Sampler:
    for name in options:
        if name not in OPTIONS:
            raise TypeError(checks.not_a_choice("option", name, OPTIONS))
    given = Sampler(**options)
    if sliced := checks.flag("sliced", given.sliced):
        _require_sliceable(geometry, levels)
        geometry = GEOMETRIES["3d"]
    read = checks.choice("read", given.read, READ_MODES)
    sampler = Sampler(
        filter=checks.choice("filter", given.filter, FILTERS),
        address=address_modes(given.address, geometry.axes),
        normalized_coords=checks.flag("normalized_coords", given.normalized_coords),
        read=read,
        srgb=checks.flag("srgb", given.srgb),
        border_color=border_color(given.border_color, dtype, channels, read),
        mip_filter=checks.choice("mip_filter", given.mip_filter, FILTERS),
        lod_bias=checks.real("lod_bias", given.lod_bias),
        lod_range=_lod_range(given.lod_range),
        max_anisotropy=checks.integer("max_anisotropy", given.max_anisotropy),
        seamless=checks.flag("seamless", given.seamless),
        sliced=sliced,
    )
    if not -15 <= sampler.lod_bias <= 15:
        raise ValueError(
            f"lod_bias={sampler.lod_bias} is outside the hardware's range: pass -15 to 15."
        )
    if not 1 <= sampler.max_anisotropy <= 16:
        raise ValueError(
            f"max_anisotropy={sampler.max_anisotropy} is outside the hardware's range: "
            "pass 1 (off) to 16."
        )
    if geometry is LINEAR:
        _require_unsampled(sampler)
    _require_readable(sampler, dtype)
    _require_addressable(sampler, geometry, levels)
    return sampler


def _require_unsampled(sampler: Sampler) -> None:
    plain = Sampler(
        address=("clamp",),
        read=sampler.read,
        srgb=sampler.srgb,
        border_color=(0,) * len(sampler.border_color),
    )
    for name in OPTIONS:
        if vars(sampler)[name] != vars(plain)[name]:
            raise ValueError(
                f"{name}={vars(sampler)[name]!r} does not apply to linear memory, which is read "
                'by index and takes only read= and srgb=. Use a "1d" texture to sample.'
            )
