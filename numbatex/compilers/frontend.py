"""Typing and lowering of every operation, for any compiler that supplies a :class:`Backend`."""

import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, partialmethod
from typing import TYPE_CHECKING, Any

from numbatex.compilers import rewrites, set_loops
from numbatex.compilers.dialect import Dialect
from numbatex.device.advice import advise
from numbatex.device.shared import dynamic_shared_array, shared_array
from numbatex.errors import KernelMisuseError
from numbatex.ir.kinds import Constant
from numbatex.ir.program import I64, Program, Symbol, Value, leaves, trace
from numbatex.rules import arithmetic
from numbatex.rules.operations import ATTRIBUTES, FUNCTIONS, ON_NEW_FUNCTION, OPERATORS, Operation
from numbatex.rules.shared import SharedLayout, dynamic_layout, static_layout

if TYPE_CHECKING:
    from numbatex.compilers.emitter import Emitter

#: Takes an emitter, the result's type, and the arguments' types and values in parameter order.
Lowering = Callable[["Emitter", Any, Sequence[Any], Sequence[Any]], Any]


class Backend(ABC):
    """Where a compiler keeps its typing templates and its lowerings."""

    dialect: Dialect
    typing_registry: Any

    @abstractmethod
    def lower_call(self, function: Any, patterns: Sequence[Any], lowering: Lowering) -> None: ...

    @abstractmethod
    def lower_attribute(self, name: str, lowering: Lowering) -> None: ...

    @abstractmethod
    def lower_texel_cast(self, lowering: Lowering) -> None: ...

    @abstractmethod
    def refresh(self) -> None:
        """Make the compiler see what has been registered since it last compiled."""


