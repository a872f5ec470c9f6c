"""Two passes over a function's IR: folding constant arguments, and adding up shared memory."""

import contextlib
import math
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from numbatex.compilers.dialect import Dialect
from numbatex.device.shared import shared_array
from numbatex.errors import KernelMisuseError
from numbatex.handle import Handle, handles_in
from numbatex.rules.shared import require_static_total, static_layout

_PURE_CALLS = (int, abs, min, max, len, pow, tuple, math.ceil, math.floor)


class NotConstantError(Exception):
    pass


class Folder:
    """Evaluates variables that have one definition, made of constants."""

    def __init__(self, dialect: Dialect, function: Any) -> None:
        self.ir, self.types, self.function = dialect.module("core.ir"), dialect.types, function

    def value(self, variable: Any) -> Any:
        try:
            return self._evaluate(self.function.get_definition(variable))
        except (KeyError, AttributeError, IndexError, TypeError, ArithmeticError) as error:
            raise NotConstantError from error

    def _evaluate(self, node: Any) -> Any:
        if isinstance(node, self.ir.Const | self.ir.Global | self.ir.FreeVar):
            return node.value
        match getattr(node, "op", None):
            case "getattr":
                return getattr(self.value(node.value), node.attr)
            case "build_tuple":
                return tuple(map(self.value, node.items))
            case "exhaust_iter":
                return tuple(self.value(node.value))
            case "static_getitem":
                return self.value(node.value)[node.index]
            case "getitem":
                return self.value(node.value)[self._number(node.index)]
            case "unary":
                return node.fn(self._number(node.value))
            case "binop" | "inplace_binop":
                apply = node.fn if node.op == "binop" else node.immutable_fn
                return apply(self._number(node.lhs), self._number(node.rhs))
            case "call" if not node.kws and node.vararg is None:
                return self._call(self.value(node.func), [self._number(a) for a in node.args])
        raise NotConstantError

    def _number(self, variable: Any) -> Any:
        value = self.value(variable)
        return int(value) if isinstance(value, np.integer) else value  # NumPy's would overflow.

    def _call(self, callee: Any, arguments: list[Any]) -> Any:
        if isinstance(callee, self.types.Integer):
            callee = np.dtype(callee.name).type
        casts = isinstance(callee, type) and issubclass(callee, np.integer)
        if not casts and not any(callee is pure for pure in _PURE_CALLS):
            raise NotConstantError
        return callee(*arguments)

    def calls(self, block: Any) -> Iterator[tuple[Any, Any]]:
        """Each assignment of a call's result, with the function that it calls."""
        for statement in block.find_insts(self.ir.Assign):
            if isinstance(statement.value, self.ir.Expr) and statement.value.op == "call":
                try:
                    yield statement, self.value(statement.value.func)
                except NotConstantError:
                    continue

    def captured_handles(self, block: Any) -> Iterator[Handle[Any]]:
        """Handles among the globals, closure variables and module attributes that a block reads."""
        for node in (statement.value for statement in block.find_insts(self.ir.Assign)):
            if isinstance(node, self.ir.Global | self.ir.FreeVar):
                yield from handles_in(node.value)
            elif getattr(node, "op", None) == "getattr":
                with contextlib.suppress(NotConstantError):
                    if isinstance(owner := self.value(node.value), ModuleType):
                        yield from handles_in(vars(owner).get(node.attr))

    def literal(self, variable: Any, block: Any, before: Any) -> Any:
        """A new variable in which each constant integer or string is a literal."""
        try:
            return self._define(self.value(variable), block, before)
        except NotConstantError:
            return variable

    def _define(self, value: Any, block: Any, before: Any) -> Any:
        ir, loc = self.ir, before.loc
        if isinstance(value, tuple):
            node = ir.Expr.build_tuple([self._define(v, block, before) for v in value], loc)
        elif isinstance(value, int | np.integer) and type(value) is not bool:
            node = ir.Const(operator.index(value), loc)
        elif isinstance(value, str):
            node = ir.Const(value, loc)
        elif isinstance(value, type | np.dtype | self.types.Type):
            node = ir.Global("dtype", value, loc)
        else:
            raise NotConstantError
        variable = block.scope.redefine("$numbatex_constant", loc)
        position = next(i for i, statement in enumerate(block.body) if statement is before)
        block.body.insert(position, ir.Assign(node, variable, loc))
        self.function._definitions[variable.name] = [node]
        return variable


