"""The checks of ``image[y, x] = texel``. Of a wrong length, numba-cuda only ends the thread."""

import contextlib
import operator
from typing import Any

from numbatex.compilers.dialect import Dialect
from numbatex.compilers.folding import Folder, NotConstantError, inserted
from numbatex.device.shared import dynamic_shared_array, shared_array
from numbatex.ir.program import Program, Symbol, Value
from numbatex.ir.texel import row_mismatch
from numbatex.rules import surfaces
from numbatex.rules.operations import intrinsic_of


def _check_row(p: Program, length: Value, channels: tuple[Symbol, ...]) -> None:
    # The compiler merges this branch with Numba's own, so a right length costs nothing more.
    differs = p.all_hold([(length, "ne", len(channels))])
    p.branch(differs, lambda: surfaces.require_row_length(p, length, len(channels)))


_CHECK_ROW = intrinsic_of(_check_row)


def _known_length(folder: Folder, array: Any) -> int | None:
    """That of an array's last axis, if its shape is written in the function."""
    with contextlib.suppress(KeyError, AttributeError, IndexError, NotConstantError):
        call = folder.function.get_definition(array)
        callee = folder.value(call.func)
        is_numbas = callee.__name__ == "array" and callee.__module__.startswith("numba")
        if is_numbas or callee in (shared_array, dynamic_shared_array):
            shape = dict(call.kws).get("shape") or call.args[0 if is_numbas else 1]
            return int(folder.value(shape)[-1])
    return None


def register(dialect: Dialect, checks_at_run_time: bool) -> None:
    rewrites, ir, types = dialect.module("core.rewrites"), dialect.module("core.ir"), dialect.types

    @rewrites.register_rewrite("after-inference")
    class CheckRows(rewrites.Rewrite):  # type: ignore[name-defined]
        def __init__(self, state: Any) -> None:
            self.state, self.context = state, state.typingctx
            ours = dialect.HandleType, dialect.TexelType
            self.uses_numbatex = any(isinstance(kind, ours) for kind in state.typemap.values())

        def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
            stores = block.find_insts((ir.SetItem, ir.StaticSetItem)) if self.uses_numbatex else ()
            for store in list(stores):
                array, value = typemap[store.target.name], typemap[store.value.name]
                index = getattr(store, "index_var", store.index)
                # A slice of a texel is a plain tuple.
                is_row = isinstance(value, types.UniTuple | dialect.TexelType)
                if is_row and isinstance(array, types.Array) and index is not None:
                    self._refuse_known_mismatch(store, array, typemap[index.name], len(value))
                    if checks_at_run_time:
                        self._insert_check(block, store, index)
            return False  # The block was edited in place, and needs no second visit.

        def _refuse_known_mismatch(self, store: Any, array: Any, index: Any, count: int) -> None:
            items = dialect.parts(index) or [index]
            if len(items) + 1 == array.ndim and all(isinstance(i, types.Integer) for i in items):
                length = _known_length(Folder(dialect, self.state.func_ir), store.target)
                if length not in (None, count):
                    raise dialect.typing_error(row_mismatch(count, length), store.loc)

        def _insert_check(self, block: Any, store: Any, index: Any) -> None:
            typemap, loc = self.state.typemap, store.loc

            def signature_of(callee: Any, *arguments: Any) -> Any:
                given = tuple(typemap[argument.name] for argument in arguments)
                return self.context.resolve_function_type(callee, given, {})

            def assigned(node: Any, kind: Any) -> Any:
                variable = inserted(ir, node, block, store)
                typemap[variable.name] = kind
                return variable

            def computed(node: Any, signature: Any) -> Any:
                self.state.calltypes[node] = signature
                return assigned(node, signature.return_type)

            def called(function: Any, *arguments: Any) -> Any:
                kind = self.context.resolve_value_type(function)
                callee = assigned(ir.Global(function.__name__, function, loc), kind)
                call = ir.Expr.call(callee, list(arguments), (), loc)
                return computed(call, signature_of(kind, *arguments))

            subscript = signature_of(operator.getitem, store.target, index)
            if getattr(subscript.return_type, "ndim", None) == 1:
                row = computed(ir.Expr.getitem(store.target, index, loc), subscript)
                called(_CHECK_ROW, called(len, row), store.value)
