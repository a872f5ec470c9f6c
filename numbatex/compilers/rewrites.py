"""Passes over a function's IR: folding constant arguments, and checks that need all of it."""

import contextlib
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from numbatex.compilers.dialect import Dialect
from numbatex.compilers.folding import Folder, NotConstantError
from numbatex.device.shared import dynamic_shared_array, shared_array
from numbatex.errors import KernelMisuseError
from numbatex.ir.texel import row_mismatch
from numbatex.rules.shared import require_loadable, require_static_total, static_layout


def _row_length(folder: Folder, statement: Any, typemap: Any) -> int | None:
    """That of the row which a store fills, if the array's shape is written in the function."""
    array, index = typemap[statement.target.name], getattr(statement, "index_var", statement.index)
    index = typemap[index.name] if index is not None else None
    items = list(index) if isinstance(index, folder.types.BaseTuple) else [index]
    if len(items) + 1 != getattr(array, "ndim", 0) or not all(
        isinstance(item, folder.types.Integer) for item in items
    ):
        return None
    with contextlib.suppress(KeyError, AttributeError, IndexError, NotConstantError):
        call = folder.function.get_definition(statement.target)
        callee = folder.value(call.func)
        is_numbas = callee.__name__ == "array" and callee.__module__.startswith("numba")
        if is_numbas or callee in (shared_array, dynamic_shared_array):
            shape = dict(call.kws).get("shape") or call.args[0 if is_numbas else 1]
            return int(folder.value(shape)[-1])
    return None


def _check_record(dialect: Dialect, folder: Folder, variable: Any) -> None:
    """Numba fails to type some records, before any rule of ours could say why."""
    try:
        if isinstance(dtype := folder.value(variable), np.dtype):
            require_loadable("shared_array", dtype)
    except NotConstantError:
        return
    except KernelMisuseError as error:
        raise dialect.module("core.errors").TypingError(str(error), loc=variable.loc) from None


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
                    self._fold(function, block, statement, *constants.get(callee, ((), ())))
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

        def _fold(self, function: Any, block: Any, statement: Any, *names: Any) -> None:
            (parameters, folded), call = names, statement.value
            if not folded:
                return
            build = dialect.module("core.ir_utils").build_definitions
            function._definitions = build(function.blocks)  # It is stale after a starred tuple.
            folder = Folder(dialect, function, getattr(self.state, "args", None) or ())

            def replaced(name: str, variable: Any) -> Any:
                if name == "dtype" and parameters[0] == name:
                    _check_record(dialect, folder, variable)
                return folder.literal(variable, block, statement) if name in folded else variable

            call.args = [*map(replaced, parameters, call.args), *call.args[len(parameters) :]]
            call.kws = [(name, replaced(name, variable)) for name, variable in call.kws]
            folder.drop_workings()
            function._definitions = build(function.blocks)

    if dialect.is_cpu:
        return

    @rewrites.register_rewrite("after-inference")
    class CheckRows(Pass):
        """Numba compares the lengths at run time, and ends the thread without a word."""

        def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
            ir = dialect.module("core.ir")
            for statement in block.find_insts((ir.SetItem, ir.StaticSetItem)):
                texel = typemap[statement.value.name]
                if isinstance(texel, dialect.TexelType):
                    length = _row_length(Folder(dialect, function), statement, typemap)
                    if length not in (None, texel.count):
                        message = row_mismatch(texel.count, length)
                        raise dialect.module("core.errors").TypingError(message, loc=statement.loc)
            return False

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
