"""What is kept of a shader's call on a GPU, for later calls of the same form."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from numbatex.launch.gpu import read
from numbatex.launch.queueing import Queue
from numbatex.runtime import streams
from numbatex.runtime.adapters import Adapter
from numbatex.runtime.adapters.base import Allocate
from numbatex.runtime.driver import call
from numbatex.runtime.plans import Plan
from numbatex.shaders import outputs
from numbatex.shaders.new_arrays import Making
from numbatex.shaders.outputs import Options
from numbatex.shaders.overlaps import Overlaps


class Call(NamedTuple):
    """All that the calls with one form of arguments have in common."""

    queue: Queue
    plan: Plan
    is_current: Callable[[], bool]
    overlaps: Overlaps | None = None
    making: Making | None = None
    stand_in: outputs.NewArray | None = None
    #: For each array whose library counts writes: how to tell it, and the array's place among the
    #: flattened arguments, which is -1 for ``out``.
    written: tuple[tuple[Callable[[object], None], int], ...] = ()
    #: The places of all the arguments that are written.
    changed: tuple[int, ...] = ()
    #: For a call that makes all its results, by their library.
    shortcuts: "dict[Adapter, Shortcut] | None" = None


class Shortcut(NamedTuple):
    """A call that makes its results on the current stream, and reads its arguments only once."""

    #: For each result: how to make it, its place among the values, and the bytes to clear.
    arrays: tuple[tuple[Allocate, int, int], ...]
    then: Call

    def run(self, values: list[Any], given: tuple[object, ...]) -> Any:
        then, made = self.then, []
        stream = streams.current(then.queue.library, then.queue.device)
        for allocate, place, zeroed in self.arrays:
            array, address = allocate()
            made.append(array)
            values.insert(place, address)
            if zeroed:
                call(cu.cuMemsetD8Async, address, 0, zeroed, stream)
        if then.overlaps is not None:  # A new array overlaps nothing, but this raises for the rest.
            then.overlaps.out_needs_copy(values, given)
        then.plan.play(values, stream)
        for mark_written, place in then.written:
            mark_written(tuple(outputs.flattened(given))[place])
        return tuple(made) if len(made) > 1 else made[0]


def shortcut(
    then: Call,
    making: Making,
    library: Adapter,
    given: tuple[object, ...],
    out: Any,
    options: Options,
) -> Shortcut:
    """From a call that has been given its new arrays."""
    leaves, device = tuple(outputs.flattened(given)), then.queue.device
    arrays, first = [], []
    if making.result:
        arrays, first = [(library.allocator(*making.result[:2], device), 0, 0)], [out]
    for place in making.places:
        shape, dtype = tuple(leaves[place].shape), library.numpy_dtype(leaves[place].dtype)
        before = len(read([*first, *leaves[:place]], options).values)
        nbytes = 0 if place in making.filled else math.prod(shape) * dtype.itemsize
        arrays.append((library.allocator(shape, dtype, device), before, nbytes))
    written = tuple(one for one in then.written if one[1] not in (-1, *making.places))
    return Shortcut(tuple(arrays), then._replace(written=written))
