"""``for tex in textures``, as a loop over indices. No compiler then needs an iterator for sets."""

from typing import Any

from numbatex.compilers.dialect import Dialect
from numbatex.compilers.folding import Folder, NotConstantError, inserted, statements


class _Loops:
    def __init__(self, dialect: Dialect, function: Any, arguments: Any) -> None:
        self.ir, self.dialect, self.function = dialect.ir, dialect, function
        self.folder = Folder(dialect, function, arguments)

    def _expressions(self, op: str) -> list[tuple[Any, Any]]:
        assignments = statements(self.function, self.ir.Assign)
        return [(block, s) for block, s in assignments if getattr(s.value, "op", None) == op]

    def _is_set(self, variable: Any) -> bool:
        kind = self.folder.argument_type(variable)
        return isinstance(kind, self.dialect.HandleType) and kind.description.role == "texture set"

    def _indices(self, textures: Any, block: Any, before: Any) -> Any:
        for function in (len, range):
            callee = self.ir.Global(function.__name__, function, before.loc)
            call = self.ir.Expr.call(
                inserted(self.ir, callee, block, before), [textures], (), before.loc
            )
            textures = inserted(self.ir, call, block, before)
        return textures

    def _replace_sets(self, block: Any, statement: Any) -> Any:
        """Returns the set, or one entry for each item that ``zip`` or ``enumerate`` yields."""
        node = statement.value
        if self._is_set(textures := node.value):
            node.value = self._indices(textures, block, statement)
            return textures
        for owner, source in self._expressions("call"):
            try:
                callee = source.target == node.value and self.folder.value(source.value.func)
            except NotConstantError:
                continue
            if callee is zip or callee is enumerate:
                call = source.value
                sets = [given if self._is_set(given) else None for given in call.args]
                call.args = [
                    self._indices(a, owner, source) if s else a for a, s in zip(call.args, sets)
                ]
                return any(sets) and (sets if callee is zip else [None, sets[0]])
        return None

    def _members(self, sets: Any, item: Any, block: Any, before: Any) -> Any:
        expression, loc = self.ir.Expr, before.loc
        if not isinstance(sets, list):
            return expression.getitem(sets, item, loc)
        parts = []
        for position, textures in enumerate(sets):
            index = inserted(self.ir, self.ir.Const(position, loc), block, before)
            part = expression.static_getitem(item, position, index, loc)
            part = inserted(self.ir, part, block, before)
            if textures:
                part = inserted(self.ir, expression.getitem(textures, part, loc), block, before)
            parts.append(part)
        return expression.build_tuple(parts, loc)

    def rewrite(self) -> None:
        loops = {id(s.value): self._replace_sets(b, s) for b, s in self._expressions("getiter")}
        for block, statement in self._expressions("pair_first"):
            step = self.function.get_definition(statement.value.value)
            if sets := loops.get(id(self.function.get_definition(step.value))):
                # This also runs after the last round, which is safe as a set takes any index.
                item = inserted(self.ir, statement.value, block, statement)
                statement.value = self._members(sets, item, block, statement)
        self.folder.refresh()


def rewrite_loops(dialect: Dialect, state: Any) -> None:
    arguments = getattr(state, "args", None) or ()
    handles = (k for k in dialect.leaf_types(arguments) if isinstance(k, dialect.HandleType))
    if any(kind.description.role == "texture set" for kind in handles):
        _Loops(dialect, state.func_ir, arguments).rewrite()
