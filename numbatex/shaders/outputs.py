"""The checks of ``out=``, ``shape=``, ``dtype=`` and ``channel_axis=``, on every back end."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from numbatex.handle import Handle
from numbatex.host.texture import Surface
from numbatex.runtime import streams, views
from numbatex.runtime.interop import is_read_only
from numbatex.runtime.views import DeviceView
from numbatex.spec import checks, formats
from numbatex.spec.geometry import Shape

if TYPE_CHECKING:
    from numbatex.lifting.results import Result


def flattened(given: object) -> Iterator[Any]:
    if isinstance(given, tuple):
        for item in given:
            yield from flattened(item)
    else:
        yield given


def leaf_names(name: str, given: object) -> Iterator[str]:
    if isinstance(given, tuple):
        for i, item in enumerate(given):
            yield from leaf_names(f"{name}[{i}]", item)
    else:
        yield name


class Share(NamedTuple):
    """Member ``m`` takes slice ``m // run % extent`` of an array, as nested batches need."""

    run: int
    extent: int


class Batch(NamedTuple):
    """The places, among the flattened arguments, of those whose first axis is a hidden batch's."""

    arrays: tuple[int, ...] = ()
    #: These have no other axis, and the function takes a number in their place.
    numbers: tuple[int, ...] = ()
    #: With no such axis there is one call, whose numbers are in arrays with no axes.
    has_axis: bool = True
    #: Gradients into which several members add. One that is not among the arrays serves them all.
    summed: tuple[int, ...] = ()
    #: For each place whose first axis is shorter than the batch's, how the members share it.
    shares: tuple[tuple[int, Share], ...] = ()

    @property
    def places(self) -> tuple[int, ...]:
        return self.arrays + self.numbers

    def is_shared(self, place: int) -> bool:
        """Whether the members would undo each other's writes there."""
        is_own = place in self.arrays and place not in dict(self.shares)
        return self.has_axis and not is_own and place not in self.summed


class Options(NamedTuple):
    """A call's keywords, but for ``out``, ``device`` and ``stream``."""

    shape: Any
    dtype: Any
    channel_axis: Any
    reduce: str | None = None
    axis: Shape | None = None
    #: Whether adding floats must give the same bits on every run.
    deterministic: bool = False
    #: Whether each addition must reach its array before the shader goes on.
    adds_at_once: bool = False
    #: The adapter for any new arrays, where the arguments no longer show it.
    library: Any = None
    #: With one, ``shape`` and ``axis`` count the batch's axis as their first.
    batch: Batch | None = None


#: The shape and the dtype of an ``out`` that a call makes, and the options that fill it.
NewArray = tuple[Shape, np.dtype, Options]


def checked_shape(shape: object, options: Options | None = None) -> Shape:
    extents = checks.integers("shape", shape)
    hidden = options is not None and options.batch is not None and options.batch.has_axis
    if not 1 <= len(extents) - hidden <= 4 or min(extents) < 0:
        raise ValueError(
            f"a shader runs over 1 to 4 axes, none negative, and got shape {extents}. If one axis "
            "of out holds channels, name it with channel_axis=."
        )
    return extents


def checked_operation(reduce: object, axis: object) -> str | None:
    if reduce is None and axis is not None:
        raise TypeError(f'axis={axis!r} names the axes to reduce: pass reduce="sum" or its like.')
    if reduce is None or (isinstance(reduce, str) and reduce in ("sum", "mean", "min", "max")):
        return reduce
    raise ValueError(f'reduce={reduce!r} is not known: pass "sum", "mean", "min" or "max".')


def warn_of_empty_mean(options: Options) -> None:
    shape = options.shape or ()
    empty = {i for axis, n in enumerate(shape) if not n for i in (axis, axis - len(shape))}
    if options.reduce == "mean" and (empty if options.axis is None else empty & {*options.axis}):
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        packages = (str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames)
        level = next(
            (i for i, name in enumerate(packages, 1) if name not in ("numbatex", "torch")), 1
        )
        warnings.warn("the mean of no elements is NaN.", RuntimeWarning, stacklevel=level)


def new_dtype(dtype: Any) -> np.dtype:
    """That of an array that a call makes."""
    if "bfloat16" in str(dtype):
        raise TypeError(
            f"dtype={dtype} cannot be that of a new array. Leave it out for float32, or pass a "
            "bfloat16 array of your own, as out= or in place of the nt.Output."
        )
    return formats.as_dtype(dtype)


def new_shape(options: Options) -> Shape:
    """The shape for a call with no ``out``."""
    if options.shape is None:
        raise TypeError("a shader needs to know its elements: pass out=array, or shape=(h, w).")
    shape = checked_shape(options.shape, options)
    if options.channel_axis not in (None, -1, len(shape)):
        raise ValueError(
            f"channel_axis={options.channel_axis!r} describes out, and a new array has its "
            "channels last. Leave it out, or pass out=."
        )
    if options.dtype is not None:
        formats.require_numbers(options.dtype)
    return shape


