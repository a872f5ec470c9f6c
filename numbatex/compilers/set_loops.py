"""``for tex in textures``, as a loop over indices. No compiler then needs an iterator for sets."""

from typing import Any

from numbatex.compilers.dialect import Dialect
from numbatex.compilers.folding import Folder, NotConstantError, inserted


class _Loops:
    def __init__(self, dialect: Dialect, function: Any, arguments: Any) -> None:
        self.ir, self.dialect, self.function = dialect.module("core.ir"), dialect, function
        self.folder = Folder(dialect, function, arguments)

    def _expressions(self, op: str) -> list[tuple[Any, Any]]:
        return [
            (block, statement)
            for block in self.function.blocks.values()
            for statement in block.find_insts(self.ir.Assign)
            if getattr(statement.value, "op", None) == op
        ]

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
        build = self.dialect.module("core.ir_utils").build_definitions
        self.function._definitions = build(self.function.blocks)


def register(dialect: Dialect) -> None:
    rewrites = dialect.module("core.rewrites")

    @rewrites.register_rewrite("before-inference")
    class LoopOverSets(rewrites.Rewrite):  # type: ignore[name-defined]
        def __init__(self, state: Any) -> None:
            self.arguments = getattr(state, "args", None) or ()

        def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
            arguments, self.arguments = self.arguments, ()  # One visit does every block.
            handles = (
                k for k in dialect.leaf_types(arguments) if isinstance(k, dialect.HandleType)
            )
            if any(kind.description.role == "texture set" for kind in handles):
                _Loops(dialect, function, arguments).rewrite()
            return False
