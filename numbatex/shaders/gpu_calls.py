"""What is kept of a shader's call on a GPU, for later calls of the same form."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cuda.bindings import driver as cu

from numbatex.host.contexts import CUDA
from numbatex.launch.queueing import Queue
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.driver import call
from numbatex.runtime.plans import Plan
from numbatex.runtime.repeat_code import Code, Repeat
from numbatex.runtime.repeats import Misses, NotRepeatable
from numbatex.shaders import frameworks, guards, outputs, placement
from numbatex.shaders.new_arrays import Making, library_of
from numbatex.shaders.outputs import Options
from numbatex.shaders.overlaps import Overlaps


@dataclass(slots=True)
class Call:
    """All that the calls with one form of arguments have in common."""

    queue: Queue
    plan: Plan
    is_current: Callable[[], bool]
    overlaps: Overlaps | None
    making: Making | None
    stand_in: outputs.NewArray | None
    #: For each array whose library counts writes: how to tell it, and the array's place among the
    #: flattened arguments, which is -1 for ``out``.
    written: tuple[tuple[Callable[[object], None], int], ...]
    #: The places of all the arguments that are written.
    changed: tuple[int, ...]
    repeat: Repeat | None = None
    misses: Misses = field(default_factory=Misses)


def repeat_of(
    found: Call,
    then: Call,
    given: tuple[Any, ...],
    out: Any,
    options: Options,
    addresses: list[Any],
) -> Repeat:
    """``then`` is the call with its new arrays in place, and ``addresses`` has its values."""
    everything, making, device = (out, *given), found.making, then.queue.device
    library = options.library or library_of(everything, on_gpu=True)
    if (
        not then.queue.has_one_library
        or (making and not (library and library.has_streams))
        or 0 in (options.shape or ())  # A mean of nothing warns each time.
        or placement.of_arguments(everything) != CUDA
        or frameworks.is_watched(given, out)
    ):
        raise NotRepeatable
    code = Code()
    leaves = guards.guarded(code, given, out)
    guards.require_context(code)
    code.require(f"{code.constant(found.is_current)}()")
    if not options.deterministic and library_of(everything, on_gpu=False) is TORCH:
        code.require(f"not {code.constant(internals.wants_determinism)}()")
    values = [guards.values_of(code, *leaf) for leaf in leaves]
    stream, first = guards.stream_of(code, then.queue.library, device), int(out is not None)
    results, new = ["out"] * first, set[str]()

    def make(shape: Any, dtype: Any, is_zeroed: bool) -> list[str]:
        assert library is not None
        allocate = code.constant(library.allocator(shape, dtype, device))
        array, address = code.unpacked(f"{allocate}()", 2)
        if is_zeroed and (nbytes := math.prod(shape) * dtype.itemsize):
            clear = f"{code.constant(cu.cuMemsetD8Async)}, {address}, 0, {code.constant(nbytes)}"
            code.add(f"{code.constant(call)}({clear}, {stream})")
        results.append(array)
        new.add(address)
        return [address]

    own = make(*making.result[:2], False) if making and making.result else []
    _, places, filled = making or Making(None, ())
    for place in places:
        output = leaves[first + place][1]
        values[first + place] = make(output.shape, output.dtype, place not in filled)
    flat = sum(values, own)
    if then.overlaps:
        then.overlaps.require_like(code, flat, addresses, new)
    then.plan.write_play(code, flat, stream)
    for mark_written, place in then.written:
        if first + place >= 0 and place not in places:  # No one has seen a new array yet.
            code.add(f"{code.constant(mark_written)}({leaves[first + place][0]})")
    code.add(f"return {', '.join(results)}")
    return code.function()
