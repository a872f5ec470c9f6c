"""SciPy's five resampling functions. Each checks its own arguments, and makes the map."""

import math
import operator
import warnings
from functools import cache, lru_cache
from typing import Any

import numpy as np

from numbatex.handle import Device
from numbatex.ndimage import kinds, outputs
from numbatex.ndimage.angles import cosine_and_sine
from numbatex.ndimage.calls import CVAL, MODE, ORDER, PREFILTER
from numbatex.ndimage.direct import call_for
from numbatex.ndimage.parameters import as_given, checked_affine, live_affine, live_shift, per_axis
from numbatex.ndimage.repeats import repeating
from numbatex.resamplers.affine import Affine
from numbatex.spec.geometry import Shape


@repeating
def map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = ORDER,
    mode: str = MODE,
    cval: complex = CVAL,
    prefilter: bool = PREFILTER,
    *,
    device: Device = None,
    stream: object = None,
    max_memory: int | None = None,
    chunks: Any = None,
) -> Any:
    """Interpolate ``input`` at any positions.

    :param input: An array of any rank, or the result of :func:`prepare`.
    :param coordinates: An array whose first axis runs over the input's axes, or a sequence of one
        array for each of them. Element ``i`` of an axis is at position ``i``.
    :param output: A dtype for the result, or an array to fill, which may overlap the input. By
        default the result has the input's dtype. Integers are rounded, and saturate. A bool is
        True from 0.5 up. This dtype and the input's decide the precision of the arithmetic.
    :param order: The order of the B-spline, from 0 to 5.
    :param mode: What lies outside the input: ``"constant"``, ``"grid-constant"``, ``"nearest"``,
        ``"mirror"``, ``"reflect"``, ``"grid-mirror"``, ``"wrap"`` or ``"grid-wrap"``, as in SciPy.
    :param cval: The value outside under the two constant modes.
    :param prefilter: Whether to make the spline pass through the samples. Pass False if ``input``
        holds the result of :func:`spline_filter` already.
    :returns: An array with the shape of one coordinate.
    """
    with call_for(input, output, device, stream, max_memory, chunks, coordinates) as call:
        return call.run(*call.positions(coordinates), order, mode, cval, prefilter)


@repeating
def affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: int = ORDER,
    mode: str = MODE,
    cval: complex = CVAL,
    prefilter: bool = PREFILTER,
    *,
    device: Device = None,
    stream: object = None,
    max_memory: int | None = None,
    chunks: Any = None,
) -> Any:
    """Interpolate ``input`` at ``matrix @ index + offset``, for each index of the result.

    :param matrix: A row for each axis of the input, and a column for each axis of the result. It
        may also be a diagonal alone, or have the offset as one more column, or be homogeneous. If
        it is on a GPU, the call waits to read it, unless it is differentiated or traced.
    :param offset: One number, or one for each axis of the input.
    :param output_shape: By default, the shape of an ``output`` array or else that of the input.

    The other arguments and the result are those of :func:`map_coordinates`.
    """
    with call_for(
        input, output, device, stream, max_memory, chunks, None, (matrix, offset)
    ) as call:
        if output_shape is None and outputs.is_array(output):
            output_shape = output.shape
        shape = call.shape if output_shape is None else tuple(map(operator.index, output_shape))
        rank = len(call.shape)
        if call.is_live(matrix, offset):
            live = live_affine(call.live(matrix), call.live(offset), rank, shape)
            return call.run(live, shape, order, mode, cval, prefilter)
        affine = checked_affine(matrix, offset, rank, shape)
        return call.run(affine, shape, order, mode, cval, prefilter)


@cache
def _identity(rank: int) -> Affine:
    return Affine.diagonal([1.0] * rank, [0.0] * rank)


@lru_cache(256)
def _shifting(amounts: tuple[float, ...]) -> Affine:
    identity = _identity(len(amounts))
    return Affine(identity.rows, identity.offsets, tuple(map(operator.neg, amounts)))


@repeating
def shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: int = ORDER,
    mode: str = MODE,
    cval: complex = CVAL,
    prefilter: bool = PREFILTER,
    *,
    device: Device = None,
    stream: object = None,
    max_memory: int | None = None,
    chunks: Any = None,
) -> Any:
    """Move ``input`` towards higher indices by ``shift``: one number, or one for each axis.

    The other arguments are those of :func:`map_coordinates`. The result has the input's shape.
    """
    with call_for(input, output, device, stream, max_memory, chunks, None, (shift,)) as call:
        if call.is_live(shift):
            live = live_shift(call.live(shift), len(call.shape))
            return call.run(live, call.shape, order, mode, cval, prefilter)
        rank = len(call.shape)
        call.map_for = lambda shift: _shifting(per_axis("shift", shift, rank))
        return call.run(call.map_for(shift), call.shape, order, mode, cval, prefilter)


