"""A shader's rules for numbers, as a change to the questions that Numba's type inference asks.

Inference asks its context for each call's signature, and for the type where two paths meet. The
answers here name narrower floats and wider integers, and Numba then casts the operands by itself.
"""

import copy
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.errors import TypingError

from numbatex.compilers.dialect import Dialect
from numbatex.shaders import intrinsics
from numbatex.shaders.target import Target
from numbatex.shaders.weak import Weak

_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
_BINARY += ["lshift", "rshift", "and", "or", "xor"]
_OPERATORS = {getattr(operator, f"__{i}{name}__").__name__ for name in _BINARY for i in ("", "i")}
_OPERATORS |= {"neg", "pos", "invert"}
_COMPARISONS = {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}
_BUILTINS = (abs, min, max, pow, divmod, round, float, complex, int, bool)
_ROUNDINGS = (math.floor, math.ceil, math.trunc)
_DIVISIONS = (operator.truediv, operator.itruediv)
_POWERS = (operator.pow, operator.ipow, pow)
_VARYING_READS = (operator.getitem, "getiter")
_TUPLE_READS = (*_VARYING_READS, "static_getitem", "exhaust_iter", len)
_SCALARS = types.Number | types.Boolean | Weak


def _is_mathematics(key: object) -> bool:
    return getattr(key, "__module__", None) in ("math", "cmath") or isinstance(key, np.ufunc)


def _takes_integers(key: object) -> bool:
    """The rest of ``math`` and of NumPy's ufuncs take only floats."""
    if isinstance(key, np.ufunc):
        return any(loop.startswith(np.dtype(np.int64).char) for loop in key.types)
    return key in _ROUNDINGS


def _is_arithmetic(key: Any) -> bool:
    if getattr(key, "__module__", None) == "_operator":
        return key.__name__ in _OPERATORS or key in _COMPARISONS
    return _is_mathematics(key) or any(key is builtin for builtin in _BUILTINS)


def _is_inexact(kind: Any) -> bool:
    return isinstance(kind, types.Float | types.Complex | Weak)


def _is_known(kind: Any) -> bool:
    return isinstance(kind, Weak) and kind.value is not None


def _is_complex(kind: Any) -> bool:
    return kind.is_complex if isinstance(kind, Weak) else isinstance(kind, types.Complex)


def _holds_double(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(_holds_double, kind))
    is_holder = isinstance(kind, types.Array | types.DTypeSpec)
    return bool((kind.dtype if is_holder else kind) in (types.float64, types.complex128))


def _inexact(is_complex: bool, double: bool) -> Any:
    pair = (types.complex64, types.complex128) if is_complex else (types.float32, types.float64)
    return pair[double]


def _settled(kind: Any, double: bool) -> Any:
    """The type with a precision given to each weak number in it."""
    if isinstance(kind, Weak):
        return _inexact(kind.is_complex, double)
    if isinstance(kind, types.BaseTuple):
        items = [_settled(item, double) for item in kind]
        if items != list(kind):
            return types.BaseTuple.from_types(items, getattr(kind, "instance_class", None))
    return kind


def _folded(signature: Any, key: Any, arguments: Sequence[Any]) -> Any:
    """The signature of arithmetic on literals alone, whose result is a literal too."""
    values = [getattr(kind, "literal_value", getattr(kind, "value", None)) for kind in arguments]
    has_weak = any(isinstance(kind, Weak) for kind in arguments)
    if None in values or not (has_weak or _is_mathematics(key)):
        return None
    try:
        result = key(*values)
    except (ArithmeticError, TypeError, ValueError):
        return None
    if type(result) not in (float, complex):
        return None
    return signature(Weak(type(result) is complex, result), *arguments)


