"""Evaluating the variables of a function's IR that are made of constants alone."""

import builtins
import contextlib
import operator
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from numbatex.compilers.dialect import Dialect
from numbatex.handle import Handle, handles_in

_BUILTINS = "abs all any bool divmod float int len max min pow range round slice sum tuple"
_PURE_CALLS = [getattr(builtins, name) for name in _BUILTINS.split()]
_PURE_CALLS += [np.prod, np.sum, np.max, np.min, np.dtype]
_FAILURES = LookupError, AttributeError, TypeError, ValueError, ArithmeticError
_WARP_SIZE = 32


class NotConstantError(Exception):
    pass


def inserted(ir: Any, node: Any, block: Any, before: Any) -> Any:
    """A new variable for ``node``, which is assigned just before a statement."""
    variable = block.scope.redefine("$numbatex_value", before.loc)
    position = next(i for i, statement in enumerate(block.body) if statement is before)
    block.body.insert(position, ir.Assign(node, variable, before.loc))
    return variable


def statements(function: Any, kinds: Any) -> list[tuple[Any, Any]]:
    """Each statement of these classes, after its block."""
    return [(block, each) for block in function.blocks.values() for each in block.find_insts(kinds)]


def _is_pure(callee: Any) -> bool:
    owner = getattr(callee, "__self__", None)
    return (
        any(callee is pure for pure in _PURE_CALLS)
        or getattr(owner, "__name__", None) == "math"
        or type(owner) is int
        or isinstance(callee, np.ufunc)
        or (isinstance(callee, type) and issubclass(callee, np.number))
    )


def _is_whole(value: Any) -> bool:
    """Whether it is an integer of Python's, or a tuple of them."""
    return type(value) is int or (type(value) is tuple and all(type(v) is int for v in value))


class Folder:
    """``arguments`` are the function's argument types, which say a little about its handles."""

    def __init__(self, dialect: Dialect, function: Any, arguments: Sequence[Any] = ()) -> None:
        self.ir, self.types, self.function = dialect.ir, dialect.types, function
        self._dialect, self._arguments = dialect, arguments
        #: By its identity, the value of each node that has been evaluated.
        self._values: dict[int, Any] = {}

    def refresh(self) -> None:
        """Numba's table of definitions goes stale after an edit, and after a starred tuple."""
        build = self._dialect.module("core.ir_utils").build_definitions
        self.function._definitions = build(self.function.blocks)

    def value(self, variable: Any) -> Any:
        try:
            node = self.function.get_definition(variable)
            return self._values.setdefault(id(node), self._evaluate(node))
        except _FAILURES as error:
            raise NotConstantError from error

    def argument_type(self, variable: Any) -> Any:
        """The type of an argument or of an item of one, and otherwise None."""
        with contextlib.suppress(*_FAILURES, NotConstantError):
            node = self.function.get_definition(variable)
            if isinstance(node, self.ir.Arg):
                return self._arguments[node.index]
            if node.op == "exhaust_iter":
                return self.argument_type(node.value)
            if node.op in ("getitem", "static_getitem"):
                whole = self.argument_type(node.value)
                if isinstance(whole, self._dialect.HandleType):
                    is_set = whole.description.role == "texture set"
                    member = whole.description._replace(role="texture")
                    return self._dialect.handle_type(member) if is_set else None
                if isinstance(whole, self.types.BaseTuple):
                    return whole[node.index if node.op != "getitem" else self.value(node.index)]
        return None

    def _attribute(self, node: Any) -> Any:
        if isinstance(kind := self.argument_type(node.value), self._dialect.HandleType):
            if kind.description.role == "texture set":
                raise NotConstantError
            return kind.description.attributes[node.attr]
        owner = self.value(node.value)
        is_cuda = isinstance(owner, ModuleType) and owner.__name__.endswith(".cuda")
        return _WARP_SIZE if is_cuda and node.attr == "warpsize" else getattr(owner, node.attr)

    def _evaluate(self, node: Any) -> Any:
        if isinstance(node, self.ir.Const | self.ir.Global | self.ir.FreeVar):
            return node.value
        match getattr(node, "op", None):
            case "getattr":
                return self._attribute(node)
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
        if not _is_pure(callee):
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
        return inserted(ir, node, block, before)

    def _reads(self, statement: Any) -> list[Any]:
        node = statement.value if isinstance(statement, self.ir.Assign) else statement
        if isinstance(node, self.ir.Var):
            return [node]
        return list(node.list_vars()) if isinstance(node, self.ir.Inst) else []

    def drop_workings(self) -> None:
        """Remove the steps that led to the values, since Numba cannot compile all that we fold."""
        blocks, values = self.function.blocks.values(), self._values
        for _, statement in statements(self.function, self.ir.Assign):
            node = statement.value
            if isinstance(node, self.ir.Expr) and _is_whole(value := values.get(id(node))):
                statement.value = self.ir.Const(value, node.loc)
                values[id(statement.value)] = value

        def is_needed(statement: Any, used: set[str]) -> bool:
            if not isinstance(statement, self.ir.Assign) or statement.target.name in used:
                return True
            return id(statement.value) not in values and not isinstance(
                statement.value, self.ir.Var | self.ir.Const
            )

        while True:
            count = sum(len(block.body) for block in blocks)
            used = {v.name for block in blocks for each in block.body for v in self._reads(each)}
            for block in blocks:
                block.body[:] = [each for each in block.body if is_needed(each, used)]
            if sum(len(block.body) for block in blocks) == count:
                return
