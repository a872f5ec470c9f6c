"""Where a texture's texels lie in host memory, and the texture unit that reads them there."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from numbatex.model.texture import Level, TextureUnit
from numbatex.spec.layout import Layout
from numbatex.spec.limits import H100, can_gather
from numbatex.spec.sampler import Sampler


@dataclass(frozen=True, eq=False)
class TextureMemory:
    bytes: np.ndarray
    levels: list[Level]
    layout: Layout
    sampler: Sampler
    #: The bytes belong to a user's array, which a kernel can also write to.
    in_place: bool

    def unit(self) -> TextureUnit:
        layout, sampler = self.layout, self.sampler
        options: dict[str, Any] = vars(sampler) | {
            "address": sampler.hardware_address(),
            "border_color": sampler.hardware_border(),
            "lod_range": sampler.hardware_lod_range(layout.levels),
        }
        del options["sliced"]  # The hardware sees only the layers.
        return TextureUnit(
            self.bytes,
            self.levels,
            axes=layout.geometry.axes,
            layered=layout.geometry.layered,
            cubemap=layout.geometry.cubemap,
            dtype=layout.dtype,
            channels=layout.stored_channels,
            gather_flag=not self.in_place and can_gather(layout, H100),
            **options,
        )
