"""Filling an output from a source, by an affine map or by given coordinates."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numbatex.launch.arguments import Int64s
from numbatex.ndimage import kernels, mappings, splines
from numbatex.ndimage.mappings import Affine
from numbatex.ndimage.workspace import MOST_AXES, Workspace
from numbatex.rules.interpolation import boundaries
from numbatex.rules.interpolation.resampling import DOUBLE, FIXED_POINT, GIVEN, Extras, Resampling
from numbatex.runtime.views import View
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape

#: Below this many elements, making or finding a texture takes longer than it saves.
_WORTH_A_TEXTURE = 1 << 21


class Method(NamedTuple):
    order: int
    mode: str
    cval: complex
    prefilter: bool

    @property
    def filters(self) -> bool:
        return self.prefilter and self.order > 1

    @property
    def padding(self) -> int:
        return boundaries.PADDING * (self.filters and not boundaries.MODES[self.mode].laps)

    def of_part(self, part: int) -> "Method":
        """For the real or the imaginary part of the data."""
        return Method(self.order, self.mode, (self.cval.real, self.cval.imag)[part], self.prefilter)


@lru_cache(256)
def moving_axes(
    affine: Affine | None, method: Method, given: Shape, shape: Shape
) -> tuple[bool, ...]:
    """An axis whose samples are only copied needs neither taps nor the prefilter."""
    if affine is None or 0 in given:
        return (True,) * len(given)
    interpolates = method.prefilter or method.order <= 1
    return tuple(
        axis not in affine.fixed_axes
        and not (interpolates and affine.is_identity(axis) and shape[axis] <= extent)
        for axis, extent in enumerate(given)
    )


def coefficients(space: Workspace, source: View, method: Method, moving: Sequence[bool]) -> View:
    axes = [axis for axis, moves in enumerate(moving) if moves]
    if not (method.filters and axes) or 0 in source.shape:
        return source
    work, order, mode = splines.work_dtype(source.dtype), method.order, method.mode
    return splines.filtered(
        space, source, axes, order, mode, work, method.padding, method.cval.real
    )


class _Form(NamedTuple):
    """Of the source, which is an array or a texture, and of the output."""

    given: Shape
    dtype: np.dtype
    is_texture: bool
    shape: Shape
    result: np.dtype


@lru_cache(256)
def _kernel(
    form: _Form, affine: Affine | None, method: Method, moving: tuple[bool, ...], is_negative: bool
) -> tuple[OwnShader, Int64s]:
    """``is_negative`` tells a constant of -0.0 from one of 0.0, which the cache would not."""
    order, narrow = method.order * any(moving), max(form.given) < 2**30
    work = splines.work_dtype(
        form.dtype if order else max(form.dtype, form.result, key=splines.work_dtype)
    )
    boundary, positions, slack, numbers = boundaries.MODES[method.mode], GIVEN, 0, list[int]()
    if affine is not None:
        affine = affine.padded([method.padding * moves for moves in moving])
        # Order 0 has a step at each tie, and must fall on the same side of it as SciPy does.
        fixed = (
            narrow and order and work == np.float32 and mappings.in_fixed_point(affine, form.shape)
        )
        positions = FIXED_POINT if fixed else DOUBLE
        slack, numbers = fixed or (0, list(mappings.in_double(affine)))
        boundary = boundary._replace(outside=boundaries.KEPT) if affine.stays_inside else boundary
    if 0 in form.given:
        boundary = boundaries.MODES["constant"]
    extras = Extras(splines.constant_bits(method.cval.real, work), method.padding, slack)
    plan = Resampling(order, moving, positions, work, form.result, narrow)
    return kernels.resampler(plan, form.is_texture), Int64s((*boundary, *extras, *numbers))


def fastest_form(
    space: Workspace,
    source: View,
    affine: Affine | None,
    order: int,
    moving: Sequence[bool],
    shape: Shape,
) -> Any:
    """The source itself, or a texture of it."""
    count, available = math.prod(shape), math.prod(source.shape)
    if count < _WORTH_A_TEXTURE or not (order and available and all(moving)):
        return source
    if (affine is None and order == 1) or (source.ndim > 2 and count < available / 2):
        return source
    return space.texture(source, affine.rows_crossed() if affine else 0, order) or source


def resample(
    space: Workspace,
    source: Any,
    where: Affine | tuple[View, ...],
    method: Method,
    moving: tuple[bool, ...],
    out: View,
) -> None:
    """``source`` holds real coefficients, with the method's padding."""
    if out.ndim > MOST_AXES:
        for index in np.ndindex(out.shape[:-MOST_AXES]):
            part = where.at(index) if isinstance(where, Affine) else tuple(c[index] for c in where)
            resample(space, source, part, method, moving, out[index])
        return
    affine, coordinates = (where, ()) if isinstance(where, Affine) else (None, where)
    form = _Form(source.shape, source.dtype, not hasattr(source, "strides"), out.shape, out.dtype)
    shader, numbers = _kernel(form, affine, method, moving, math.copysign(1, method.cval.real) < 0)
    shader.run(space.stream, (source, coordinates, numbers), out)
