"""One call of a function: its variables, and what each of Numba's statements does to them."""

from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from numbatex.ir.program import ArrayValue, Place
from numbatex.lifting import attributes, captured, cuda_names, operators, sequences, subscripts
from numbatex.lifting.builder import Builder
from numbatex.lifting.bytecode import GlobalName, body_of, ir
from numbatex.lifting.references import package_of
from numbatex.lifting.sequences import Iteration, NextItem
from numbatex.lifting.small import changes, grids
from numbatex.lifting.subscripts import Update
from numbatex.lifting.symbols import UNBOUND, Closure, Listing, Maybe, Thing, refuse


@dataclass(frozen=True)
class Raised:
    error: type[BaseException]
    message: str = ""


def is_exception(thing: Thing) -> bool:
    return isinstance(thing, type) and issubclass(thing, BaseException)


class Activation:
    def __init__(self, p: Builder, function: FunctionType | Closure) -> None:
        self.p, self._callee = p, function
        is_inner = isinstance(function, Closure)
        #: The function whose globals this call sees.
        self.function: FunctionType = function.outer.function if is_inner else function  # type: ignore[union-attr,assignment]
        self.code: CodeType = function.code if is_inner else function.__code__  # type: ignore[union-attr]
        #: Messages leave out the lines of the functions that the language itself is written in.
        self.is_users = p.options.is_own or package_of(self.function) != "numbatex"
        self.place = Place(self.code.co_filename, self.code.co_firstlineno)
        self.body = body_of(self.code)
        self.arguments: dict[str, Thing] = {}
        self.variables: dict[str, Thing] = {}

    def _named(self, name: str) -> Thing:
        thing = self.variables.get(name, UNBOUND)
        missing = f"the variable {name.partition('.')[0]} has no value"
        if thing is UNBOUND:
            self.p.fail(UnboundLocalError, missing)
        if isinstance(thing, Maybe) and thing.absent is UNBOUND:
            self.p.require(thing.is_there, UnboundLocalError, missing)
            return thing.thing
        return thing

    def read(self, variable: Any) -> Thing:
        return self._named(variable.name)

    def _free(self, name: str) -> Thing:
        if isinstance(self._callee, FunctionType):
            return self._global(self.p.references.cell_value(self._callee, name))
        outer = self._callee.outer
        return outer._named(name) if name in outer.code.co_cellvars else outer._free(name)

    def _global(self, value: object) -> Thing:
        if isinstance(value, GlobalName):
            value = self.p.references.global_value(self.function, value.name)
        return cuda_names.recognised(self.p, captured.adopted(self.p, value))

    def raised_by(self, statement: Any) -> Raised:
        if statement.exception is None:
            refuse("a shader cannot raise again, as it cannot catch.")
        raised = self.variables.get(statement.exception.name)
        origin = self.body.origin(statement.exception)
        if raised is None and isinstance(origin, ir.Global):
            raised = self._global(origin.value)
        if not is_exception(raised) and not isinstance(raised, Raised):
            refuse("a shader raises an exception's class, or a call of one.")
        return raised if isinstance(raised, Raised) else Raised(raised)  # type: ignore[arg-type]

    def run(self, statement: Any) -> None:
        p, read = self.p, self.read
        if isinstance(statement, ir.Assign):
            name = statement.target.name
            if name.partition(".")[0] in self.code.co_freevars:
                refuse("a shader cannot assign to a nonlocal variable. Return the value instead.")
            thing = self._value(statement.value, name)
            is_named_list = isinstance(thing, Listing) and not statement.target.is_temp
            self.variables[name] = tuple(thing.items) if is_named_list else thing
        elif isinstance(statement, ir.SetItem):
            subscripts.assign(p, *map(read, (statement.target, statement.index, statement.value)))
        elif isinstance(statement, ir.SetAttr):
            attributes.assign(p, read(statement.target), statement.attr, read(statement.value))
        elif not isinstance(statement, ir.Del | ir.PopBlock):
            refuse("a shader cannot use this statement.")

    def _value(self, node: Any, target: str) -> Thing:
        if isinstance(node, ir.Var):
            return self.read(node)
        if isinstance(node, ir.Const):
            return tuple(node.value) if isinstance(node.value, frozenset) else node.value
        if isinstance(node, ir.Arg):
            return self.arguments[node.name]
        if isinstance(node, ir.Global):
            return self._global(node.value)
        if isinstance(node, ir.FreeVar):
            return self._free(node.name)
        if target in self.body.updates:
            return Update(node.immutable_fn, self.read(node.lhs), self.read(node.rhs))
        method = getattr(self, f"_{getattr(node, 'op', 'other')}", None)
        if method is None:
            refuse("a shader cannot use this expression.")
        return method(node)

    def _binop(self, node: Any) -> Thing:
        return operators.apply(self.p, node.fn, self.read(node.lhs), self.read(node.rhs))

    def _inplace_binop(self, node: Any) -> Thing:
        target, operand = self.p.present(self.read(node.lhs)), self.read(node.rhs)
        if isinstance(target, ArrayValue) and grids.is_array(target):
            subscripts.store(self.p, target, Update(node.immutable_fn, target, operand))
            return target
        apply = changes.in_place if grids.is_array(target) else operators.apply
        return apply(self.p, node.immutable_fn, target, operand)

    def _unary(self, node: Any) -> Thing:
        return operators.apply(self.p, node.fn, self.read(node.value))

    def _cast(self, node: Any) -> Thing:
        return self.read(node.value)

    def _null(self, node: Any) -> Thing:
        return None

    def _getattr(self, node: Any) -> Thing:
        return attributes.get(self.p, self.read(node.value), node.attr)

    def _getitem(self, node: Any) -> Thing:
        return subscripts.get(self.p, self.read(node.value), self.read(node.index))

    def _static_getitem(self, node: Any) -> Thing:
        return subscripts.get(self.p, self.read(node.value), node.index)

    def _build_tuple(self, node: Any) -> Thing:
        # Only the tuple of an inner function's cells can name a variable with no value.
        cells = self.code.co_cellvars
        return tuple(
            UNBOUND if v.name in cells and v.name not in self.variables else self.read(v)
            for v in node.items
        )

    def _build_list(self, node: Any) -> Thing:
        return Listing(list(map(self.read, node.items)), self.p.steps)

    def _build_map(self, node: Any) -> Thing:
        """Python passes the keywords in one of these when a call also has a star."""
        return {self.read(key): self.read(value) for key, value in node.items}

    def _list_to_tuple(self, node: Any) -> Thing:
        return tuple(self._named(node.info[0]).items)

    def _exhaust_iter(self, node: Any) -> Thing:
        return sequences.unpacked(self.p, self.read(node.value), node.count)

    def _getiter(self, node: Any) -> Thing:
        return Iteration(sequences.iterable(self.p, self.read(node.value)), 0)

    def _iternext(self, node: Any) -> Thing:
        item, has_item, self.variables[node.value.name] = self.read(node.value).advanced(self.p)
        return NextItem(item, has_item)

    def _pair_first(self, node: Any) -> Thing:
        return self.read(node.value)

    def _pair_second(self, node: Any) -> Thing:
        return self.read(node.value).exists

    def _make_function(self, node: Any) -> Thing:
        defaults = self.read(node.defaults) if isinstance(node.defaults, ir.Var) else node.defaults
        if isinstance(node.defaults, tuple):
            defaults = tuple(map(self.read, node.defaults))
        return Closure(node.code, defaults or (), self)

    def _call(self, node: Any) -> Thing:
        arguments = list(map(self.read, node.args))
        keywords = {name: self.read(value) for name, value in node.kws}
        if node.vararg is not None:
            arguments += sequences.unpacked(self.p, self.read(node.vararg))
        if node.varkwarg is not None:
            keywords |= self.read(node.varkwarg)
        return self.p.call(self.read(node.func), *arguments, **keywords)
