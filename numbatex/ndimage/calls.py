"""What the functions do once they know the map, or the axes to filter."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numbatex.handle import CPU, Device, Handle
from numbatex.host import contexts
from numbatex.ir.kinds import Omitted
from numbatex.ndimage import kinds
from numbatex.ndimage.methods import checked_max_memory, checked_method, checked_mode
from numbatex.ndimage.outputs import Output
from numbatex.ndimage.prepared import Prepared
from numbatex.ndimage.resampler import Method
from numbatex.ndimage.routes import Route
from numbatex.ndimage.tiling import storage
from numbatex.ndimage.tiling.filtering import Filter
from numbatex.ndimage.tiling.jobs import Job
from numbatex.ndimage.tiling.regions import Box
from numbatex.ndimage.tiling.resampling import Resample
from numbatex.ndimage.tiling.storage import Source, Stored
from numbatex.resamplers.affine import Affine
from numbatex.spec.geometry import Shape
from numbatex.workspaces.choice import workspace_for


class _Order(Omitted, int): ...


class _Mode(Omitted, str): ...


class _Constant(Omitted, float): ...


class _Yes(Omitted, int):
    def __repr__(self) -> str:
        return "True"


#: SciPy's defaults, which a prepared input replaces by its own.
ORDER, MODE, CVAL, PREFILTER = _Order(3), _Mode("constant"), _Constant(0.0), cast(bool, _Yes(1))


def prepared_method(prepared: Prepared, *given: Any) -> Method:
    own = prepared._method
    for name, value, fixed in zip(own._fields, given, own):
        is_same = value == fixed or (value != value and fixed != fixed)
        if not isinstance(value, Omitted) and not is_same:
            raise ValueError(
                f"{name}={value!r} disagrees with the input, which was prepared with {name}="
                f"{fixed!r}. Leave it out, or prepare the data again."
            )
    return own


class Call:
    """A ``with`` block around one call. Within it, ``shape`` is that of the input."""

    #: That of the call, once it has filled its result in one piece.
    job: Job | None = None
    #: It is False if the function has done more than to make its result.
    may_repeat = True
    #: If the function's second argument sets nothing else, this gives the map for another one.
    map_for: Callable[[Any], Affine] | None = None

    def __init__(
        self, input: Any, output: Any, device: Device, stream: object, max_memory: object = None
    ) -> None:
        self._max_memory = checked_max_memory(max_memory)
        self._input, self._output, self._is_prepared = input, output, isinstance(input, Prepared)
        if self._is_prepared:
            contexts.require_agreement(device, input.device, "the prepared input")
            self._kind, device = input._kind, input.device
            place = self._kind._replace(on_gpu=device != CPU and self._kind.on_gpu)
        else:
            input = input.like if isinstance(input, Stored) else input
            place = self._kind = kinds.kind_of(input)
        self.space = workspace_for(place, device, stream, output, input)

    def __enter__(self) -> "Call":
        self.space.__enter__()
        try:
            self._given: Any = self._input if self._is_prepared else self.source(self._input)
        except BaseException:
            self.space.__exit__(None, None, None)
            raise
        self.shape: Shape = self._given.shape
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.space.__exit__(kind, error, traceback)

    def source(self, array: Any) -> Source:
        if isinstance(array, Stored):
            return array
        return Stored(array) if storage.is_stored(array) else self.space.view(array)

    @property
    def known_shape(self) -> Shape:
        """It has none of a compiler's symbols."""
        return self.shape

    def dtype_of(self, source: Any) -> np.dtype:
        return cast(np.dtype, source.dtype)

    def is_live(self, *parameters: Any) -> bool:
        """Whether the host should leave those numbers of a map for the shader to read."""
        return False

    def live(self, parameter: Any) -> Any:
        """The parameter as a shader takes it."""
        raise NotImplementedError

    def mode(self, given: str) -> str:
        return str(self._input._method.mode) if self._is_prepared else given

    def positions(self, coordinates: Any) -> tuple[Any, Shape]:
        """A source for each axis or one for all, as they were given, and the result's shape."""
        is_sequence = isinstance(coordinates, list | tuple)
        views = tuple(map(self.source, coordinates if is_sequence else [coordinates]))
        shape = tuple(views[0].shape) if views else ()
        if is_sequence:
            count = len(views)
        elif len(shape) < 2:
            raise RuntimeError(f"coordinates of shape {shape} need an axis for the result.")
        else:
            count, shape = shape[0], shape[1:]
        if any(self.dtype_of(view).kind == "c" for view in views):
            raise TypeError("coordinates are complex: pass real numbers.")
        if count != len(self.shape):
            raise RuntimeError(
                f"there are {count} coordinates, and the input has {len(self.shape)} axes."
            )
        if any(view.shape != views[0].shape for view in views):
            raise ValueError(
                f"the coordinates have shapes {[v.shape for v in views]}, which must agree."
            )
        return views, shape

    def run(self, where: Any, shape: Shape, *options: Any) -> Any:
        """The options are the order, the mode, the constant and whether to prefilter."""
        order, mode, cval, prefilter = options
        given = self._given
        if self._is_prepared:
            method = prepared_method(given, order, mode, cval, prefilter)
        else:
            method = checked_method(order, mode, cval, prefilter, self.dtype_of(given))
        if not self.shape or not shape:
            raise RuntimeError(
                f"the input's shape is {self.shape} and the result's {shape}: both need an axis."
            )
        return self.resample(where, shape, method)

    def resample(self, where: Affine | tuple[Source, ...], shape: Shape, method: Method) -> Any:
        affine, coordinates = (where, ()) if isinstance(where, Affine) else (None, where)
        job = partial(Resample, self.shape, self._given.dtype, shape, method, affine)
        return self.fill(job, shape, coordinates)

    def filter(self, order: int, axis: int | None, mode: str) -> Any:
        """The spline prefilter. No axis means all of them."""
        if self._is_prepared:
            raise TypeError("a prepared input is not accepted here: filter the original data.")
        along, rank = [], len(self.shape)
        if order > 1:
            mode = checked_mode(mode)
            along = list(range(rank)) if axis is None else [normalize_axis_index(axis, rank)]
        return self.filter_along(order, along, mode)

    def filter_along(self, order: int, axes: list[int], mode: str) -> Any:
        job = partial(Filter, self.shape, self._given.dtype, order, axes, mode)
        return self.fill(job, self.shape, ())

    def fill(
        self,
        new_job: Callable[..., Job],
        shape: Shape,
        coordinates: tuple[Source, ...],
        part: Box | None = None,
    ) -> Any:
        """``new_job`` takes the result's dtype. With ``part``, the shape is that of one box."""
        space, given = self.space, self._given
        output = Output(space, self._output, self._kind, shape, given.dtype)
        if 0 in shape:
            return output.finish()
        if self._is_prepared:
            parts = [p if isinstance(p, Handle) else space.view(p) for p in given._resource.parts]
            job = new_job(output.dtype, parts)
            # The last parts are the samples, which are read only to be filtered anew.
            samples = parts[-2 if given.dtype.kind == "c" else -1 :]
            sources = cast(list[Source], samples) if job.scratch(self.shape) else []
        else:
            job, sources = new_job(output.dtype), [given]
        if self._route(job, sources, coordinates, output, part):
            self.job = job
        return output.finish()

    def _route(
        self,
        job: Job,
        sources: list[Source],
        coordinates: tuple[Source, ...],
        output: Output,
        part: Box | None,
    ) -> bool:
        """Every argument has been checked. It says whether the call was made whole."""
        return Route(self.space, job, sources, coordinates, output, self._max_memory).fill(part)
