"""What ``reduce=`` and ``axis=`` mean, on every back end.

A reduction has two stages. The first leaves *partial* totals, one row for each piece of the reduced
axes. The second combines those rows. The pieces depend only on the shape, and so do the bits.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from numbatex.host.texture import Surface
from numbatex.runtime import views
from numbatex.runtime.views import DeviceView
from numbatex.shaders import outputs
from numbatex.shaders.outputs import NewArray, Options
from numbatex.spec import formats
from numbatex.spec.geometry import Shape

if TYPE_CHECKING:
    from numbatex.lifting.results import Result

_UFUNCS = {"sum": np.add, "mean": np.add, "min": np.minimum, "max": np.maximum}
_DOUBLES = np.dtype(np.float64), np.dtype(np.complex128)


class Reduction(NamedTuple):
    operation: str
    axes: tuple[int, ...]
    #: That of the partial totals.
    dtype: np.dtype
    #: The shape of the axes that remain, and then the count of channels, which may be 1.
    row: Shape
    #: How many elements each total is made of.
    elements: int


def identity(operation: str, dtype: np.dtype) -> Any:
    """The total of no elements."""
    if operation in ("sum", "mean"):
        return dtype.type(0)
    if dtype.kind == "f":
        return dtype.type(np.inf if operation == "min" else -np.inf)
    return dtype.type(np.iinfo(dtype).max if operation == "min" else np.iinfo(dtype).min)


def shape_of(options: Options, out: Surface | DeviceView | None) -> Shape:
    if isinstance(out, Surface):
        raise TypeError("reduce= cannot fill a Surface: pass an array as out, or leave out= out.")
    if out is None:
        return outputs.new_shape(options)
    if options.shape is None:
        raise TypeError("with reduce=, out has the result's shape. Pass the elements' as shape=.")
    return outputs.checked_shape(options.shape, options)


def stored_as(operation: str | None, dtype: np.dtype | None) -> np.dtype | None:
    """Elements keep their own type, unless the result asks for all the digits of a weak float."""
    if dtype is None or dtype not in _DOUBLES:
        return None
    return formats.part_dtype(dtype) if operation in ("min", "max") else dtype


def _axes(axis: Shape | None, shape: Shape) -> tuple[int, ...]:
    rank = len(shape)
    if axis is None:
        return tuple(range(rank))
    axes = sorted({one % rank for one in axis if -rank <= one < rank})
    if len(axes) < len(axis):
        raise ValueError(
            f"axis={axis} does not name different axes of shape {shape}: pass {-rank} to "
            f"{rank - 1}, each at most once."
        )
    return tuple(axes)


def _totals_dtype(operation: str, element: np.dtype) -> np.dtype:
    if operation in ("min", "max") and element.kind == "c":
        raise TypeError(f'reduce="{operation}" needs real numbers, and the shader\'s are complex.')
    if element.kind in "biu" and operation != "mean":
        return element if element == np.uint64 else np.dtype(np.int64)
    return np.result_type(element, np.float32 if operation in ("min", "max") else np.float64)


def reduction(
    options: Options, shape: Shape, result: "Result | None", stored: np.dtype | None
) -> Reduction:
    operation, axes = options.reduce, _axes(options.axis, shape)
    assert operation is not None
    if result is None:
        raise TypeError(f'reduce="{operation}" does not apply, as the shader returns nothing.')
    count = math.prod(shape[axis] for axis in axes)
    if not count and operation in ("min", "max"):
        raise ValueError(
            f'reduce="{operation}" has no value for no elements, and a reduced axis of shape '
            f"{shape} is empty."
        )
    kept = tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
    is_kept = stored is None or (result.dtype.kind == "c" and stored.kind != "c")
    dtype = _totals_dtype(operation, result.dtype if is_kept else np.dtype(stored))
    return Reduction(operation, axes, dtype, (*kept, result.channels or 1), count)


def _own_dtype(found: Reduction, result: "Result") -> np.dtype:
    if found.operation in ("min", "max"):
        return result.dtype
    return found.dtype if result.dtype.kind in "biu" else np.result_type(result.dtype, np.float32)


def _require_room(found: Reduction, result: "Result", dtype: np.dtype) -> None:
    formats.require_imaginary_part_kept(result.dtype, dtype)
    if dtype.kind in "biu" and _own_dtype(found, result).kind == "f":
        raise TypeError(
            f'reduce="{found.operation}" gives a float here, which {dtype} would truncate. Use a '
            "float type, or convert each element in the shader."
        )


def new_array(found: Reduction, result: "Result", options: Options) -> NewArray:
    dtype = _own_dtype(found, result) if options.dtype is None else options.dtype
    _require_room(found, result, dtype)
    shape, _, filling = outputs.stand_in(found.row[:-1], result, dtype, options)
    return shape, dtype, filling._replace(shape=options.shape)


def checked_out(
    found: Reduction, result: "Result", out: DeviceView, options: Options
) -> DeviceView:
    """Its view in the shape of a row of partial totals."""
    kept, view = outputs.checked_array(out, options)
    _require_room(found, result, formats.as_seen(out.dtype))
    if result.channels is not None and view.shape == found.row and options.channel_axis is None:
        kept = view.shape  # The next check explains this mistake.
    elif kept != found.row[:-1]:
        raise ValueError(
            f"out has shape {kept} without its channels, and the reduction has {found.row[:-1]}. "
            "Pass an array of that shape."
        )
    outputs.require_fit(result, view, kept)
    return view if view.ndim > len(kept) else views.channels_last(view, None)


def finish_on_host(found: Reduction, partial: np.ndarray, out: np.ndarray) -> None:
    """``out`` has any channels last."""
    with np.errstate(all="ignore"):
        totals = _UFUNCS[found.operation].reduce(partial, axis=0)
        if found.operation == "mean":
            totals = totals / found.elements
        np.copyto(out, totals.reshape(out.shape), casting="unsafe")
