"""What the prefilter must do under each of CUDA's address modes."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from numbatex.resamplers.prefilter import Prefilter
from numbatex.sampling.boundaries import MODES
from numbatex.sampling.prefilter import Extension
from numbatex.spec import formats, sampler
from numbatex.spec.geometry import Shape, geometry_of

#: How the samples must go on past each end, so that their coefficients go on as the sampler's
#: address mode continues them. A cubic at an edge texel's centre reaches one coefficient outside,
#: which clamp and mirror both take from that texel. Under border it is the colour, and samples
#: that are odd about that place, like a reflection turned upside down, give just that.
_EXTENSIONS = {
    "clamp": Extension(MODES["reflect"]),
    "mirror": Extension(MODES["reflect"]),
    "wrap": Extension(MODES["grid-wrap"]),
    "border": Extension(MODES["mirror"]._replace(has_constant=1), padding=1, is_odd=True),
}


def _border(color: Any, shape: Shape, axis: int | None, dtype: np.dtype) -> float | np.ndarray:
    """One number, or the colour's real numbers in a shape that broadcasts to the data's parts."""
    count = formats.channel_count(shape[axis]) if axis is not None and np.ndim(color) else 1
    if dtype.kind == "c":
        colours = np.atleast_1d(np.asarray(color, object))
        values = np.array([sampler.border_color(c, dtype, 1, "element") for c in colours])
        if len(values) != count:
            raise ValueError(f"border_color={color!r} does not fit: pass one number, or {count}.")
    else:
        values = np.array(sampler.border_color(color, dtype, count, "element"))
    extents = [count if a == axis else 1 for a in range(len(shape))]
    # No coefficient can cancel a NaN or infinite colour, so it is kept from spreading inward.
    finite = np.where(np.isfinite(values), values, 0).astype(formats.part_dtype(dtype))
    return float(finite.item()) if finite.size == 1 else finite.reshape(*extents, -1)


def _plan(
    shape: Shape, axis: int | None, layered: bool, address: Any, color: Any, dtype: np.dtype
) -> Prefilter:
    axes = [a for a in range(len(shape)) if a != axis]
    geometry = geometry_of(tuple(shape[a] for a in axes), layered, False)
    if axis is not None and not shape[axis]:
        formats.channel_count(0)
    modes = sampler.address_modes(address, geometry.axes)
    extensions = {a: _EXTENSIONS[mode] for a, mode in zip(axes[geometry.outer :], modes)}
    return Prefilter(3, formats.part_dtype(dtype), extensions, _border(color, shape, axis, dtype))


_recent_plan: Callable[..., Prefilter] = lru_cache(64)(_plan)


def plan_for(
    shape: Shape, axis: int | None, layered: bool, address: Any, color: Any, dtype: np.dtype
) -> Prefilter:
    # A cache cannot tell 0.0 from -0.0, so a plan with either colour is made afresh.
    is_key = type(color) is int or (type(color) is float and color != 0)
    is_plain = is_key and type(address) is str and type(layered) is bool
    return (_recent_plan if is_plain else _plan)(shape, axis, layered, address, color, dtype)
