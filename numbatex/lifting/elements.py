"""From a shader's function and the types of a call to the program that makes one element."""

import linecache
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from numbatex.compilers.dialect import Dialect
from numbatex.errors import KernelMisuseError
from numbatex.internals import numba, numba_cuda
from numbatex.ir.kinds import Array
from numbatex.ir.program import (
    F32,
    F64,
    I64,
    ArrayValue,
    ComplexValue,
    Place,
    Program,
    Value,
    all_steps,
    leaves,
    symbol_of,
)
from numbatex.lifting import calls, extents, intrinsics, language, numbers
from numbatex.lifting.builder import Builder, Options
from numbatex.lifting.passes import accesses, precision, pruning
from numbatex.lifting.passes.accesses import Accesses
from numbatex.lifting.references import References
from numbatex.lifting.results import Element, Extent, Result, Types
from numbatex.lifting.small import changes, grids
from numbatex.lifting.symbols import (
    PathEnds,
    Refusal,
    Thing,
    Weak,
    Wide,
    described,
    is_complex,
    is_number,
)
from numbatex.spec.formats import BFLOAT16, as_seen
from numbatex.spec.geometry import Shape


class TypingError(numba_cuda.TypingError, numba.TypingError, KernelMisuseError):
    """A shader does not compile. It is both of Numba's errors of this name, and a TypeError."""

    reason: KernelMisuseError


def _shown(place: Place) -> str:
    text = linecache.getline(place.file, place.line).strip()
    return f'  File "{place.file}", line {place.line}' + (f":\n    {text}" if text else "")


@contextmanager
def readable_errors(function: FunctionType) -> Iterator[None]:
    """What is wrong comes first, then its line, and then those of the calls that led there."""
    try:
        yield
    except PathEnds as ending:  # Every element would raise this.
        raise ending.args[0](ending.args[1]) from None
    except KernelMisuseError as error:
        code = function.__code__
        places = getattr(error, "places", None) or [Place(code.co_filename, code.co_firstlineno)]
        lines = [str(error), "", f"In the shader {function.__name__}:", *map(_shown, places[:4])]
        readable = TypingError("")
        readable.patch_message("\n".join(lines))
        readable.reason = error
        raise readable from None


def _argument(
    p: Builder, dialect: Dialect, kind: Any, floats: Callable[[np.dtype], Value]
) -> Thing:
    types = dialect.types
    if isinstance(kind, types.BaseTuple):
        items = [_argument(p, dialect, item, floats) for item in kind]
        return getattr(kind, "instance_class", lambda *all_items: all_items)(*items)
    if isinstance(kind, types.Array):
        # The host refuses a write to a read-only array, so one program serves both sorts.
        array = symbol_of(p, Array(as_seen(dialect.dtype_of(kind.dtype)), kind.ndim))
        assert isinstance(array, ArrayValue)
        p.roots[array.value] = array.value
        if dialect.dtype_of(kind.dtype) == BFLOAT16:
            p.narrow.add(array.value)
        return array
    symbol = symbol_of(p, dialect.kind_of(kind))
    if isinstance(symbol, ComplexValue):
        return ComplexValue(floats(symbol.real.dtype), floats(symbol.imag.dtype))
    return (
        floats(symbol.dtype) if isinstance(symbol, Value) and symbol.dtype.kind == "f" else symbol
    )


def settled(dialect: Dialect, kind: Any, symbol: Thing) -> Any:
    if isinstance(symbol, ComplexValue):
        return dialect.scalar_type(symbol.dtype)
    if isinstance(symbol, tuple):
        items = [settled(dialect, *pair) for pair in zip(kind, symbol)]
        return dialect.types.BaseTuple.from_types(items, getattr(kind, "instance_class", None))
    return dialect.scalar_type(symbol.dtype) if isinstance(symbol, Value) else kind


def _result(p: Builder, returned: Thing) -> Result | None:
    if returned is None:
        return None
    items = returned if isinstance(returned, tuple) else (returned,)
    if not items or not all(map(is_number, items)):
        raise Refusal(
            "a shader returns a number, a texel, a vector or a tuple of numbers on every path, "
            f"or else nothing on every path. This one returns {described(returned)}."
        )
    grade, dtype = numbers.common_type(p, list(intrinsics.flattened(items)))
    dtype = F32 if grade is Wide and dtype.kind == "f" else dtype
    dtype = np.result_type(dtype, np.complex64) if any(map(is_complex, items)) else dtype
    return Result(dtype, len(items) if isinstance(returned, tuple) else None)


