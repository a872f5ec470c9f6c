"""The arrays that a call makes and returns: its own result, and one for each ``Output``."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from numbatex.handle import Closable
from numbatex.host.array import Integers
from numbatex.runtime.adapters import BY_TYPE, Adapter
from numbatex.runtime.adapters.base import Array
from numbatex.shaders.frameworks import for_torch, is_being_compiled
from numbatex.shaders.outputs import NewArray, Options, flattened, new_dtype, require_readable
from numbatex.spec import checks, formats
from numbatex.spec.geometry import Shape


class Output:
    """Stands for an array that a shader only stores to or adds into.

    Pass it as an argument. The call makes the array, filled with zeros, and returns it after the
    function's own result.
    """

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Integers, dtype: Any = np.float32) -> None:
        if is_being_compiled():  # The call that takes it makes the checks.
            self.shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
            self.dtype = for_torch().constant_dtype(dtype)
            return
        self.shape, self.dtype = checks.integers("shape", shape), new_dtype(dtype)
        if min(self.shape, default=0) < 0:
            raise ValueError(f"shape={shape!r} has a negative extent: pass 0 or more for each.")
        formats.require_numbers(self.dtype)
        require_readable(self.dtype)

    @classmethod
    def unchecked(cls, shape: Shape, dtype: np.dtype) -> "Output":
        """Its extents may be a compiler's symbols.

        :meta private:
        """
        made = object.__new__(cls)
        made.shape, made.dtype = shape, dtype
        return made

    def __repr__(self) -> str:
        return f"Output({self.shape}, dtype={self.dtype})"


def with_leaves(thing: Any, leaves: Iterator[object]) -> Any:
    """The same tuples, around other items. A nested function would keep those in a cycle."""
    if not isinstance(thing, tuple):
        return next(leaves)
    kind, items = cast(Any, type(thing)), [with_leaves(item, leaves) for item in thing]
    return kind(*items) if hasattr(thing, "_fields") else tuple(items)


def replaced(given: tuple[object, ...], by_place: Mapping[int, object]) -> Any:
    """The places count the arguments once their tuples have been flattened."""
    leaves = [by_place.get(place, leaf) for place, leaf in enumerate(flattened(given))]
    return with_leaves(given, iter(leaves))


def library_of(given: Iterable[object], on_gpu: bool) -> Adapter | None:
    """That of the first array of PyTorch, JAX or CuPy, or of a texture that was made from one."""
    for thing in given:
        library: Adapter | None = BY_TYPE[type(thing)]
        if isinstance(thing, tuple):
            library = library_of(thing, on_gpu)
        elif isinstance(thing, Closable):
            library = thing._library
        if library is not None and library.takes_results(on_gpu):
            return library
    return None


class Making(NamedTuple):
    """What the calls of one form must make before they can run."""

    result: NewArray | None
    #: The place of each ``Output`` among the flattened arguments.
    places: tuple[int, ...]
    #: Those of them that the shader stores to all over, which need no zeros.
    filled: tuple[int, ...] = ()

    def results(
        self,
        given: tuple[object, ...],
        out: Any,
        options: Options,
        new: Callable[[Shape, np.dtype, bool], Array],
        run: Callable[[tuple[object, ...], Any, Options], object],
        adopted: Callable[[Array], Array],
    ) -> Any:
        """``new`` is told whether to fill its array with zeros."""
        if self.result:
            shape, dtype, options = self.result
            out = new(shape, dtype, False)
            if not self.places:
                run(given, out, options)
                return adopted(out)
        leaves = tuple(flattened(given))
        arrays = {
            i: new(leaves[i].shape, leaves[i].dtype, i not in self.filled) for i in self.places
        }
        run(replaced(given, arrays), out, options)
        own = [] if out is None else [adopted(out) if self.result else out]
        results = *own, *map(adopted, arrays.values())
        return results if len(results) > 1 else results[0]


def making(given: tuple[object, ...], result: NewArray | None) -> Making | None:
    places = tuple(i for i, thing in enumerate(flattened(given)) if isinstance(thing, Output))
    return Making(result, places) if result or places else None
