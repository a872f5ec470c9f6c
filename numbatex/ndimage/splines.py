"""The spline prefilter, under SciPy's boundary modes."""

from typing import Any

import numpy as np

from numbatex.handle import Device
from numbatex.ndimage.direct import call_for
from numbatex.ndimage.methods import checked_order
from numbatex.ndimage.repeats import repeating


@repeating
def spline_filter1d(
    input: Any,
    order: int = 3,
    axis: int = -1,
    output: Any = np.float64,
    mode: str = "mirror",
    *,
    device: Device = None,
    stream: object = None,
    max_memory: int | None = None,
    chunks: Any = None,
) -> Any:
    """The coefficients of the B-spline through ``input`` along one axis.

    :param order: 0 to 5. Orders 0 and 1 only copy the data.
    :param axis: The axis to filter.
    :param output: A dtype for the result, or an array to fill. The arithmetic is in double
        precision unless both it and the input are narrower.
    :param mode: How the samples go on past each end; see :func:`map_coordinates`.
    :returns: An array of the input's shape.
    """
    order = checked_order(order)
    with call_for(input, output, device, stream, max_memory, chunks) as call:
        return call.filter(order, axis, mode)


@repeating
def spline_filter(
    input: Any,
    order: int = 3,
    output: Any = np.float64,
    mode: str = "mirror",
    *,
    device: Device = None,
    stream: object = None,
    max_memory: int | None = None,
    chunks: Any = None,
) -> Any:
    """:func:`spline_filter1d` along every axis, for an order from 2 to 5."""
    order = checked_order(order, 2)
    with call_for(input, output, device, stream, max_memory, chunks) as call:
        return call.filter(order, None, mode)