class ShaderRules:
    """Mixed into a copy of Numba's typing context while it types one function of a shader."""

    dialect: Dialect
    double: bool
    fastmath: bool
    #: Compiles a plain Python function under these rules.
    compiled: Callable[[Any], Any]
    is_ours: Callable[[Any], bool]

    def _common(self, kinds: Sequence[Any]) -> Any:
        """The one type that several numbers are brought to."""
        if any(map(_is_inexact, kinds)):
            double = self.double or any(map(_holds_double, kinds))
            return _inexact(any(map(_is_complex, kinds)), double)
        return types.uint64 if types.uint64 in kinds else types.int64

    def _operands(self, key: Any, given: Sequence[Any]) -> list[Any]:
        needs_floats = key in (*_DIVISIONS, float, complex) or (
            _is_mathematics(key) and not _takes_integers(key)
        )
        if not needs_floats and not any(map(_is_inexact, given)):
            keeps = key in _COMPARISONS or all(isinstance(k, types.Boolean) for k in given)
            return list(given) if keeps else [self._common(given)] * len(given)
        # Beside literals alone, int(0.999999999) and 0.1 == 0.1000000001 need every digit.
        only_literals = all(isinstance(kind, types.Literal) or _is_known(kind) for kind in given)
        gives_float = needs_floats or key not in (*_COMPARISONS, *_ROUNDINGS, int, bool, round)
        double = self.double or any(map(_holds_double, given)) or only_literals > gives_float
        operands = [_inexact(_is_complex(kind), double) for kind in given]
        counts = key in (math.ldexp, round) or (
            key in _POWERS and isinstance(given[-1], types.IntegerLiteral)
        )
        if counts and len(given) == 2:
            operands[1] = types.int32
        elif key is not complex and any(map(_is_complex, given)):
            operands = [_inexact(True, double)] * len(given)
        return operands

    def substitute(self, callee: Any, arguments: Sequence[Any]) -> Any:
        """What to call in place of a built-in function, for arguments that have been settled."""
        key, first = getattr(callee, "typing_key", None), arguments[0] if arguments else None
        has_numbers = isinstance(first, types.BaseTuple) and not any(
            isinstance(item, self.dialect.TexelType) for item in first
        )
        found = intrinsics.ON_TUPLES.get(key) if has_numbers else None
        if len(arguments) == 1 and isinstance(first, types.Integer | types.Float):
            found = intrinsics.ALWAYS.get(key)
        if len(arguments) == 1 and first in (types.float32, types.complex64) and not self.fastmath:
            is_complex_function = getattr(key, "__module__", None) == "cmath"
            if is_complex_function == (first == types.complex64):
                found = found or intrinsics.IN_SINGLE_PRECISION.get(key)
        return found and self.compiled(found)

    def resolve_function_type(self, callee: Any, args: Any, kws: Any) -> Any:
        key, numba = getattr(callee, "typing_key", callee), super()
        given = [*args, *dict(kws).values()]
        if isinstance(callee, types.Dispatcher) and self.is_ours(callee.dispatcher):
            pass  # A literal stays weak within a function that the shader calls.
        elif (
            _is_arithmetic(key) and args and not kws and all(isinstance(a, _SCALARS) for a in args)
        ):
            signature = self.dialect.module("typing.templates").signature
            if (folded := _folded(signature, key, args)) is not None:
                return folded
            args = self._operands(key, args)
        elif args and isinstance(args[0], types.BaseTuple) and key in _TUPLE_READS:
            args = [self._uniform(args[0]) if key in _VARYING_READS else args[0], *args[1:]]
        else:
            double = self.double or any(map(_holds_double, (callee, *given)))
            args = [_settled(kind, double) for kind in args]
            kws = {name: _settled(kind, double) for name, kind in dict(kws).items()}
        if (other := self.substitute(callee, args)) is not None:
            callee = numba.resolve_value_type(other)  # type: ignore[attr-defined]
        try:
            return numba.resolve_function_type(callee, tuple(args), kws)  # type: ignore[attr-defined]
        except TypingError as error:  # numba-cuda adds the user's line only to its own errors.
            raise self.dialect.module("core.errors").TypingError(str(error)) from None

    def _uniform(self, group: Any) -> Any:
        """Only a tuple of one type can be looped over, or indexed by a variable."""
        if isinstance(group, types.UniTuple | types.NamedUniTuple) or not len(group):
            return group
        common = functools.reduce(lambda a, b: a and self.unify_pairs(a, b), group)
        return group if common is None else types.UniTuple(common, len(group))

    def unify_pairs(self, first: Any, second: Any) -> Any:
        pair = first, second
        if first != second and all(isinstance(kind, _SCALARS) for kind in pair):
            if (
                all(isinstance(kind, Weak) for kind in pair)
                and first.is_complex == second.is_complex
            ):
                return Weak(first.is_complex)
            if not all(isinstance(kind, types.Boolean) for kind in pair):
                return self._common(pair)
        tuples = all(isinstance(kind, types.BaseTuple) for kind in pair)
        if tuples and first != second and len(first) == len(second):
            items = [self.unify_pairs(a, b) for a, b in zip(first, second)]
            texel = next((kind for kind in pair if isinstance(kind, self.dialect.TexelType)), None)
            if texel is not None and all(isinstance(item, types.Number) for item in items):
                common = self._common(items) if len(set(items)) > 1 else items[0]
                return self.dialect.texel_type(self.dialect.dtype_of(common), len(items))
            if None not in items and not any(isinstance(k, types.BaseNamedTuple) for k in pair):
                return types.BaseTuple.from_types(items)
        return super().unify_pairs(first, second)  # type: ignore[misc]


@functools.cache
def _context_class(numbas: type) -> type:
    return type("ShaderContext", (ShaderRules, numbas), {})


def with_shader_rules(context: Any, **settings: object) -> Any:
    """A context that shares all that ``context`` has registered, and follows a shader's rules."""
    changed = copy.copy(context)
    numbas: Any = type(context)
    changed.__class__ = _context_class(numbas)
    vars(changed).update(settings)
    return changed


def _lower_tuple_as_texel(context: Any, builder: Any, group: Any, texel: Any, value: Any) -> Any:
    """Only a shader asks for this, where one path gives a texel and another a tuple."""
    items = zip(cgutils.unpack_tuple(builder, value, len(group)), group)
    channels = [context.cast(builder, item, kind, texel.dtype) for item, kind in items]
    return context.make_tuple(builder, texel, channels)


def _lower_lone_index(context: Any, builder: Any, index: Any, integer: Any, value: Any) -> Any:
    """``cuda.atomic`` asks for this when ``at`` indexes an array of one axis."""
    if len(index) != 1:
        raise TypingError(f"Cannot cast {index} to {integer}.")
    return context.cast(builder, builder.extract_value(value, 0), index.dtype, integer)


def register(target: Target) -> None:
    tuples, texels = types.BaseAnonymousTuple, target.dialect.TexelType
    target.lowerings.lower_cast(tuples, texels)(_lower_tuple_as_texel)
    target.lowerings.lower_cast(types.UniTuple, types.Integer)(_lower_lone_index)
