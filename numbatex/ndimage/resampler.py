"""Filling an output from a source, by an affine map or by given coordinates."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from numbatex.launch.arguments import Int64s
from numbatex.ndimage import mappings, splines
from numbatex.ndimage.mappings import Affine
from numbatex.resamplers import map_shaders
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling import boundaries
from numbatex.sampling.resampling import DOUBLE, FIXED_POINT, GIVEN, Extras, Resampling
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import MOST_AXES, Workspace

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


def moving_axes(
    affine: Affine | None, method: Method, given: Shape, shape: Shape
) -> tuple[bool, ...]:
    """An axis whose samples are only copied needs neither taps nor the prefilter."""
    if affine is None or 0 in given:
        return (True,) * len(given)
    interpolates = method.prefilter or method.order <= 1
    moving = [
        axis not in affine.fixed_axes
        and not (interpolates and affine.is_identity(axis) and shape[axis] <= extent)
        for axis, extent in enumerate(given)
    ]
    return tuple(moving)


def prepared_axes(affine: Affine | None, method: Method, rank: int) -> tuple[bool, ...]:
    """All move, as all were filtered. With no prefilter, taps would blend a rotation's planes."""
    fixed = affine.fixed_axes if affine and method.order > 1 and not method.prefilter else ()
    return tuple(axis not in fixed for axis in range(rank))


def coefficients(space: Workspace, source: View, method: Method, moving: Sequence[bool]) -> View:
    axes = [axis for axis, moves in enumerate(moving) if moves]
    if not (method.filters and axes) or 0 in source.shape:
        return source
    work, order, mode = splines.work_dtype(source.dtype), method.order, method.mode
    return splines.filtered(
        space, source, axes, order, mode, work, method.padding, method.cval.real
    )


class Form(NamedTuple):
    """Of the source, which is an array or a texture, and of the output."""

    given: Shape
    dtype: np.dtype
    is_texture: bool
    shape: Shape
    result: np.dtype
    is_paired: bool = False


class _Family(NamedTuple):
    """What the calls of one form have in common, whatever their maps are."""

    #: By the kind of positions.
    shader: Callable[[str], OwnShader]
    boundary: boundaries.Boundary
    constant: int
    allows_fixed_point: bool


@lru_cache(256)
def _family(form: Form, method: Method, moving: tuple[bool, ...], is_negative: bool) -> _Family:
    """``is_negative`` tells a constant of -0.0 from one of 0.0, which the cache would not."""
    order, narrow = method.order * any(moving), max(form.given) < 2**30
    widest = form.dtype if order else max(form.dtype, form.result, key=splines.work_dtype)
    work = splines.work_dtype(widest)

    @cache
    def shader(positions: str) -> OwnShader:
        plan = Resampling(order, moving, positions, work, form.result, narrow)
        has_interior = order <= 1 and all(n > 1 for n, moves in zip(form.given, moving) if moves)
        return map_shaders.resampler(plan, form.is_texture, has_interior, form.is_paired)

    boundary = boundaries.MODES["constant" if 0 in form.given else method.mode]
    # Order 0 has a step at each tie, and must fall on the same side of it as SciPy does.
    allows_fixed_point = narrow and order > 0 and work == np.float32
    constant = splines.constant_bits(method.cval.real, work)
    return _Family(shader, boundary, constant, allows_fixed_point)


def kernel(
    form: Form, affine: Affine | None, method: Method, moving: tuple[bool, ...]
) -> tuple[OwnShader, Int64s]:
    """The shader for one call, and the numbers that it takes."""
    family = _family(form, method, moving, math.copysign(1, method.cval.real) < 0)
    boundary, padding = family.boundary, method.padding
    if affine is None:
        return family.shader(GIVEN), Int64s((*boundary, *Extras(family.constant, padding, 0)))
    if padding:
        affine = affine.padded([padding * moves for moves in moving])
    if affine.stays_inside and 0 not in form.given:
        boundary = boundary._replace(outside=boundaries.KEPT)
    fixed = family.allows_fixed_point and mappings.in_fixed_point(affine, form.shape)
    slack, numbers = fixed or (0, mappings.in_double(affine))
    header = *boundary, *Extras(family.constant, padding, slack)
    return family.shader(FIXED_POINT if fixed else DOUBLE), Int64s((*header, *numbers))


def paired_kernel(
    form: Form, affine: Affine | None, method: Method, moving: tuple[bool, ...]
) -> tuple[OwnShader, tuple[Int64s, Int64s]]:
    """The same for both parts of complex data."""
    (shader, real), (_, imag) = (kernel(form, affine, method.of_part(i), moving) for i in (0, 1))
    return shader, (real, imag)


def as_pairs(out: View) -> View:
    """Complex elements as two channels."""
    return views.as_parts(views.channels_last(out, None))


def is_worth_a_texture(
    given: Shape, shape: Shape, is_affine: bool, order: int, moving: Sequence[bool]
) -> bool:
    count, available = math.prod(shape), math.prod(given)
    if count < _WORTH_A_TEXTURE or not (order and available and all(moving)):
        return False
    return (is_affine or order > 1) and (len(given) <= 2 or count >= available / 2)


def fastest_form(
    space: Workspace,
    source: View,
    affine: Affine | None,
    order: int,
    moving: Sequence[bool],
    shape: Shape,
) -> Any:
    """The source itself, or a texture of it."""
    if not is_worth_a_texture(source.shape, shape, affine is not None, order, moving):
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
    form = Form(source.shape, source.dtype, not hasattr(source, "strides"), out.shape, out.dtype)
    shader, numbers = kernel(form, affine, method, moving)
    shader.run(space.stream, (source, coordinates, numbers), out)


def resample_pair(
    space: Workspace,
    sources: Sequence[View],
    where: Affine | tuple[View, ...],
    method: Method,
    moving: tuple[bool, ...],
    out: View,
) -> None:
    """Complex data in one pass, since a pass for each part would move all of the memory twice."""
    affine, coordinates = (where, ()) if isinstance(where, Affine) else (None, where)
    parts = as_pairs(out)
    form = Form(sources[0].shape, sources[0].dtype, False, out.shape, parts.dtype, True)
    shader, numbers = paired_kernel(form, affine, method, moving)
    shader.run(space.stream, (tuple(sources), coordinates, numbers), parts, channel_axis=-1)