@lru_cache(256, typed=True)
def _zooming(given: Shape, grid_mode: bool, *factors: float) -> tuple[Affine, Shape]:
    shape = tuple(round(n * factor) for n, factor in zip(given, factors))
    ends, half = (0, 0.5) if grid_mode else (1, 0.0)
    steps = [(n - ends) / (m - ends) if m != ends else 1.0 for n, m in zip(given, shape)]
    return Affine.diagonal(steps, [half] * len(shape), -half), shape


@repeating
def zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: int = ORDER,
    mode: str = MODE,
    cval: complex = CVAL,
    prefilter: bool = PREFILTER,
    *,
    grid_mode: bool = False,
    device: Device = None,
    stream: object = None,
    max_memory: int | None = None,
    chunks: Any = None,
) -> Any:
    """Resize ``input`` by the factor ``zoom``: one number, or one for each axis.

    :param grid_mode: Whether the outer edges of the first and last elements line up with those of
        the result. By default their centres do.

    The other arguments are those of :func:`map_coordinates`. Each extent of the result is rounded.
    """
    with call_for(input, output, device, stream, max_memory, chunks) as call:
        factors = per_axis("zoom", zoom, len(call.shape), as_given)
        affine, shape = _zooming(call.known_shape, bool(grid_mode), *factors)
        if grid_mode and (used := call.mode(mode)) in ("constant", "wrap"):
            call.may_repeat = False
            warnings.warn(
                f'It is recommended to use mode="grid-{used}" with grid_mode=True, as the '
                f'outermost positions lie outside the input for mode="{used}".',
                stacklevel=3,
            )
        return call.run(affine, shape, order, mode, cval, prefilter)


@lru_cache(256)
def _plane(given: Shape, axes: tuple[float, ...]) -> tuple[int, int, tuple[int, ...]]:
    """The two axes in order, and all the others."""
    rank = len(given)
    if rank < 2 or len(axes) != 2 or not all(a == int(a) and -rank <= a < rank for a in axes):
        raise ValueError(f"axes={axes} is not a plane of shape {given}: pass two of its axes.")
    down, across = sorted(int(axis) % rank for axis in axes)
    if down == across:
        raise ValueError(f"axes={axes} names one axis twice: pass two different ones.")
    return down, across, tuple(axis for axis in range(rank) if axis not in (down, across))


@lru_cache(256, typed=True)
def _rotating(
    given: Shape, angle: float, axes: tuple[float, ...], reshape: bool
) -> tuple[Affine, Shape]:
    (down, across, others), identity = _plane(given, axes), _identity(len(given))
    cos, sin = cosine_and_sine(angle)
    height, width = given[down], given[across]
    shape = list(given)
    if reshape:
        shape[down] = int(abs(cos) * height + abs(sin) * width + 0.5)
        shape[across] = int(abs(sin) * height + abs(cos) * width + 0.5)
    rows, offsets = list(map(list, identity.rows)), list(identity.offsets)
    turn = (cos, sin), (-sin, cos)
    # This product is NumPy's, as SciPy's is, since its rounding decides where ties fall.
    centres = np.array(turn) @ np.array([(shape[down] - 1) / 2, (shape[across] - 1) / 2])
    for axis, (first, second), centre in zip((down, across), turn, centres.tolist()):
        rows[axis][down], rows[axis][across] = first, second
        offsets[axis] = (given[axis] - 1) / 2 - centre
    return Affine(tuple(map(tuple, rows)), tuple(offsets), identity.before, others), tuple(shape)


def _degrees(angle: Any) -> float:
    degrees: float = angle if type(angle) is float else as_given(kinds.small_on_host(angle))
    if not math.isfinite(degrees):
        raise ValueError(f"angle={degrees} is no rotation: pass a finite number of degrees.")
    return degrees


@repeating
def rotate(
    input: Any,
    angle: float,
    axes: Any = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = ORDER,
    mode: str = MODE,
    cval: complex = CVAL,
    prefilter: bool = PREFILTER,
    *,
    device: Device = None,
    stream: object = None,
    max_memory: int | None = None,
    chunks: Any = None,
) -> Any:
    """Rotate ``input`` about its centre, anticlockwise as an image is shown.

    :param angle: In degrees.
    :param axes: The two axes of the plane of rotation.
    :param reshape: Whether the result grows to hold the whole input. Otherwise it has its shape.

    The other arguments are those of :func:`map_coordinates`.
    """
    with call_for(input, output, device, stream, max_memory, chunks) as call:
        degrees, given, plane = _degrees(angle), call.known_shape, tuple(axes)
        affine, shape = _rotating(given, degrees, plane, bool(reshape))
        if not reshape:
            call.map_for = lambda angle: _rotating(given, _degrees(angle), plane, False)[0]
        return call.run(affine, shape, order, mode, cval, prefilter)
