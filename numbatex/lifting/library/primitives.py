"""The few operations that the library's functions need, and Python has no name for."""

from functools import partial

from numbatex.ir.program import I64, Value
from numbatex.lifting import numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.symbols import Builtin, Thing


def floating(name: str, p: Builder, *given: Thing) -> Value:
    """An operation whose operands and result are floats of one type."""
    operands = [numbers.real(p, thing, name) for thing in given]
    return numbers.alike(p, name, operands, numbers.float_type(p, operands))


def _strictly(name: str, p: Builder, a: Thing, b: Thing) -> Value:
    kind = numbers.float_type(p, [a, b])
    return p.compute(name, numbers.cast(p, a, kind), numbers.cast(p, b, kind))


def _choose(p: Builder, flag: Thing, then: Thing, otherwise: Thing) -> Thing:
    """It has no branch, and both sides are computed."""
    holds = p.call(bool, flag)
    if not isinstance(holds, Value):
        holds = numbers.as_value(p, holds)
    return numbers.choose(p, holds, *(numbers.real(p, x, "np.where") for x in (then, otherwise)))


def _require(p: Builder, holds: Thing, error: type[Exception], what: str) -> None:
    p.require(p.call(bool, holds), error, what)


fma, product, fmod, pow_, rint, floor = (
    Builtin(partial(floating, name)) for name in ("fma", "product", "fmod", "pow", "rint", "floor")
)
#: ``fastmath`` would cancel the terms of a compensated sum, and leaves these steps alone.
plus, minus = (Builtin(partial(_strictly, name)) for name in ("add", "sub"))
choose, require = Builtin(_choose), Builtin(_require)
address = Builtin(lambda p, array: p.emit("array_start", [array.value], [I64])[0])
