"""The spline prefilter, under SciPy's boundary modes."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbatex.handle import Device
from numbatex.ndimage import kinds
from numbatex.ndimage.outputs import Output
from numbatex.ndimage.resampler import convert, extension_of
from numbatex.resamplers import prefilter
from numbatex.resamplers.prefilter import Prefilter
from numbatex.runtime import views
from numbatex.sampling import boundaries
from numbatex.sampling.precision import working_precision
from numbatex.spec import checks
from numbatex.workspaces.choice import workspace_for


def checked_order(order: Any, lowest: int = 0) -> int:
    if not lowest <= order <= 5:
        raise RuntimeError(f"spline order {order} is not supported: pass {lowest} to 5.")
    return operator.index(order)


def checked_mode(mode: object) -> str:
    if not isinstance(mode, str) or mode not in boundaries.MODES:
        raise RuntimeError(
            f"boundary mode {mode!r} is not supported: use {checks.listing(boundaries.MODES)}."
        )
    return str(mode)


def _filter(
    input: Any, order: int, axis: int | None, output: Any, mode: str, device: Device, stream: object
) -> Any:
    kind = kinds.kind_of(input)
    with workspace_for(kind, device, stream, output, input) as space:
        given = space.view(input)
        axes = list(range(given.ndim)) if order > 1 else []
        if order > 1:
            mode = checked_mode(mode)
            axes = axes if axis is None else [normalize_axis_index(axis, given.ndim)]
        result = Output(space, output, kind, given.shape, given.dtype)
        source = space.usable(given)
        target, work = result.target(source), working_precision(source.dtype, result.dtype)
        if 0 in source.shape:
            return result.finish()
        # A plain conversion would make True of whatever is not 0.
        rounds = result.dtype.kind == "b"
        filtered = space.temporary(target.shape, work) if rounds else target
        for part, out in zip(views.parts_of(source), views.parts_of(filtered)):
            if axes:
                plan = Prefilter(order, work, dict.fromkeys(axes, extension_of(mode)))
                prefilter.fill(space, part, out, plan)
            else:
                space.copy(part, out)
        if rounds:
            convert(space, filtered, target)
        return result.finish()


def spline_filter1d(
    input: Any,
    order: int = 3,
    axis: int = -1,
    output: Any = np.float64,
    mode: str = "mirror",
    *,
    device: Device = None,
    stream: object = None,
) -> Any:
    """The coefficients of the B-spline through ``input`` along one axis.

    :param order: 0 to 5. Orders 0 and 1 only copy the data.
    :param axis: The axis to filter.
    :param output: A dtype for the result, or an array to fill. The arithmetic is in double
        precision unless both it and the input are narrower.
    :param mode: How the samples go on past each end; see :func:`map_coordinates`.
    :returns: An array of the input's shape.
    """
    return _filter(input, checked_order(order), axis, output, mode, device, stream)


def spline_filter(
    input: Any,
    order: int = 3,
    output: Any = np.float64,
    mode: str = "mirror",
    *,
    device: Device = None,
    stream: object = None,
) -> Any:
    """:func:`spline_filter1d` along every axis, for an order from 2 to 5."""
    return _filter(input, checked_order(order, 2), None, output, mode, device, stream)
