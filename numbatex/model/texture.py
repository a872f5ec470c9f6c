"""`TextureUnit`: a texture and its sampler, fetched from on the CPU."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .addressing import coordinate_bits
from .anisotropy import max_log_ratio
from .entry import Result, fetch_entry, gradient_entry
from .formats import channel_kinds, stored_border
from .mipmaps import BASE_LOD, MAX_BIAS, fixed_lod
from .state import ADDRESS_MODES, FETCH, GATHER, SAMPLE, STATE, Memory

Level = tuple[int, int, int, int, int]


class TextureUnit:
    """Fetches from `memory`, which stays live, as the GPU's texture unit does.

    Each of `levels` is (byte offset, row pitch in bytes, width, height, depth), where depth counts
    z slices, layers or cube faces. `address` is in x, y, z order, and `channels` counts those
    stored. The options are taken as valid. Every fetch returns four floats, which hold float32
    values and 32-bit integers exactly.
    """

    def __init__(
        self,
        memory: Memory,
        levels: Sequence[Level],
        *,
        axes: int,
        layered: bool,
        cubemap: bool,
        dtype: np.dtype[Any],
        channels: int,
        filter: str,
        address: Sequence[str],
        normalized_coords: bool,
        read: str,
        srgb: bool,
        border_color: Sequence[float],
        mip_filter: str,
        lod_bias: float,
        lod_range: tuple[float, float],
        max_anisotropy: int,
        seamless: bool,
        gather_flag: bool = False,
    ) -> None:
        dtype = np.dtype(dtype)
        _check_layout(memory, levels, dtype.itemsize * channels)
        kinds = channel_kinds(dtype, channels, read, srgb)
        if seamless and cubemap:  # no footprint leaves the cube
            address = ["clamp"] * 3
        planar = axes == 2 or (axes == 1 and not layered)  # a 1D array is a plane of height 1
        mip_linear = mip_filter == "linear" and len(levels) > 1
        fields = {
            "address": memory.ctypes.data,
            "length": memory.size,
            "axes": axes,
            "cubemap": cubemap,
            "layers": levels[0][4] // (6 if cubemap else 1) if layered else 1,
            "levels": len(levels),
            "channel_bytes": dtype.itemsize,
            "texel_bytes": dtype.itemsize * channels,
            "signed": dtype.kind == "i",
            "channels": channels,
            "kind": kinds,
            "border": [
                stored_border(c, dtype, kind) for c, kind in zip(border_color, kinds, strict=True)
            ],
            "address_x": ADDRESS_MODES[address[0]],
            "address_y": ADDRESS_MODES[address[1]],
            "address_z": ADDRESS_MODES[address[2]],
            "normalized": normalized_coords or cubemap,
            "linear": filter == "linear",
            "mip_linear": mip_linear,
            "filtered": filter == "linear" or mip_linear or (max_anisotropy > 1 and axes < 3),
            "seamless": seamless and cubemap,
            "lod_bias": fixed_lod(min(max(lod_bias, -MAX_BIAS), MAX_BIAS)),
            "min_lod": fixed_lod(lod_range[0]),
            "max_lod": fixed_lod(lod_range[1]),
            "max_log_ratio": max_log_ratio(max_anisotropy) if planar else 0,
        }
        state = np.zeros(1, STATE)
        for name, value in fields.items():
            state[name] = value
        for column, name in enumerate(("offset", "pitch", "width", "height", "depth")):
            state[name][0, : len(levels)] = [level[column] for level in levels]
        plain = len(levels) == 1 and not (layered or cubemap or gather_flag)
        for index, (_, _, width, height, depth) in enumerate(levels):
            bits = coordinate_bits(max(width, height), depth if axes == 3 else 1, plain)
            state["xy_scale"][0, index], state["z_scale"][0, index] = 2.0 ** bits[0], 2.0 ** bits[1]
        self._state, self._memory, self._channels = state, memory, channels
        self._address = state.ctypes.data
        #: Otherwise neither a level of detail nor a gradient can change a result.
        self._has_footprints = len(levels) > 1 or (max_anisotropy > 1 and axes < 3)
        is_plain = not (self._has_footprints or cubemap)
        self._form = is_plain, is_plain and dtype == np.float32 and channels == 1

    @cached_property
    def _fetch(self) -> Callable[..., Result]:
        return fetch_entry(*self._form).call

    @cached_property
    def compiled_address(self) -> int:
        """The state's address, once it leads to all the code that a compiled caller can need."""
        self._state["fetch_entry"] = fetch_entry(*self._form).address
        if self._has_footprints:
            self._state["gradient_entry"] = gradient_entry().address
        return self._address

    def sample(self, x: float, y: float, z: float, layer: int) -> Result:
        """`tex1D` to `texCubemapLayered`. Unused arguments are 0."""
        return self._fetch(self._address, SAMPLE, x, y, z, layer, BASE_LOD, 0, 0, 0)

    def sample_lod(self, x: float, y: float, z: float, layer: int, lod: float) -> Result:
        """The `Lod` forms."""
        return self._fetch(self._address, SAMPLE, x, y, z, layer, lod, 0, 0, 0)

    def sample_grad(
        self,
        x: float,
        y: float,
        z: float,
        layer: int,
        dxx: float,
        dxy: float,
        dxz: float,
        dyx: float,
        dyy: float,
        dyz: float,
    ) -> Result:
        """The `Grad` forms: the three components of dPdx, then those of dPdy."""
        if not self._has_footprints:
            return self.sample(x, y, z, layer)
        footprint = gradient_entry().call(
            self._address, (x, y, z), (dxx, dxy, dxz), (dyx, dyy, dyz)
        )
        return self._fetch(self._address, SAMPLE, x, y, z, layer, *footprint)

    def gather(self, x: float, y: float, component: int, layer: int = 0) -> Result:
        """`tex2Dgather`, and PTX's layered form of it."""
        if not 0 <= component < self._channels:
            raise ValueError(f"component {component} is not one of {self._channels} channels")
        return self._fetch(self._address, GATHER, x, y, component, layer, 0, 0, 0, 0)

    def fetch(self, x: int, y: int, z: int, layer: int) -> Result:
        """One texel of level 0 by its integer coordinates, and 0 outside it or its layers."""
        return self._fetch(self._address, FETCH, x, y, z, layer, 0, 0, 0, 0)


def _check_layout(memory: Memory, levels: Sequence[Level], texel_bytes: int) -> None:
    """The compiled code trusts the layout, so a wrong one must stop here."""
    if memory.dtype != np.uint8 or memory.ndim != 1 or not memory.flags.c_contiguous:
        raise TypeError("a texture's memory must be a contiguous 1D array of uint8")
    for offset, pitch, width, height, depth in levels:
        end = offset + (depth * height - 1) * pitch + width * texel_bytes
        if min(offset, pitch) < 0 or min(width, height, depth) < 1 or end > memory.size:
            raise ValueError(
                f"a level of {width} x {height} x {depth} texels at byte {offset}, with pitch "
                f"{pitch}, does not lie within the texture's {memory.size} bytes"
            )
