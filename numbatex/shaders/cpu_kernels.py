"""From a shader and the types of a call to machine code for the CPU."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, errors, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numba.np import arrayobj

from numbatex.compilers import register_njit
from numbatex.compilers.njit.emitter import DIALECT, NjitEmitter
from numbatex.compilers.njit.values import LOWERINGS
from numbatex.internals.numba import CpuCode
from numbatex.shaders import frames, intrinsics
from numbatex.shaders.specialisations import Specialisations, Types
from numbatex.shaders.target import Target

#: As on a GPU, nothing is allocated or counted, and a division by zero raises nothing.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _atomic(name: str) -> Any:
    """``cuda.atomic.add``, ``exch``, or on integers ``max`` or ``min``."""

    def typer(context: Any, array: Any, index: Any, value: Any) -> Any:
        numbers = types.Integer if name in ("max", "min") else types.Integer | types.Float
        if not isinstance(array, types.Array) or not isinstance(array.dtype, numbers):
            raise errors.TypingError(f"on the CPU, cuda.atomic.{name} cannot take {array}.")
        indices, dtype = types.UniTuple(types.int64, array.ndim), DIALECT.dtype_of(array.dtype)
        if array.ndim != (len(index) if isinstance(index, types.BaseTuple) else 1):
            raise errors.TypingError(
                f"cuda.atomic.{name} needs {array.ndim} indices, and got {index}."
            )
        given = indices if isinstance(index, types.BaseTuple) else types.int64

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            at = cgutils.unpack_tuple(builder, values[1]) if given == indices else [values[1]]
            fields = context.make_array(array)(context, builder, values[0])
            pointer = cgutils.get_item_pointer(context, builder, array, fields, at, wraparound=True)
            if name == "add":
                return NjitEmitter(context, builder).atomic_add(pointer, dtype, values[2])
            operation = "xchg" if name == "exch" else "u" * (dtype.kind == "u") + name
            return builder.atomic_rmw(operation, pointer, values[2], "monotonic")

        return array.dtype(array, given, array.dtype), lower

    return intrinsic(typer)


@intrinsic(prefer_literal=True)
def _local_array(context: Any, shape: Any, dtype: Any) -> Any:
    given = shape if isinstance(shape, types.BaseTuple) else [shape]
    if not all(isinstance(extent, types.IntegerLiteral) for extent in given):
        raise errors.TypingError(f"cuda.local.array needs a constant shape, and got {shape}.")
    element = DIALECT.kind_of(dtype).value  # type: ignore[union-attr]
    blank = np.empty([extent.literal_value for extent in given], element)
    array = types.Array(DIALECT.scalar_type(blank.dtype), blank.ndim, "C")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(array.dtype), size=blank.size)
        result = context.make_array(array)(context, builder)
        extents, strides = (
            [cgutils.intp_t(n) for n in group] for group in (blank.shape, blank.strides)
        )
        arrayobj.populate_array(
            result, data, extents, strides, cgutils.intp_t(blank.itemsize), None
        )
        return result._getvalue()

    return array(shape, dtype), lower


_REPLACEMENTS = {("atomic", name): _atomic(name) for name in ("add", "exch", "max", "min")}
_REPLACEMENTS["local", "array"] = _local_array


class _Cpu(Target):
    dialect, lowerings = DIALECT, LOWERINGS

    def device_function(self, function: Callable[..., Any], fastmath: bool) -> Any:
        options = {"forceinline": True, "no_cpython_wrapper": True, "fastmath": fastmath}
        return numba.njit(**options, **_OPTIONS)(function)

    def return_type(self, dispatcher: Any, arguments: Types) -> Any:
        dispatcher.compile(arguments)
        return dispatcher.overloads[arguments].signature.return_type

    def refresh(self) -> None:
        register_njit()
        cpu_target.target_context.refresh()
        cpu_target.target_context.install_registry(LOWERINGS)

    def replacement(self, group: str, name: str, place: Any) -> Any:
        found = _REPLACEMENTS.get((group, name))
        if found is None:
            raise errors.TypingError(
                f"cuda.{group}.{name} has no form for the CPU, where a shader has "
                "cuda.local.array and the atomics add, exch, max and min. Run this shader on "
                "a GPU.",
                loc=place,
            )
        return found


class CpuKernels(Specialisations):
    target = _Cpu()

    def _compile_loop(self, rank: int, out: Any, arguments: Types) -> Any:
        compilation, stored = self._compilation, (out,) * (out is not None)
        scope = {"store": intrinsics.store, "__name__": __name__}
        scope |= self._callees()
        exec(frames.loop_source(rank, len(arguments), bool(stored), "shortcut" in scope), scope)
        signature = types.UniTuple(types.int64, rank), types.int64, types.int64, *stored, *arguments
        options = {"nogil": True, "fastmath": self.settings.fastmath}
        loop = numba.njit(**options, **_OPTIONS)(compilation.adopted(scope["loop"]))
        loop.compile(signature)
        return CpuCode(loop.overloads[signature])

    def loop(self, rank: int, out: Any, arguments: Types) -> Callable[..., None]:
        """It takes its arguments for those types without asking, and runs without the GIL."""
        entry: Callable[..., None] = self._once(self._compile_loop, rank, out, arguments).entry
        return entry
