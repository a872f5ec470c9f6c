"""Registration with ``numba.njit``."""

from typing import Any

from numba.core import ir, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import intrinsic

from numbatex.compilers import numba_types
from numbatex.compilers.folding import inserted, statements
from numbatex.compilers.frontend import Frontend, LLVMBackend
from numbatex.compilers.njit.emitter import DIALECT, NjitEmitter
from numbatex.compilers.njit.values import LOWERINGS


class Njit(LLVMBackend):
    def refresh(self) -> None:
        cpu_target.typing_context.install_registry(self.typing_registry)
        cpu_target.target_context.install_registry(LOWERINGS)


def _is_surface(kind: Any) -> bool:
    return isinstance(kind, DIALECT.HandleType) and kind.description.role == "surface"


@intrinsic
def _raise_if_trapped(context: Any, argument: Any) -> Any:
    def check(emitter: NjitEmitter, kind: Any, value: Any) -> None:
        if isinstance(kind, types.BaseTuple):
            for pair in zip(kind, emitter.parts(kind, value)):
                check(emitter, *pair)
        elif _is_surface(kind):
            emitter.raise_if_trapped(emitter.builder.extract_value(value, 1))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        check(NjitEmitter(context, builder), argument, values[0])
        return context.get_dummy_value()

    return types.none(argument), lower


def _check_before_each_return(function: Any, name: str) -> None:
    for block, leaving in statements(function, ir.Return):
        check = inserted(ir, ir.Global("check", _raise_if_trapped, leaving.loc), block, leaving)
        call = ir.Expr.call(check, [block.scope.get_exact(name)], (), leaving.loc)
        inserted(ir, call, block, leaving)


def _check_handles(state: Any) -> None:
    """Refuses a GPU's handles, and has a parallel function raise for a trap in one of its loops."""
    # An inner function that is about to be inlined has neither arguments nor flags.
    function, flags = state.func_ir, state.get("flags")
    for name, argument in zip(function.arg_names, state.get("args") or ()):
        kinds = list(DIALECT.leaf_types([argument]))
        if any(isinstance(kind, numba_types.DIALECT.HandleType) for kind in kinds):
            raise DIALECT.typing_error(
                f"{name} is a handle on a GPU, and numba.njit runs on the CPU. Make it with "
                'device="cpu", or pass it to a @cuda.jit kernel or a shader.',
                function.loc,
            )
        if flags and flags.auto_parallel.enabled and any(map(_is_surface, kinds)):
            _check_before_each_return(function, name)


with global_compiler_lock:
    DIALECT.add_pass("before-inference", _check_handles)
    Frontend(_backend := Njit(DIALECT, templates.Registry(), LOWERINGS, NjitEmitter)).register()
    _backend.refresh()
