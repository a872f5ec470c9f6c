"""A call that differs from an earlier one only in its arrays' addresses, and so checks no more."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from numbatex.interp.frameworks import compilable
from numbatex.runtime import driver
from numbatex.runtime.adapters import BY_TYPE, Adapter
from numbatex.runtime.plans import Plan
from numbatex.runtime.repeat_code import Code, Repeat
from numbatex.runtime.repeats import Misses, NotRepeatable, Repeats
from numbatex.runtime.untraced import is_under_compiler
from numbatex.shaders import guards

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Recorded:
    """A plan whose values are the addresses of a call's arrays, and then the numbers of its map."""

    def __init__(self, plan: Plan, has_hidden_state: bool, reaches: list[tuple[int, int]]) -> None:
        self.plan = plan
        #: Whether it uses a temporary or a texture, which a CUDA graph would not keep alive.
        self.has_hidden_state = has_hidden_state
        #: The bytes that each array covers, counted from its address, if the last is to be filled.
        self.reaches = reaches
        self.last_numbers: Sequence[int] | None = None
        self.misses = Misses()

    def is_safe(self, addresses: list[int], stream: int) -> bool:
        if self.reaches:
            (start, end), target = self.reaches[-1], addresses[-1]
            for (first, last), address in zip(self.reaches, addresses[:-1]):
                if address + first < target + end and target + start < address + last:
                    return False
        return not (stream and self.has_hidden_state and driver.is_capturing(stream))


class Lesson(NamedTuple):
    """What a function returns in place of its result, when the call is worth a repeat."""

    result: Any
    recorded: Recorded
    library: Adapter
    device: int
    #: The plan serves inputs whose addresses are a multiple of this, or else those that are not.
    alignment: int
    arrays: list[Any]
    #: Those of the map. If they keep changing, a function gives them for the second argument.
    numbers: Sequence[int] | Callable[[Any], Sequence[int] | None]


def _arrays(code: Code, name: str, item: Any) -> Iterator[guards.Leaf]:
    """Those within an argument. All the rest of it has to stay as it is."""
    if isinstance(item, tuple | list):
        code.require_like(name, item)
        code.require(f"len({name}) == {len(item)}")
        for pair in zip(code.unpacked(name, len(item)), item):
            yield from _arrays(code, *pair)
    elif BY_TYPE[type(item)].has_streams:
        yield name, item
    elif type(item) is np.ndarray and item.dtype.kind in "biuf":
        code.require_like(name, item, "shape", "dtype")
        code.require(f"{name}.tobytes() == {code.constant(item.tobytes())}")
    elif item is None or isinstance(item, bool | type):
        code.require(f"{name} is {code.constant(item)}")
    elif isinstance(item, int | str | np.dtype | float | complex | np.number):
        code.require_like(name, item)
        # By its spelling, -0.0 differs from 0.0, and a NaN equals a NaN.
        is_exact = isinstance(item, int | str | np.dtype) or (item.real == item != 0)
        spelled, value = (name, item) if is_exact else (f"repr({name})", repr(item))
        code.require(f"{spelled} == {code.constant(value)}")
    else:
        raise NotRepeatable


def _repeat_of(lesson: Lesson, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Repeat:
    """It takes the keywords as its ``out``."""
    code, recorded = Code(), lesson.recorded
    code.require(f"len(arguments) == {len(arguments)}")
    given = list(zip(code.unpacked("arguments", len(arguments)), arguments))
    changing = [given.pop(1)] if callable(lesson.numbers) and len(given) > 1 else []
    if callable(lesson.numbers) and not changing:
        raise NotRepeatable
    leaves = [leaf for pair in given for leaf in _arrays(code, *pair)]
    code.require(f"out.keys() == {code.constant(dict.fromkeys(keywords).keys())}")
    for keyword, item in keywords.items():
        leaves += _arrays(code, code.let(f"out[{keyword!r}]"), item)
    names = {id(array): name for name, array in leaves}
    if not len(leaves) == len(names) == len(lesson.arrays):  # A matrix may be on the GPU too.
        raise NotRepeatable
    guards.require_forms(code, leaves + guards.flattened(code, changing))
    guards.require_context(code)
    addresses = [guards.values_of(code, names[id(array)], array)[0] for array in lesson.arrays]
    is_aligned = lesson.library.address_of(lesson.arrays[0]) % lesson.alignment == 0
    code.require(f"({addresses[0]} % {lesson.alignment} == 0) is {is_aligned}")
    stream, listed = guards.stream_of(code, lesson.library, lesson.device), ", ".join(addresses)
    if recorded.reaches or recorded.has_hidden_state:
        code.require(f"{code.constant(recorded.is_safe)}([{listed}], {stream})")
    numbers = code.constant(lesson.numbers)
    if changing:
        numbers = code.let(f"{numbers}({changing[0][0]})")
        code.require(f"{numbers} is not None")
    values = addresses + code.unpacked(numbers, len(recorded.last_numbers or ()))
    made = recorded.plan.write_play(code, values, stream)
    if recorded.reaches:
        output = names[id(lesson.arrays[-1])]
        code.add(f"{code.constant(lesson.library.mark_written)}({output})")
    code.add(f"return {output if recorded.reaches else made[0]}")
    return code.function()


def repeating(function: _Function) -> _Function:
    """For one of the public functions. ``torch.compile`` puts one call of it in its graph."""
    repeats, kinds = Repeats(), set[type]()

    @compilable
    @functools.wraps(function)
    def for_compiler(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        return result.result if type(result) is Lesson else result

    def call(*arguments: Any, **keywords: Any) -> Any:
        if is_under_compiler():
            return for_compiler(*arguments, **keywords)
        if arguments and type(arguments[0]) in kinds:
            result = repeats.run(arguments[0].shape, arguments, keywords)
            if result is not NotImplemented:
                return result
        result = function(*arguments, **keywords)
        if type(result) is not Lesson:
            return result
        if arguments:
            with suppress(NotRepeatable):
                repeats.add(arguments[0].shape, _repeat_of(result, arguments, keywords))
                kinds.add(type(arguments[0]))
        return result.result

    # The compiler keeps only a few versions of each code object.
    call.__code__ = call.__code__.replace()
    return cast(_Function, functools.update_wrapper(call, function))
