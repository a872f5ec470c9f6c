"""A call that PyTorch or JAX has to see. It is the prefilter and then a shader, as operators."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbatex.derivatives import operands
from numbatex.handle import CPU, Device, Handle
from numbatex.interp.frameworks import Arrays, leaves, watcher_of
from numbatex.ndimage import kinds, outputs
from numbatex.ndimage.calls import Call
from numbatex.ndimage.prepared import Prepared
from numbatex.ndimage.resampler import Method, Resampler, Variant, extension_of
from numbatex.ndimage.tiling import storage
from numbatex.resamplers import smooth_shaders
from numbatex.resamplers.affine import Affine, LiveMap
from numbatex.resamplers.prefilter import Prefilter
from numbatex.runtime import adapters, interop
from numbatex.sampling.positions import FAR_DOUBLE
from numbatex.sampling.precision import working_precision
from numbatex.spec import formats
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import MOST_AXES


def _parts(array: Any) -> list[Any]:
    return [array.real, array.imag] if operands.dtype_of(array).kind == "c" else [array]


class TrackedCall(Call):
    """``given`` has every argument that may hold an array."""

    def __init__(
        self,
        framework: type[Arrays],
        given: tuple[Any, ...],
        device: Device,
        stream: object,
        max_memory: object,
    ) -> None:
        self._input, self._output, *_ = given
        self._is_prepared = isinstance(self._input, Prepared)
        if max_memory is not None:
            raise ValueError(
                f"max_memory={max_memory!r} asks for tiles, and a call that is differentiated or "
                "traced is made whole. Leave it out, or pass tensor.detach()."
            )
        if self._is_prepared and device is None and self._input.device != CPU:
            device = self._input.device
        inputs = [self._input, *given[2:], self._output]
        self._arrays = framework(leaves(inputs), device, stream)
        if outputs.is_array(self._output):
            self._arrays.require_fillable("output", self._output)
        if self._is_prepared:
            self._given, self._dtype = self._input, self._input.dtype
            self._keeps_bfloat16 = self._input._kind.is_bfloat16
        else:
            self._given = self.source(self._input)
            self._dtype = operands.dtype_of(self._given)
            self._keeps_bfloat16 = interop.holds_bfloat16(self._input)
        self.shape = tuple(self._given.shape)

    def __enter__(self) -> Call:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        return

    def source(self, array: Any) -> Any:
        if isinstance(array, list | tuple) and any(map(self._arrays.owns, leaves(array))):
            return self._arrays.concatenated([self.source(item)[None] for item in array], 0)
        if not self._arrays.owns(array) and storage.is_stored(array):
            raise TypeError(
                f"a {type(array).__name__} is read in tiles, and a call that is differentiated or "
                "traced is made whole. Load it into memory, or pass tensor.detach()."
            )
        storage.refuse_sparse(array)
        array = self._arrays.adopted(array)
        return self._arrays.converted(array, "float32") if interop.holds_bfloat16(array) else array

    @property
    def known_shape(self) -> Shape:
        return tuple(map(int, self.shape))

    def dtype_of(self, source: Any) -> np.dtype:
        return self._dtype if source is self._given else operands.dtype_of(source)

    def is_live(self, *parameters: Any) -> bool:
        """Reading one that is on a GPU would wait."""
        own = [x for x in leaves(parameters) if self._arrays.owns(x)]
        return bool(watcher_of(parameters)) or any(adapters.of(x).is_on_gpu(x) for x in own)

    def live(self, parameter: Any) -> Any:
        if isinstance(parameter, list | tuple):
            return tuple(map(self.live, parameter))
        if self._arrays.owns(parameter):
            if operands.dtype_of(parameter).kind == "c":
                raise TypeError("an affine map is complex: pass real numbers.")
            return self.source(parameter)
        numbers = np.asarray(kinds.small_on_host(parameter), np.float64).tolist()
        return self.live(numbers) if isinstance(numbers, list) else numbers

    def _result_dtype(self, shape: Shape) -> np.dtype:
        if outputs.is_array(self._output):
            dtype = operands.seen_dtype(self._output)
            outputs.require_suitable(tuple(self._output.shape), dtype, shape, self._dtype)
            return dtype
        outputs.require_possible(shape)
        dtype = outputs.result_dtype(self._output, self._dtype, depth=5)
        return self._arrays.canonical(dtype.newbyteorder("="))

    def _finished(self, parts: Sequence[Any], dtype: np.dtype) -> Any:
        arrays, output = self._arrays, self._output
        result = arrays.complex(*parts) if len(parts) == 2 else parts[0]
        name = "bfloat16" if self._keeps_bfloat16 and output is None else dtype.name
        result = arrays.converted(result, name)
        return arrays.returned(result, output if outputs.is_array(output) else None)

    def _filtered(self, samples: Any, plan: Prefilter) -> Any:
        plan = plan._replace(dtype=self._arrays.canonical(plan.dtype))
        return self._arrays.filtered(self._arrays.converted(samples, plan.dtype.name), plan)

    def _sources(self, resampler: Resampler, variant: Variant) -> list[Any]:
        """What the taps of each real part are read from."""
        if self._is_prepared:
            count, stored = 2 if self._dtype.kind == "c" else 1, self._given._resource.parts
            kept = stored[:count] if resampler.uses_prepared(variant) else stored[-count:]
            parts = [x if isinstance(x, Handle) else self._arrays.adopted(x, False) for x in kept]
        else:
            parts = _parts(self._given)
        if resampler.uses_prepared(variant) or not resampler.filters(variant):
            return parts
        return [self._filtered(x, resampler.prefilter_for(i, variant)) for i, x in enumerate(parts)]

    def resample(self, where: Any, shape: Shape, method: Method) -> Any:
        dtype, layout = self._result_dtype(shape), None
        if isinstance(where, Affine):  # Its numbers are worked out for these extents.
            shape = tuple(map(int, shape))
        resampler = Resampler(self.shape, self._dtype, shape, dtype, method, self._is_prepared)
        if isinstance(where, Affine):
            variant, numbers = resampler.encode(where)
            where = tuple(resampler.split(variant, numbers)[0])
        elif isinstance(where, LiveMap):
            variant = Variant(FAR_DOUBLE, (True,) * len(self.shape))
            layout, where = where.layout, (where.matrix, where.offset)
        else:
            variant = resampler.encode(None)[0]
        plan, parts = resampler.plan_for(variant), []
        launch = math.prod(shape[: 1 - MOST_AXES]), *shape[1 - MOST_AXES :]
        launch = launch if len(shape) > MOST_AXES else shape
        for part, source in enumerate(self._sources(resampler, variant)):
            shader = smooth_shaders.resampler(plan, isinstance(source, Handle), layout)
            edges = tuple(resampler.edges(part, ()))
            values = shader(
                source,
                where,
                edges,
                shape,
                shape=launch,
                dtype=plan.result,
                device=self._arrays.device,
            )
            parts.append(values.reshape(shape) if len(shape) > MOST_AXES else values)
        return self._finished(parts, dtype)

    def filter_along(self, order: int, axes: list[int], mode: str) -> Any:
        dtype, parts = self._result_dtype(self.shape), _parts(self._given)
        if axes:
            extensions = dict.fromkeys(axes, extension_of(mode))
            plan = Prefilter(order, working_precision(self._dtype, dtype), extensions)
            parts = [self._filtered(part, plan) for part in parts]
        if dtype.kind == "b":
            parts = [parts[0] >= 0.5]
        elif dtype.kind in "iu" or not axes:  # It saturates, and its result is always a new array.
            flat = [part.reshape(-1) for part in parts]
            stored = formats.part_dtype(dtype)
            parts = [smooth_shaders.converted(x, shape=x.shape, dtype=stored) for x in flat]
            parts = [part.reshape(self.shape) for part in parts]
        return self._finished(parts, dtype)
