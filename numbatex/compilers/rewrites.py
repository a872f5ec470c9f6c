"""Passes over a function's IR: folding constant arguments, and checks that need all of it."""

import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from numbatex.compilers.dialect import Dialect
from numbatex.compilers.folding import Folder, NotConstantError
from numbatex.device.shared import shared_array
from numbatex.errors import KernelMisuseError
from numbatex.rules.shared import require_loadable, require_static_total, static_layout


def _check_record(dialect: Dialect, folder: Folder, variable: Any) -> None:
    """Numba fails to type some records, before any rule of ours could say why."""
    try:
        if isinstance(dtype := folder.value(variable), np.dtype):
            require_loadable("shared_array", dtype)
    except NotConstantError:
        return
    except KernelMisuseError as error:
        raise dialect.typing_error(error, variable.loc) from None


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
                    raise dialect.typing_error(error, function.loc) from None
            return False

        def _key(self, arguments: Any) -> tuple[Any, ...]:
            return tuple(map(dialect.types.unliteral, arguments))
