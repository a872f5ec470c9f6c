"""A shader's calls on the CPU."""

import math
from types import FunctionType
from typing import Any

import numpy as np
from numba.core import types

from numbatex.compilers.njit.emitter import DIALECT
from numbatex.handle import Handle, handles_in
from numbatex.runtime import threads
from numbatex.shaders import host_arguments, outputs
from numbatex.shaders.cpu_kernels import CpuKernels
from numbatex.shaders.outputs import Options
from numbatex.shaders.settings import Settings

#: Handing work to another thread costs about as much as this many reads.
_READS_PER_PIECE = 1 << 14


class CpuShader:
    def __init__(self, function: FunctionType, settings: Settings) -> None:
        self._kernels, self._settings = CpuKernels(function, settings), settings

    def _type_of(self, given: Any) -> Any:
        if isinstance(given, Handle):
            return DIALECT.handle_type(given._description)
        if isinstance(given, tuple):
            return types.BaseTuple.from_types(list(map(self._type_of, given)), type(given))
        if isinstance(given, np.ndarray):
            if not given.dtype.isnative:
                raise TypeError(
                    f"an array of {given.dtype} is not in native byte order: convert it."
                )
            flags = given.flags
            layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
            element = DIALECT.scalar_type(given.dtype)
            access = (not flags.writeable, None, flags.aligned)
            return types.Array(element, given.ndim, layout, *access)
        if not isinstance(given, int | float | complex | np.number | np.bool_):
            raise outputs.not_an_argument(type(given))
        kind = np.uint64 if type(given) is int and given >= 2**63 else type(given)
        if np.dtype(kind).kind not in "biufc":
            raise outputs.not_an_argument(type(given))
        return DIALECT.scalar_type(self._settings.scalar_dtype(np.dtype(kind)))

    def call(self, given: tuple[object, ...], out: Any, options: Options, stream: object) -> Any:
        outputs.refuse_stream_on_cpu(stream)
        given, target = host_arguments.on_cpu(given), host_arguments.on_cpu(out, writable=True)
        kinds = tuple(map(self._type_of, given))
        for handle in handles_in(given):
            _ = handle._resource  # A closed one raises here, before anything is compiled.
        if out is None:
            shape = outputs.new_shape(options)
            result, reads = self._kernels.result(len(shape), kinds)
            made = outputs.new_array(shape, result, options.dtype)
            out = target = None if made is None else np.empty(*made)
        else:
            shape, target, checked = host_arguments.checked_out(given, target, options)
            result, reads = self._kernels.result(len(shape), kinds)
            outputs.require_fit(result, checked, shape)
        if 0 not in shape:
            stored = () if target is None else (target,)
            loop = self._kernels.loop(len(shape), (*map(self._type_of, stored), None)[0], kinds)
            threads.in_pieces(
                lambda start, stop: loop(shape, start, stop, *stored, *given),
                math.prod(shape),
                max(_READS_PER_PIECE // max(reads, 1), 1),
            )
        return out
