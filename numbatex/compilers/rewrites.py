"""Passes over a function's IR: folding constant arguments, and checks that need all of it."""

import weakref
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from numbatex.compilers.dialect import Dialect
from numbatex.compilers.folding import Folder, NotConstantError, statements
from numbatex.device.shared import shared_array
from numbatex.errors import KernelMisuseError
from numbatex.rules.shared import require_loadable, require_static_total, static_layout

#: A function's parameters, and those of them to fold.
Constants = tuple[tuple[str, ...], ...]
#: By function and argument types: the static arrays that it and its callees declare.
_declared: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def _check_record(dialect: Dialect, folder: Folder, variable: Any) -> None:
    """Numba fails to type some records, before any rule of ours could say why."""
    try:
        if isinstance(dtype := folder.value(variable), np.dtype):
            require_loadable("shared_array", dtype)
    except NotConstantError:
        return
    except KernelMisuseError as error:
        raise dialect.typing_error(error, variable.loc) from None


def _names_numbatex(dialect: Dialect, function: Any) -> bool:
    for _, statement in statements(function, dialect.ir.Assign):
        if isinstance(statement.value, dialect.ir.Global | dialect.ir.FreeVar):
            value = statement.value.value
            if isinstance(value, ModuleType | FunctionType):
                name = value.__name__ if isinstance(value, ModuleType) else value.__module__
                if str(name).partition(".")[0] == "numbatex":
                    return True
    return False


def _fold_call(dialect: Dialect, state: Any, block: Any, statement: Any, names: Constants) -> None:
    (parameters, folded), call = names, statement.value
    folder = Folder(dialect, state.func_ir, getattr(state, "args", None) or ())
    folder.refresh()

    def replaced(name: str, variable: Any) -> Any:
        if name == "dtype" and parameters[0] == name:
            _check_record(dialect, folder, variable)
        return folder.literal(variable, block, statement) if name in folded else variable

    call.args = [*map(replaced, parameters, call.args), *call.args[len(parameters) :]]
    call.kws = [(name, replaced(name, variable)) for name, variable in call.kws]
    folder.drop_workings()
    folder.refresh()


def fold_constants(constants: Mapping[Any, Constants], dialect: Dialect, state: Any) -> None:
    # Every njit function of every library passes here, and most need nothing.
    if dialect.is_cpu and not _names_numbatex(dialect, state.func_ir):
        return
    for block in state.func_ir.blocks.values():
        folder = Folder(dialect, state.func_ir)
        # numba-cuda-mlir types a global as if it were an argument, so typeof cannot tell.
        for handle in folder.captured_handles(block):
            dialect.refuse_captured(handle._description)
        for statement, callee in list(folder.calls(block)):
            if isinstance(callee, FunctionType) and callee in constants and constants[callee][1]:
                _fold_call(dialect, state, block, statement, constants[callee])


def add_up_shared_memory(dialect: Dialect, state: Any) -> None:
    def key(arguments: Any) -> tuple[Any, ...]:
        return dialect, *map(dialect.types.unliteral, arguments)

    function, arrays = state.func_ir, {}
    for block in function.blocks.values():
        for statement, callee in Folder(dialect, function).calls(block):
            if statement.value not in state.calltypes:
                continue
            arguments = state.calltypes[statement.value].args
            if callee is shared_array:
                layout = static_layout(*(dialect.kind_of(a, True) for a in arguments))
                arrays[object()] = layout.nbytes
            elif (inner := getattr(callee, "py_func", None)) is not None:
                arrays.update(_declared.get(inner, {}).get(key(arguments), {}))
    if arrays:
        _declared.setdefault(function.func_id.func, {})[key(state.args)] = arrays
        try:
            require_static_total(sum(arrays.values()))
        except KernelMisuseError as error:
            raise dialect.typing_error(error, function.loc) from None