def stand_in(shape: Shape, result: "Result | None", dtype: np.dtype, options: Options) -> NewArray:
    """A new array that can take the result."""
    filling = options._replace(shape=None, dtype=None, channel_axis=None)
    if result is None or result.channels is None:
        return shape, dtype, filling
    return (*shape, result.channels), dtype, filling._replace(channel_axis=-1)


def new_array(shape: Shape, result: "Result | None", options: Options) -> NewArray | None:
    """What a call with no ``out`` returns."""
    dtype = options.dtype
    if result is None:
        if dtype is not None:
            raise TypeError(f"dtype={dtype!r} does not apply, as the shader returns nothing.")
        return None
    chosen = result.dtype if dtype is None else dtype
    formats.require_imaginary_part_kept(result.dtype, chosen)
    return stand_in(shape, result, chosen, options)


def require_readable(dtype: np.dtype) -> None:
    if not dtype.isnative:
        native = repr(dtype.name) if dtype.kind in "iufc" else "a.dtype.newbyteorder('=')"
        raise TypeError(
            f"an array of {dtype} is not in native byte order: pass a.astype({native})."
        )
    if not dtype.names and (dtype.kind not in "biufc" or dtype.char in "gG"):
        raise TypeError(f"a shader cannot take an array of {dtype}: convert it to plain numbers.")


def not_an_argument(kind: type) -> TypeError:
    return TypeError(
        f"a shader cannot take a {kind.__name__}: pass handles, arrays, numbers and tuples of them."
    )


def refuse_stream_on_cpu(stream: object) -> None:
    if stream is not None and streams.handle_of(stream):
        raise ValueError("stream= does not apply on the CPU, where a call ends before it returns.")


def not_an_output(out: object) -> TypeError:
    fix = "Pass nt.Surface(tex.array)" if isinstance(out, Handle) else "Pass one of those"
    return TypeError(f"out must be an array or a Surface, and is a {type(out).__name__}. {fix}.")


def _require_dtype(out: Surface | DeviceView, options: Options) -> None:
    if options.dtype is not None and formats.as_dtype(options.dtype) != out.dtype:
        raise TypeError(f"dtype={options.dtype!r} disagrees with out's, {out.dtype}. Leave it out.")


def checked_array(out: DeviceView, options: Options) -> tuple[Shape, DeviceView]:
    """Its shape without any channels, and its view with those last."""
    formats.require_numbers(formats.as_seen(out.dtype))
    if is_read_only(out) and 0 not in out.shape:
        raise ValueError(
            "out is read-only or repeats its elements, as a broadcast does: pass an array "
            "that can be written, or shape= for a new one."
        )
    _require_dtype(out, options)
    if options.channel_axis is None:
        return out.shape, out
    view = views.channels_last(out, options.channel_axis)
    return view.shape[:-1], view


def checked_out(out: Surface | DeviceView, options: Options) -> tuple[Shape, DeviceView | None]:
    """The shape to run over, and an array's view with any channels last."""
    view = None
    if isinstance(out, Surface):
        if options.channel_axis not in (None, -1, len(out.shape)):
            raise ValueError("channel_axis= does not apply to a Surface: leave it out.")
        shape = out.shape
        _require_dtype(out, options)
    else:
        shape, view = checked_array(out, options)
    if options.shape is not None and checked_shape(options.shape, options) != shape:
        raise ValueError(
            f"shape={options.shape!r} disagrees with out, whose shape is {shape} without its "
            "channels. Leave shape= out."
        )
    return checked_shape(shape, options), view


def require_fit(result: "Result | None", out: Surface | DeviceView, shape: Shape) -> None:
    """``out`` is a surface, or the view that :func:`checked_out` gave."""
    if result is None:
        raise TypeError(
            "the shader returns nothing, so there is nothing to store in out. Return a value, or "
            "pass shape= in place of out=."
        )
    formats.require_imaginary_part_kept(result.dtype, formats.as_seen(out.dtype))
    if isinstance(out, Surface):
        room = out.channels
    elif out.ndim > len(shape):
        room = out.shape[-1]
    elif result.channels is None:
        return
    else:
        raise ValueError(
            f"the shader returns {result.channels} channels, and a channel axis is never guessed. "
            f"Say which axis of out's shape {out.shape} holds them, with channel_axis=."
        )
    if room != (result.channels or 1):
        raise ValueError(
            f"the shader returns {result.channels or 1} channels, and out has {room}. Return one "
            "number for each of its channels."
        )
