"""Edits of typed IR that let numba-cuda-mlir treat fetched values as numba-cuda does.

In subscripts, stores, atomics, comparisons with floats and tuples, it converts a number without
knowing whether it has a sign, though it gets assignments right. And it can loop over a tuple,
slice it, store it or index it by a variable only if that has no names. So such operands are first
assigned to a variable of the right type. Its ``len`` of an array is the size, so that is replaced.
"""

import operator
from typing import Any

from numbatex.compilers.dialect import Dialect
from numbatex.ir.texel import NO_ROW_ARITHMETIC, TEXELS

_COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne


class _Editor:
    """Repairs one statement. ``before`` collects the statements to put ahead of it."""

    def __init__(self, dialect: Dialect, scope: Any, typemap: Any) -> None:
        self.dialect, self.scope, self.typemap = dialect, scope, typemap
        self.ir, self.types = dialect.ir, dialect.types
        self.before: list[Any] = []

    def _type(self, variable: Any) -> Any:
        return self.typemap[variable.name]

    def _assigned(self, value: Any, kind: Any) -> Any:
        variable = self.scope.redefine("$numbatex_retyped", value.loc)
        self.typemap[variable.name] = kind
        self.before.append(self.ir.Assign(value, variable, value.loc))
        return variable

    def _is_unsigned(self, kind: Any, below: int = 65) -> bool:
        return isinstance(kind, self.types.Integer) and not kind.signed and kind.bitwidth < below

    def _number(self, variable: Any, kind: Any) -> Any:
        given = self._type(variable)
        numbers = self.types.Integer | self.types.Float
        converts = isinstance(given, numbers) and isinstance(kind, numbers | self.types.Complex)
        return self._assigned(variable, kind) if converts and kind != given else variable

    def _unsigned(self, variable: Any, kind: Any) -> Any:
        is_unsigned = self._is_unsigned(self._type(variable))
        return self._number(variable, kind) if is_unsigned else variable

    def _index(self, variable: Any) -> Any:
        given = self._type(variable)
        if self._is_unsigned(given, 32):
            return self._assigned(variable, self.types.uint32)
        if not any(self._is_unsigned(part, 32) for part in self.dialect.parts(given)):
            return variable
        items = [self._index(item) for item in self._items(variable)]
        kind = self.types.BaseTuple.from_types([self._type(item) for item in items])
        return self._assigned(self.ir.Expr.build_tuple(items, variable.loc), kind)

    def _items(self, group: Any) -> list[Any]:
        return [
            self._assigned(self.ir.Expr.static_getitem(group, i, None, group.loc), kind)
            for i, kind in enumerate(self._type(group))
        ]

    def _texel(self, variable: Any, kind: Any) -> Any:
        """Where paths meet, a texel may have to widen."""
        given = self._type(variable)
        if not isinstance(kind, self.dialect.TexelType) or given == kind:
            return variable
        items = [self._assigned(item, kind.dtype) for item in self._items(variable)]
        return self._assigned(self.ir.Expr.build_tuple(items, variable.loc), kind)

    def _row(self, variable: Any) -> Any:
        """A slice of a texel as a texel again, since only ours can fill a row of an array."""
        given = self._type(variable)
        if type(given) is not self.types.UniTuple or given.count not in TEXELS:
            return variable
        kind = self.dialect.texel_type(self.dialect.dtype_of(given.dtype), given.count)
        return self._assigned(self.ir.Expr.build_tuple(self._items(variable), variable.loc), kind)

    def _store(self, node: Any) -> None:
        if isinstance(array := self._type(node.target), self.types.Array):
            node.value = self._row(self._number(node.value, array.dtype))
            if isinstance(node, self.ir.SetItem):
                node.index = self._index(node.index)
        elif isinstance(node.index, str):
            self._store_field(node, node.index)

    def _store_field(self, node: Any, name: str) -> None:
        if isinstance(record := self._type(node.target), self.types.Record):
            node.value = self._number(node.value, record.typeof(name))

    def _call(self, node: Any) -> None:
        callee = getattr(self._type(node.func), "typing_key", None)
        if callee is slice:
            node.args = [self._index(bound) for bound in node.args]
        elif getattr(callee, "__qualname__", "").startswith("atomic.") and len(node.args) > 2:
            array, index, *values = node.args
            dtype = self._type(array).dtype
            node.args = [array, self._index(index), *(self._number(v, dtype) for v in values)]

    def _expression(self, node: Any) -> None:
        if node.op in ("getiter", "getitem"):
            given = self._type(node.value)
            if isinstance(given, self.dialect.TexelType):
                node.value = self._assigned(
                    node.value, self.types.UniTuple(given.dtype, given.count)
                )
            elif node.op == "getitem" and isinstance(given, self.types.Array):
                node.index = self._index(node.index)
        elif node.op == "binop" and node.fn in _COMPARISONS:
            sides = self._type(node.lhs), self._type(node.rhs)
            if any(isinstance(side, self.types.Float) for side in sides):
                narrow = any(self._is_unsigned(side, 32) for side in sides)
                exact = self.types.float32 if narrow else self.types.float64
                node.lhs = self._unsigned(node.lhs, exact)
                node.rhs = self._unsigned(node.rhs, exact)
        elif node.op in ("binop", "inplace_binop"):
            sides = self._type(node.lhs), self._type(node.rhs)
            kinds = self.types.Array, self.dialect.TexelType
            if all(any(isinstance(side, kind) for side in sides) for kind in kinds):
                raise self.dialect.typing_error(NO_ROW_ARITHMETIC, node.loc)
        elif node.op == "call":
            self._call(node)

    def _is_slice_of_texel(self, node: Any) -> bool:
        is_slice = getattr(node, "op", None) == "static_getitem" and isinstance(node.index, slice)
        return is_slice and isinstance(self._type(node.value), self.dialect.TexelType)

    def _is_length_of_array(self, node: Any) -> bool:
        if getattr(node, "op", None) != "call" or len(node.args) != 1:
            return False
        is_len = getattr(self._type(node.func), "typing_key", None) is len
        return is_len and isinstance(self._type(node.args[0]), self.types.Array)

    def _first_extent(self, array: Any) -> Any:
        kind = self.types.UniTuple(self.types.intp, self._type(array).ndim)
        shape = self._assigned(self.ir.Expr.getattr(array, "shape", array.loc), kind)
        return self.ir.Expr.static_getitem(shape, 0, None, array.loc)

    def repaired(self, statement: Any) -> list[Any]:
        self.before = []
        if isinstance(statement, self.ir.SetItem | self.ir.StaticSetItem):
            self._store(statement)
        elif isinstance(statement, self.ir.SetAttr):
            self._store_field(statement, statement.attr)
        elif isinstance(statement, self.ir.Assign):
            value, kind = statement.value, self._type(statement.target)
            if isinstance(value, self.ir.Var):
                statement.value = self._texel(value, kind)
            elif isinstance(value, self.ir.Expr) and value.op == "cast":
                value.value = self._texel(value.value, kind)
            elif self._is_slice_of_texel(value):
                statement.value = self.ir.Expr.build_tuple(
                    self._items(value.value)[value.index], value.loc
                )
            elif self._is_length_of_array(value):
                statement.value = self._first_extent(value.args[0])
            elif isinstance(value, self.ir.Expr):
                self._expression(value)
        return [*self.before, statement]


def repair(dialect: Dialect, state: Any) -> None:
    for block in state.func_ir.blocks.values():
        editor = _Editor(dialect, block.scope, state.typemap)
        block.body[:] = [new for old in block.body for new in editor.repaired(old)]
