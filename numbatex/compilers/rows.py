"""The checks of ``image[y, x] = texel``. Of a wrong length, numba-cuda only ends the thread."""

import contextlib
import operator
from typing import Any

from numbatex.compilers.dialect import Dialect
from numbatex.compilers.folding import Folder, NotConstantError, inserted, statements
from numbatex.device.shared import dynamic_shared_array, shared_array
from numbatex.ir.program import Program, Symbol, Value
from numbatex.ir.texel import row_mismatch
from numbatex.rules import surfaces
from numbatex.rules.operations import intrinsic


def _check_row(p: Program, length: Value, channels: tuple[Symbol, ...]) -> None:
    # The compiler merges this branch with Numba's own, so a right length costs nothing more.
    differs = p.all_hold([(length, "ne", len(channels))])
    p.branch(differs, lambda: surfaces.require_row_length(p, length, len(channels)))


@intrinsic(_check_row)
def _row_check(length: int, channels: tuple[Any, ...]) -> None:
    raise TypeError("this runs only in compiled code.")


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


def _insert_check(ir: Any, state: Any, block: Any, store: Any, index: Any) -> None:
    def signature_of(callee: Any, *arguments: Any) -> Any:
        given = tuple(state.typemap[argument.name] for argument in arguments)
        return state.typingctx.resolve_function_type(callee, given, {})

    def assigned(node: Any, kind: Any) -> Any:
        variable = inserted(ir, node, block, store)
        state.typemap[variable.name] = kind
        return variable

    def computed(node: Any, signature: Any) -> Any:
        state.calltypes[node] = signature
        return assigned(node, signature.return_type)

    def called(function: Any, *arguments: Any) -> Any:
        kind = state.typingctx.resolve_value_type(function)
        callee = assigned(ir.Global(function.__name__, function, store.loc), kind)
        call = ir.Expr.call(callee, list(arguments), (), store.loc)
        return computed(call, signature_of(kind, *arguments))

    subscript = signature_of(operator.getitem, store.target, index)
    if getattr(subscript.return_type, "ndim", None) == 1:
        row = computed(ir.Expr.getitem(store.target, index, store.loc), subscript)
        called(_row_check, called(len, row), store.value)


def check(dialect: Dialect, state: Any, at_run_time: bool) -> None:
    ir, types, typemap = dialect.ir, dialect.types, state.typemap
    if not dialect.holds_ours(typemap):
        return
    for block, store in statements(state.func_ir, (ir.SetItem, ir.StaticSetItem)):
        array, value = typemap[store.target.name], typemap[store.value.name]
        index = getattr(store, "index_var", store.index)
        is_row = isinstance(value, types.UniTuple | dialect.TexelType)  # A slice is a plain tuple.
        if not is_row or not isinstance(array, types.Array) or index is None:
            continue
        items = dialect.parts(typemap[index.name]) or [typemap[index.name]]
        if len(items) + 1 == array.ndim and all(isinstance(i, types.Integer) for i in items):
            length = _known_length(Folder(dialect, state.func_ir), store.target)
            if length not in (None, len(value)):
                raise dialect.typing_error(row_mismatch(len(value), length), store.loc)
        if at_run_time:
            _insert_check(ir, state, block, store, index)