@dataclass
class LLVMBackend(Backend):
    """numba-cuda and ``numba.njit`` take their lowerings in the same form."""

    dialect: Dialect
    typing_registry: Any
    lowerings: Any
    emitter: Callable[[Any, Any], "Emitter"]

    def lower_call(self, function: Any, patterns: Sequence[Any], lowering: Lowering) -> None:
        @self.lowerings.lower(function, *patterns)
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emitter = self.emitter(context, builder)
            result = lowering(emitter, signature.return_type, signature.args, values)
            return context.get_dummy_value() if result is None else result

    def lower_attribute(self, name: str, lowering: Lowering) -> None:
        @self.lowerings.lower_getattr(self.dialect.HandleType, name)
        def lower(context: Any, builder: Any, handle: Any, value: Any) -> Any:
            return lowering(self.emitter(context, builder), None, [handle], [value])

    def lower_texel_cast(self, lowering: Lowering) -> None:
        @self.lowerings.lower_cast(self.dialect.TexelType, self.dialect.TexelType)
        def lower(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
            return lowering(self.emitter(context, builder), target, [source], [value])

    def refresh(self) -> None:
        """numba-cuda looks for new entries at each compile."""


def _as_int64(p: Program, offset: Value | Constant, shape: Symbol) -> tuple[Value, ...]:
    start = offset if isinstance(offset, Value) else p.constant(0, I64)
    return tuple(value.to(I64) for value in (start, *leaves(shape)))


class Frontend:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.dialect, self.types = backend, backend.dialect, backend.dialect.types
        self.templates = self.dialect.module("typing.templates")
        self._constants: dict[Any, rewrites.Constants] = {
            shared_array: (("dtype", "shape", "alignment"),) * 2,
            dynamic_shared_array: (("dtype", "shape", "offset"),) * 2,
        }

    def _register_function(self, function: Any, operation: Operation) -> None:
        self._constants[function] = operation.parameters, operation.constants
        typer = partial(self._result_type, operation)
        self._function(function, typer, partial(self._lower, operation))

    def _register_late(self, function: Any, operation: Operation) -> None:
        with self.dialect.module("core.compiler_lock").global_compiler_lock:
            self._register_function(function, operation)
            self.backend.refresh()

    def register(self) -> None:
        for function, operation in FUNCTIONS.items():
            self._register_function(function, operation)
        ON_NEW_FUNCTION.append(self._register_late)
        for function, operation in OPERATORS.items():
            self._operator(function, operation)
        self._attributes()
        self._keep_texels_from_numbas_rules()
        self.backend.lower_texel_cast(self._lower_texel_cast)
        self._function(shared_array, partial(self._shared_type, static_layout), self._lower_static)
        typer = partial(self._shared_type, dynamic_layout)
        self._function(dynamic_shared_array, typer, self._lower_dynamic)
        dialect, fold = self.dialect, partial(rewrites.fold_constants, self._constants)
        dialect.add_pass("before-inference", partial(fold, dialect))
        dialect.add_pass("before-inference", partial(set_loops.rewrite_loops, dialect))
        if not dialect.is_cpu:
            dialect.add_pass("after-inference", partial(rewrites.add_up_shared_memory, dialect))

    @contextmanager
    def _as_typing_errors(self) -> Iterator[None]:
        try:
            yield
        except KernelMisuseError as error:
            raise self.dialect.typing_error(error) from None

    def _trace(self, operation: Operation, types: Sequence[Any]) -> Program:
        constant = (name in operation.constants for name in operation.names(len(types)))
        with self._as_typing_errors():
            return operation.trace(tuple(map(self.dialect.kind_of, types, constant)))

    def _result_type(self, operation: Operation, types: Sequence[Any]) -> Any:
        return self.dialect.type_of(self._trace(operation, types).result)

    def _lower(
        self, operation: Operation, emitter: "Emitter", _: Any, types: Any, values: Any
    ) -> Any:
        program = self._trace(operation, types)
        if not self.dialect.is_cpu:
            advise(program.advice)
        return emitter.run(program, types, values)

    def _lower_texel_cast(self, emitter: "Emitter", target: Any, types: Any, values: Any) -> Any:
        rule = partial(arithmetic.cast, self.dialect.dtype_of(target.dtype))
        return self._lower(Operation("cast", rule, ("texel",)), emitter, target, types, values)

    def _shared_layout(self, rule: Callable[..., SharedLayout], types: Any) -> SharedLayout:
        with self._as_typing_errors():
            if self.dialect.is_cpu:
                raise KernelMisuseError(
                    "shared memory belongs to a GPU's blocks: use it in a @cuda.jit kernel. On the "
                    "CPU, use np.empty."
                )
            return rule(*(self.dialect.kind_of(given, constant=True) for given in types))

    def _shared_type(self, rule: Callable[..., SharedLayout], types: Any) -> Any:
        layout = self._shared_layout(rule, types)
        return self.types.Array(self.dialect.scalar_type(layout.dtype), len(layout.shape), "C")

    def _lower_static(self, emitter: "Emitter", array: Any, types: Any, values: Any) -> Any:
        return emitter.static_shared(array, self._shared_layout(static_layout, types))

    def _lower_dynamic(self, emitter: "Emitter", array: Any, types: Any, values: Any) -> Any:
        layout = self._shared_layout(dynamic_layout, types)
        types, values = types[:0:-1], values[:0:-1]
        kinds = tuple(map(self.dialect.kind_of, types))
        program = trace("dynamic_shared_array", _as_int64, ("offset", "shape"), kinds)
        numbers = emitter.run(program, types, values)
        offset, *shape = emitter.parts(self.dialect.type_of(program.result), numbers)
        return emitter.dynamic_shared(array, layout, offset, shape)

    def _function(self, function: Any, typer: Callable[[Any], Any], lowering: Lowering) -> None:
        # Numba puts keyword-only arguments out of order, and `bound` has checked the call already.
        types, declared = self.types, inspect.signature(function).parameters.values()
        parameters = inspect.Signature([p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in declared])
        is_variadic = any(p.kind is p.VAR_POSITIONAL for p in declared)

        class Template(self.templates.AbstractTemplate):  # type: ignore[name-defined]
            key = function

        def get_call_type(context: Any, args: Any, kws: Any) -> Any:
            with self._as_typing_errors():
                given = bound(function, args, dict(kws), types.Omitted)
            signature = self.templates.signature(typer(given), *given)
            return signature if is_variadic else signature.replace(pysig=parameters)

        # Numba's own resolution would retry without literals and bury our message in candidates.
        # A subclass of Function would need a data model of its own for debug information.
        callee = types.Function(Template)
        callee.get_call_type, callee.get_impl_key = get_call_type, lambda signature: function
        self.backend.typing_registry.register_global(function, callee)
        self.backend.lower_call(function, [types.VarArg(types.Any)], lowering)

    def _operator(self, function: Any, operation: Operation) -> None:
        frontend, types, dialect = self, self.types, self.dialect
        classes = {
            "handle": dialect.HandleType,
            "texel": dialect.TexelType,
            "tuple": types.BaseTuple,
            "number": types.Number,
            "boolean": types.Boolean,
            "array": types.Array,
            "any": types.Type,
        }

        def matches(given: Any, name: str) -> bool:
            if name != "texels":
                return isinstance(given, classes[name])
            is_tuple = isinstance(given, types.BaseTuple) and len(given) > 0
            return is_tuple and all(isinstance(item, dialect.TexelType) for item in given)

        class Template(self.templates.AbstractTemplate):  # type: ignore[name-defined]
            key = function

            def generic(self, args: Any, kws: Any) -> Any:
                known = operation.patterns + operation.refused
                if not kws and any(
                    len(p) == len(args) and all(map(matches, args, p)) for p in known
                ):
                    result = frontend._result_type(operation, args)
                    return frontend.templates.signature(result, *args)
                return None

        self.backend.typing_registry.register_global(function, types.Function(Template))
        for pattern in operation.patterns:
            kinds = [classes["tuple" if name == "texels" else name] for name in pattern]
            self.backend.lower_call(function, kinds, partial(self._lower, operation))

    def supply_row_stores(self) -> None:
        operation = Operation("assignment", arithmetic.store_row, ("array", "index", "texel"))
        for index in (self.types.Integer, self.types.Tuple, self.types.UniTuple):
            kinds = [self.types.Array, index, self.dialect.TexelType]
            self.backend.lower_call(operator.setitem, kinds, partial(self._lower, operation))

    def _keep_texels_from_numbas_rules(self) -> None:
        def generic(template: Any, args: Any, kws: Any, original: Any) -> Any:
            has_texel = any(isinstance(given, self.dialect.TexelType) for given in args)
            return None if has_texel else original(template, args, kws)

        def narrow(name: str, module: Any) -> None:
            rules = getattr(module, name)
            rules.generic = partialmethod(generic, original=rules.generic)

        # Its typing of `row += texel` crashes, which would hide our own refusal.
        narrow("NumpyRulesInplaceArrayOperator", self.dialect.module("typing.npydecl"))
        # It compiles `(a, *t)` as `(a,) + tuple(t)`, and would leave `tuple(t)` a texel.
        self.dialect.once_imported("typing.builtins", partial(narrow, "TupleConstructor"))

    def _attributes(self) -> None:
        frontend = self

        class Attributes(self.templates.AttributeTemplate):  # type: ignore[name-defined]
            key = self.dialect.HandleType

            def generic_resolve(self, handle: Any, name: str) -> Any:
                operation = ATTRIBUTES.get(name)
                return operation and frontend._result_type(operation, [handle])

        self.backend.typing_registry.register_attr(Attributes)
        for name, operation in ATTRIBUTES.items():
            self.backend.lower_attribute(name, partial(self._lower, operation))


def bound(
    function: Any, args: Any, kws: dict[str, Any], omitted: Callable[[Any], Any]
) -> list[Any]:
    """A call's arguments in parameter order, with ``omitted(default)`` for those left out."""
    signature = inspect.signature(function)
    try:
        given = signature.bind(*args, **kws).arguments
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise KernelMisuseError(f"{function.__name__}: {error}. It takes ({names}).") from None
    parameters = signature.parameters.values()
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):  # Such a function takes no keywords.
        return list(args)
    return [given[p.name] if p.name in given else omitted(p.default) for p in parameters]
