"""The spline prefilter, under SciPy's boundary modes."""

import ctypes
import math
import operator
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbatex.handle import Device
from numbatex.launch.arguments import Int64s
from numbatex.ndimage import kinds
from numbatex.ndimage.outputs import Output
from numbatex.resamplers import map_shaders
from numbatex.runtime import views
from numbatex.runtime.views import View
from numbatex.sampling import boundaries
from numbatex.sampling.array_source import precision_of
from numbatex.sampling.resampling import Extras
from numbatex.spec import checks
from numbatex.spec.spline import MARGINS, Window
from numbatex.workspaces.choice import workspace_for
from numbatex.workspaces.cpu import Workspace


def work_dtype(dtype: np.dtype) -> np.dtype:
    """A float32 could not hold every 32-bit integer."""
    return (
        np.dtype(np.float64) if dtype.kind in "iu" and dtype.itemsize >= 4 else precision_of(dtype)
    )


def constant_bits(cval: float, work: np.dtype) -> int:
    if work == np.float64:
        return int(struct.unpack("q", struct.pack("d", cval))[0])
    return int(struct.unpack("I", bytes(ctypes.c_float(cval)))[0])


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


def filtered(
    space: Workspace,
    source: View,
    axes: Sequence[int],
    order: int,
    mode: str,
    work: np.dtype,
    padding: int = 0,
    cval: float = 0.0,
    out: View | None = None,
) -> View:
    """The coefficients of real data along those axes. They are in ``out`` if that is given.

    Each pass reads one array and writes another, so no more than two exist at a time.
    """
    if source.dtype != work or not views.is_packed(source):
        source = space.converted(source, work)
    extras = Extras(constant_bits(cval, work), padding, 0)
    numbers = Int64s((*boundaries.for_prefilter(mode), *extras))
    margin = MARGINS[order][work == np.float64]
    for axis in axes:
        outer, count, inner = source.shape[:axis], source.shape[axis], source.shape[axis + 1 :]
        shape = (*outer, count + 2 * padding, *inner)
        lines = math.prod(outer)
        columns = math.prod(inner)
        is_last = (
            axis == axes[-1] and out is not None and out.dtype == work and views.is_packed(out)
        )
        target = out if out is not None and is_last else space.temporary(shape, work)
        # On a GPU, short runs keep a warp's accesses together, and long ones need many registers.
        run = (
            32
            if space.stream is None
            else 8
            if columns < 8 and margin <= 12
            else 32
            if margin <= 20
            else 16
        )
        sides = (
            views.reshaped(side, (lines, side.shape[axis], columns)) for side in (source, target)
        )
        runs = lines, -(-shape[axis] // run), columns
        map_shaders.prefilter(order, Window(run, margin)).run(
            space.stream, (*sides, numbers), None, runs
        )
        source = target
    if out is not None and source is not out:
        space.copy(source, out)
    return source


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
        target, work = result.target(source), max(map(work_dtype, (source.dtype, result.dtype)))
        for part, out in zip(views.parts_of(source), views.parts_of(target)):
            if axes and 0 not in source.shape:
                filtered(space, part, axes, order, mode, work, out=out)
            else:
                space.copy(part, out)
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