def register(
    dialect: Dialect, constants: Mapping[Callable[..., Any], tuple[tuple[str, ...], ...]]
) -> None:
    """``constants`` gives each function's parameters, and those of them to fold."""
    rewrites = dialect.module("core.rewrites")
    #: By function and argument types: the static arrays that it and its callees declare.
    declared: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()

    class Pass(rewrites.Rewrite):  # type: ignore[name-defined]
        def __init__(self, state: Any) -> None:
            self.state, self.arrays = state, {}  # type: ignore[var-annotated]

    @rewrites.register_rewrite("before-inference")
    class FoldConstants(Pass):
        def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
            if dialect.is_cpu and not self._names_numbatex:
                return False
            folder = Folder(dialect, function)
            # numba-cuda-mlir types a global as if it were an argument, so typeof cannot tell.
            for handle in folder.captured_handles(block):
                dialect.refuse_captured(handle._description)
            for statement, callee in list(folder.calls(block)):
                if isinstance(callee, FunctionType):
                    self._fold(folder, block, statement, *constants.get(callee, ((), ())))
            return False  # The block was edited in place, and needs no second visit.

        @cached_property
        def _names_numbatex(self) -> bool:
            """Every ``njit`` function of every library passes here, and most need nothing."""
            ir = dialect.module("core.ir")
            blocks = self.state.func_ir.blocks.values()
            nodes = (each.value for block in blocks for each in block.find_insts(ir.Assign))
            values = (node.value for node in nodes if isinstance(node, ir.Global | ir.FreeVar))
            names = (
                v.__name__ if isinstance(v, ModuleType) else v.__module__
                for v in values
                if isinstance(v, ModuleType | FunctionType)
            )
            return any(str(name).partition(".")[0] == "numbatex" for name in names)

        def _fold(self, folder: Folder, block: Any, statement: Any, *names: Any) -> None:
            (parameters, folded), call = names, statement.value
            if folded:  # Numba's own record is stale after a starred tuple.
                build = dialect.module("core.ir_utils").build_definitions
                folder.function._definitions = build(folder.function.blocks)

            def replaced(name: str, variable: Any) -> Any:
                return folder.literal(variable, block, statement) if name in folded else variable

            call.args = [*map(replaced, parameters, call.args), *call.args[len(parameters) :]]
            call.kws = [(name, replaced(name, variable)) for name, variable in call.kws]

    if dialect.is_cpu:
        return

    @rewrites.register_rewrite("after-inference")
    class AddUpSharedMemory(Pass):
        def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
            for statement, callee in Folder(dialect, function).calls(block):
                if statement.value not in calltypes:
                    continue
                arguments = calltypes[statement.value].args
                if callee is shared_array:
                    layout = static_layout(*(dialect.kind_of(a, True) for a in arguments))
                    self.arrays[object()] = layout.nbytes
                elif (inner := getattr(callee, "py_func", None)) is not None:
                    self.arrays.update(declared.get(inner, {}).get(self._key(arguments), {}))
            if self.arrays:
                copies = declared.setdefault(function.func_id.func, {})
                copies[self._key(self.state.args)] = self.arrays
                try:
                    require_static_total(sum(self.arrays.values()))
                except KernelMisuseError as error:
                    typing_error = dialect.module("core.errors").TypingError
                    raise typing_error(str(error), loc=function.loc) from None
            return False

        def _key(self, arguments: Any) -> tuple[Any, ...]:
            return tuple(map(dialect.types.unliteral, arguments))
