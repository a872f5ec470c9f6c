"""Registration with ``numba.njit``."""

from collections.abc import Sequence
from typing import Any

from numba.core import errors, ir, rewrites, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import intrinsic

from numbatex.compilers import numba_types
from numbatex.compilers.frontend import Backend, Frontend, Lowering
from numbatex.compilers.njit.emitter import DIALECT, NjitEmitter
from numbatex.compilers.njit.values import LOWERINGS


class Njit(Backend):
    dialect, typing_registry = DIALECT, templates.Registry()

    def lower_call(self, function: Any, patterns: Sequence[Any], lowering: Lowering) -> None:
        @LOWERINGS.lower(function, *patterns)
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emitter = NjitEmitter(context, builder)
            result = lowering(emitter, signature.return_type, signature.args, values)
            return context.get_dummy_value() if result is None else result

    def lower_attribute(self, name: str, lowering: Lowering) -> None:
        @LOWERINGS.lower_getattr(DIALECT.HandleType, name)
        def lower(context: Any, builder: Any, handle: Any, value: Any) -> Any:
            return lowering(NjitEmitter(context, builder), None, [handle], [value])

    def lower_texel_cast(self, lowering: Lowering) -> None:
        @LOWERINGS.lower_cast(DIALECT.TexelType, DIALECT.TexelType)
        def lower(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
            return lowering(NjitEmitter(context, builder), target, [source], [value])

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


@rewrites.register_rewrite("before-inference")
class _CheckHandles(rewrites.Rewrite):
    """Refuses a GPU's handles, and has a parallel function raise for a trap in one of its loops."""

    def __init__(self, state: Any) -> None:
        # An inner function that is about to be inlined has neither.
        self._arguments, flags = state.get("args"), state.get("flags")
        self._is_parallel = flags and flags.auto_parallel.enabled

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        for index, argument in enumerate(self._arguments or ()):
            kinds = list(DIALECT.leaf_types([argument]))
            if any(isinstance(kind, numba_types.DIALECT.HandleType) for kind in kinds):
                raise errors.TypingError(
                    f"{function.arg_names[index]} is a handle on a GPU, and numba.njit runs on the "
                    'CPU. Make it with device="cpu", or pass it to a @cuda.jit kernel or a shader.',
                    loc=function.loc,
                )
            if self._is_parallel and any(map(_is_surface, kinds)):
                self._check_before_return(block, function.arg_names[index])
        return False  # The block was edited in place, and needs no second visit.

    def _check_before_return(self, block: Any, name: str) -> None:
        if isinstance(block.terminator, ir.Return):
            loc = block.terminator.loc
            check, result = (block.scope.redefine("$numbatex_trap", loc) for _ in range(2))
            call = ir.Expr.call(check, [block.scope.get_exact(name)], (), loc)
            block.insert_before_terminator(
                ir.Assign(ir.Global("check", _raise_if_trapped, loc), check, loc)
            )
            block.insert_before_terminator(ir.Assign(call, result, loc))


with global_compiler_lock:
    Frontend(_backend := Njit()).register()
    _backend.refresh()
