"""A compiler's types, and their translation to and from the kinds that the rules speak of.

numba-cuda-mlir carries its own copy of Numba's type system, so the classes are made once for each.
"""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

import numpy as np

from numbatex.compilers.import_hooks import around_import
from numbatex.disk_cache import code_version
from numbatex.ir import kinds
from numbatex.ir.kinds import Constant, Group, Kind
from numbatex.ir.program import ComplexValue, HandleValue, Symbol, Value
from numbatex.ir.texel import TEXELS, is_texel
from numbatex.spec.description import Description

#: The package of ``numba.njit``.
NJIT = "numba"


def restore_type(package: str, fields: tuple[Any, ...], version: str) -> Any:
    """Unpickle a handle's type. Indexes of Numba's disk cache name this function.

    A type from other code of ours equals none of today's, so ``cache=True`` compiles again.
    """
    dialect = dialect_of(package)
    if version != code_version():
        return dialect.types.Opaque(f"numbatex {version} {fields}")
    return dialect.handle_type(Description(*fields))


class Dialect:
    def __init__(self, package: str) -> None:
        self.package, self.is_cpu = package, package == NJIT
        types = self.types = self.module("types")
        self.ir = self.module("core.ir")
        self._numpy_support = self.module("np.numpy_support")
        self._half = (
            importlib.import_module(f"{__package__}.half").HALF if self.is_cpu else types.float16
        )
        self._handle_types: dict[Description, Any] = {}

        class NoAtomicsError(self.module("core.errors").TypingError, AttributeError):  # type: ignore[misc]
            """It is also an AttributeError, so that ``hasattr`` still answers."""

        # numba-cuda's launcher knows only its own families of types. It passes an enum member
        # as its .value, so a handle needs no patch there and can raise once it is closed.
        family: Any = types.Type if self.is_cpu else types.EnumMember

        class HandleType(family):
            def __init__(self, description: Description) -> None:
                self.description, self.instance_class, self.dtype = description, int, types.uint64
                name = f"cpu {description}" if dialect.is_cpu else str(description)
                types.Type.__init__(self, name)

            @property
            def key(self) -> Description:
                return self.description

            @property
            def ndim(self) -> NoReturn:
                """Only the typing of ``cuda.atomic`` asks, as it takes any type for an array."""
                raise NoAtomicsError(self.description.no_atomics())

            def __reduce__(self) -> tuple[Any, ...]:
                return restore_type, (package, tuple(self.description), code_version())

        class TexelType(types.NamedUniTuple):  # type: ignore[name-defined]
            def unify(self, context: Any, other: Any) -> Any:
                if isinstance(other, TexelType) and other.count == self.count:
                    wider = np.result_type(*(dialect.dtype_of(t.dtype) for t in (self, other)))
                    return dialect.texel_type(wider, self.count)
                if isinstance(other, types.Number | types.BaseTuple):
                    raise dialect.typing_error(
                        f"a variable holds a texel of {self.count} channels on one path, and "
                        f"{other} on another. Make that one with nt.texel(...) too."
                    )
                return None

            def __reduce__(self) -> tuple[Any, ...]:
                return restore_texel_type, (package, dialect.dtype_of(self.dtype), self.count)

        dialect = self
        self.HandleType, self.TexelType = HandleType, TexelType

    def _full_name(self, name: str) -> str:
        in_core = self.is_cpu and name.partition(".")[0] in ("types", "typing")
        return f"{self.package}.core.{name}" if in_core else f"{self.package}.{name}"

    def module(self, name: str) -> Any:
        return importlib.import_module(self._full_name(name))

    def once_imported(self, name: str, change: Callable[[Any], None]) -> None:
        """For a module that is slow to import, and that the compiler imports when it starts."""

        @contextmanager
        def then_change() -> Iterator[None]:
            yield
            change(sys.modules[self._full_name(name)])

        if self._full_name(name) in sys.modules:
            change(self.module(name))
        else:
            around_import(self._full_name(name), then_change)

    def add_pass(self, stage: str, edit: Callable[[Any], None]) -> None:
        """Have ``edit(state)`` change or check each function's IR in place, once."""
        rewrites = self.module("core.rewrites")

        @rewrites.register_rewrite(stage)
        class Pass(rewrites.Rewrite):  # type: ignore[name-defined]
            def __init__(self, state: Any) -> None:
                self.unvisited = [state]

            def match(self, *block: Any) -> bool:
                while self.unvisited:
                    edit(self.unvisited.pop())
                return False

    def holds_ours(self, typemap: Any) -> bool:
        return any(isinstance(kind, self.HandleType | self.TexelType) for kind in typemap.values())

    def typing_error(self, message: object, loc: Any = None) -> Exception:
        error: Exception = self.module("core.errors").TypingError(str(message), loc=loc)
        return error

    def refuse_captured(self, description: Description) -> NoReturn:
        raise self.typing_error(
            f"{description} is captured as a global or closure variable. It would be compiled in "
            "as a number and outlive its memory: pass it to the kernel as an argument."
        )

    def handle_type(self, description: Description) -> Any:
        found = self._handle_types.get(description)
        if found is None:
            found = self._handle_types[description] = self.HandleType(description)
        return found

    def texel_type(self, dtype: np.dtype, count: int) -> Any:
        return self.TexelType(self.scalar_type(dtype), count, TEXELS[count])

    def scalar_type(self, dtype: np.dtype) -> Any:
        return self._half if dtype == np.float16 else self._numpy_support.from_dtype(dtype)

    def dtype_of(self, scalar: Any) -> np.dtype:
        scalar = self.types.unliteral(scalar)
        half = scalar in (self._half, self.types.float16)
        return np.dtype(np.float16) if half else self._numpy_support.as_dtype(scalar)

    def parts(self, group: Any) -> list[Any]:
        """The types in a tuple, or in one of the compiler's vectors; else nothing."""
        if isinstance(group, self.types.BaseTuple):
            return list(group)
        if hasattr(group, "num_elements") and hasattr(group, "base_type"):
            return [group.base_type] * group.num_elements
        return [group.dtype] * group.length if type(group).__name__ == "VectorType" else []

    def leaf_types(self, group: Any) -> Iterator[Any]:
        """The types in a sequence of them, with each tuple replaced by its items."""
        for given in group:
            is_tuple = isinstance(given, self.types.BaseTuple)
            yield from self.leaf_types(given) if is_tuple else [given]

    def fixed_overload(self, dispatcher: Any, types: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The explicit signature that serves these types. None if the kernel has no such limit."""
        if dispatcher._can_compile and not dispatcher.specialized:
            return None
        signature = self.module("typing.templates").signature
        known = [signature(self.types.none, *arguments) for arguments in dispatcher.overloads]
        best = dispatcher.typingctx.resolve_overload(dispatcher.py_func, known, types, {})
        if best is None:
            raise TypeError(
                f"No matching definition for the argument types {', '.join(map(str, types))}: "
                f"{dispatcher.py_func.__name__} was compiled only for {list(dispatcher.overloads)}."
            )
        return tuple(best.args)

    def kind_of(self, given: Any, constant: bool = False) -> Kind:
        types = self.types
        if isinstance(given, self.HandleType):
            return given.description
        if isinstance(given, types.Omitted):
            return Constant(given.value)
        if isinstance(given, types.NoneType):
            return Constant(None)
        if isinstance(given, types.StringLiteral) or (
            constant and isinstance(given, types.IntegerLiteral)
        ):
            return Constant(given.literal_value)
        if isinstance(given, types.Integer | types.Float | types.Complex | types.Boolean):
            return self.dtype_of(given)
        if isinstance(given, types.BaseTuple) or self.parts(given):
            items = tuple(self.kind_of(part, constant) for part in self.parts(given))
            return Group(items, isinstance(given, self.TexelType))
        if isinstance(given, types.DTypeSpec | types.TypeRef):
            named = given.dtype if isinstance(given, types.DTypeSpec) else given.instance_type
            return Constant(self.dtype_of(named))
        if isinstance(given, types.Function) and given.typing_key in (bool, int, float, complex):
            return Constant(np.dtype(given.typing_key))
        numbers = types.Integer | types.Float | types.Complex | types.Boolean
        if isinstance(given, types.Array) and isinstance(given.dtype, numbers) and given.aligned:
            return kinds.Array(self.dtype_of(given.dtype), given.ndim, given.mutable)
        foreign = {
            types.Array: kinds.OTHER_ARRAY,
            types.SliceType: kinds.SLICE,
            types.UnicodeType: kinds.VARYING_STRING,
        }
        return next((kind for cls, kind in foreign.items() if isinstance(given, cls)), kinds.OTHER)

    def argument_type(self, kind: Kind) -> Any:
        """The type of a number, a handle, or an array with any strides."""
        if isinstance(kind, kinds.Array):
            element = self.scalar_type(kind.dtype)
            return self.types.Array(element, kind.ndim, "A", readonly=not kind.writable)
        return self.handle_type(kind) if isinstance(kind, Description) else self.scalar_type(kind)  # type: ignore[arg-type]

    def type_of(self, symbol: "Symbol | None") -> Any:
        """The type of a program's result."""
        if isinstance(symbol, Value | ComplexValue):
            return self.scalar_type(symbol.dtype)
        if isinstance(symbol, Constant):
            if isinstance(symbol.value, np.dtype):
                return self.types.DType(self.scalar_type(symbol.value))
            return self.types.literal(symbol.value)
        if isinstance(symbol, HandleValue):
            return self.handle_type(symbol.description)
        if isinstance(symbol, tuple) and is_texel(symbol):
            return self.texel_type(self.dtype_of(self.type_of(symbol[0])), len(symbol))
        if isinstance(symbol, tuple):
            return self.types.BaseTuple.from_types([self.type_of(item) for item in symbol])
        return self.types.none


@cache
def dialect_of(package: str) -> Dialect:
    return Dialect(package)


def restore_texel_type(package: str, dtype: np.dtype, count: int) -> Any:
    return dialect_of(package).texel_type(dtype, count)