def _converted(p: Builder, returned: Thing, dtype: np.dtype) -> Thing:
    if isinstance(returned, tuple):
        return tuple(_converted(p, item, dtype) for item in returned)
    return language.convert(dtype, p, returned)


def _finish(p: Builder) -> None:
    changes.check_and_drop(p)
    accesses.check_locals(p)
    accesses.resolve_ownership(p)
    pruning.prune(p)
    accesses.resolve_dropped(p)
    precision.settle(p)


def lift(
    function: FunctionType,
    options: Options,
    dialect: Dialect,
    rank: int,
    types: Types,
    stored: np.dtype | None = None,
    references: References | None = None,
    shapes: Sequence[Shape] = (),
    call: Callable[..., Thing] = calls.call,
) -> Element:
    """``stored`` is the dtype of ``out``. It decides the precision of a weak result.

    ``shapes`` has those of the arrays and handles among the arguments.
    """
    references = references or References()
    p = Builder(function.__name__, options, references, call)
    p.call_shapes = shapes

    def floats(dtype: np.dtype) -> Value:
        is_weak = dtype == F64 and not options.double and not options.is_own
        return Weak(p, F32) if is_weak else Value(p, F64 if options.double else F32)

    at = tuple(Value(p, I64) for _ in range(rank))
    arguments = [_argument(p, dialect, kind, floats) for kind in types]
    p.arguments = {f"a{i}": symbol for i, symbol in enumerate([at, *arguments])}
    p.from_at = {index: frozenset([position]) for position, index in enumerate(at)}
    extents.note_arguments(p, intrinsics.flattened(arguments))
    with readable_errors(function):
        returned = grids.as_tuple(p, p.call(function, at, *arguments), "an array that is returned")
        result = _result(p, returned)
        if result is not None:
            # The caller refuses to drop an imaginary part.
            is_lossy = stored is None or (result.dtype.kind == "c" and stored.kind != "c")
            p.result = _converted(p, returned, result.dtype if is_lossy else stored)  # type: ignore[arg-type]
        loaded = changes.loaded_arguments(p)
        _finish(p)
    kinds = tuple(settled(dialect, *pair) for pair in zip(types, arguments))
    element = element_of(p, result, kinds, references.test(), tuple(p.fixed_extents.items()))
    uses = list(element.uses)
    for place in loaded:
        # What was loaded would miss a write through a second name, so there must be none.
        if any(use.writes for other, use in enumerate(uses) if other != place):
            uses[place] = uses[place]._replace(at_axes=None)
    return replace(element, uses=uses)


def element_of(
    p: Program,
    result: Result | None,
    types: Types,
    is_current: Callable[[], bool],
    fixed_extents: Sequence[tuple[Extent, int]],
) -> Element:
    """From a finished program. :class:`Element` explains the rest."""
    steps, reached = list(all_steps(p.steps)), Accesses(p)
    return Element(
        lambda: p,
        len(list(leaves(next(iter(p.arguments.values()))))),
        result,
        types,
        is_current=is_current,
        uses=reached.uses(),
        reads=accesses.count_reads(p.steps),
        samples_arrays=bool(reached.of_interpolations()),
        follows_field=reached.follows_field(),
        calls_unseen=any(step.opcode == "opaque" for step in steps),
        advice=[step.options[0].advice for step in steps if step.opcode == "call"],
        first_double=precision.first_double(p),
        fixed_extents=fixed_extents,
    )


def lift_own(
    function: Callable[..., Any], options: Options, dialect: Dialect, types: Sequence[Any]
) -> Program:
    """One of the library's own functions, such as a frame, whose arguments keep their types."""
    p = Builder(function.__name__, options._replace(is_own=True), References(), calls.call)
    arguments = [_argument(p, dialect, kind, lambda dtype: Value(p, dtype)) for kind in types]
    p.arguments = {f"a{i}": symbol for i, symbol in enumerate(arguments)}
    with readable_errors(function):  # type: ignore[arg-type]
        returned = p.call(function, *arguments)
        if returned is not None:
            floats = numbers.DOUBLE if options.double else numbers.SINGLE
            p.result = intrinsics.as_symbol(p, returned, floats, floats)
    _finish(p)
    return p
