"""What JAX makes of a call's arguments: some are its operands, and the rest are constants."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from numbatex.derivatives.operands import is_array
from numbatex.handle import Handle
from numbatex.host.history import Held
from numbatex.launch.arguments import is_passed_by_value
from numbatex.runtime import adapters, interop
from numbatex.runtime.adapters import JAX, NUMPY
from numbatex.shaders.new_arrays import Output, replaced
from numbatex.shaders.outputs import Batch, Options, flattened

WRITTEN_SINCE = (
    "texels that a shader reads may have been written since JAX traced it, by a copy or through a "
    "surface. To JAX a texture is a constant. Pass an array that changes to the shader itself, and "
    "read it with nt.interp. Or trace the function again, after its clear_cache()."
)


class Number:
    """An array for which the function takes a number. Its only axis is that of any batch."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype


class Constant(Held):
    """A handle that a trace keeps open. Once its texels change, whatever reads them fails."""

    def __init__(self, handle: Handle[Any]) -> None:
        _ = handle.closed and handle._resource  # This raises.
        super().__init__(handle, is_written=False)
        self.is_compiled = False
        #: The GPU's handler reads this.
        self.is_written = np.zeros(1, np.int64)

    def note_write(self) -> None:
        """JAX returns before its work has run, and that work must find the texels as they were."""
        if self.is_compiled and not self.is_written[0]:
            for platform in {"cpu", jax.default_backend()}:
                with suppress(RuntimeError):  # JAX may have been told to use only a GPU.
                    _wait_for(jax.live_arrays(platform))
        self.is_written[0] = 1
        super().note_write()

    def unchanged(self) -> Handle[Any]:
        if self.is_written[0]:
            raise RuntimeError(WRITTEN_SINCE)
        return super().unchanged()


def _wait_for(arrays: list[Any]) -> None:
    for array in arrays:
        with suppress(RuntimeError):  # It is for the array's user to hear that its work failed.
            array.block_until_ready()


def canonical(dtype: Any) -> np.dtype:
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype))


def copied(array: np.ndarray) -> Any:
    """Unless x64 is on, JAX would wrap an integer that needs 64 bits."""
    narrowed = array.astype(canonical(array.dtype.newbyteorder("=")))
    if array.dtype.kind in "iu" and (lost := array[narrowed != array]).size:
        raise OverflowError(
            f"a NumPy array holds {lost[0]}, and beside a traced array it becomes one of JAX's, "
            f"of {narrowed.dtype}. Turn on jax_enable_x64, or pass floats."
        )
    return jnp.asarray(narrowed)


def is_operand(leaf: object) -> bool:
    return isinstance(leaf, jax.Array)


def has_tracer(given: tuple[object, ...]) -> bool:
    return any(map(JAX.is_traced, flattened(given)))


def as_number(leaf: Any) -> Any:
    """JAX traces a number as an array with no axes."""
    if JAX.is_literal(leaf):
        kind: Any = next(kind for kind in (int, float, complex) if isinstance(leaf, kind))
        return kind(leaf)
    if not is_operand(leaf) or leaf.shape:
        return leaf
    if jnp.issubdtype(leaf.dtype, jax.dtypes.extended):
        raise TypeError(
            f"a shader cannot take a {leaf.dtype}. For a seed for nt.uniform, pass "
            "jax.random.bits(key)."
        )
    return Number(leaf.astype(np.float32) if interop.holds_bfloat16(leaf) else leaf)


def for_trace(leaf: Any) -> Any:
    """A NumPy array is copied, as it may change. A small one stays a constant, at any precision."""
    if isinstance(leaf, Output):
        return Output.unchecked(leaf.shape, canonical(leaf.dtype))
    if is_operand(leaf) or isinstance(leaf, Number) or not is_array(leaf):
        return as_number(leaf)
    if adapters.of(leaf) is not NUMPY:
        raise TypeError(
            f"a {type(leaf).__name__} was passed to a shader beside an array that JAX is tracing, "
            "and JAX cannot follow it. Pass jax.dlpack.from_dlpack(array)."
        )
    view = NUMPY.host_view(leaf, False)
    return view.copy() if is_passed_by_value(view) else copied(view)


def mapped(change: Any, arguments: tuple[object, ...]) -> Any:
    return replaced(arguments, dict(enumerate(map(change, flattened(arguments)))))


def with_plain_numbers(arguments: tuple[object, ...], options: Options) -> tuple[Any, Options]:
    """The same call, where it is the options that tell which arrays are numbers."""
    leaves = enumerate(flattened(arguments))
    numbers: Mapping[int, Any] = {i: x.array for i, x in leaves if isinstance(x, Number)}
    if not numbers:
        return arguments, options
    if options.batch is None:
        batch = Batch(numbers=tuple(numbers), has_axis=False)
    else:
        arrays = tuple(place for place in options.batch.arrays if place not in numbers)
        batch = options.batch._replace(arrays=arrays, numbers=tuple(numbers))
        count = options.shape[0]
        numbers = {i: x if x.shape else jnp.broadcast_to(x, count) for i, x in numbers.items()}
    return replaced(arguments, numbers), options._replace(batch=batch)
