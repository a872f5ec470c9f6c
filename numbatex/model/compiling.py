"""Compiling small functions that exist only to be inlined into a larger one."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from numba.core import codegen, compiler, cpu_options, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])


class _ForInlining(codegen.JITCodeLibrary):
    """Numba would optimise a function and make its machine code anew at each level of calls."""

    def _optimize_final_module(self) -> None: ...

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
@global_compiler_lock
def compiled(function: Callable[..., Any], arguments: tuple[Any, ...], result: Any = None) -> Any:
    """Its arithmetic is never fused or reordered and raises nothing, whatever its caller's does."""
    flags, context = compiler.Flags(), cpu_target.target_context
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline = flags.no_rewrites = True
    flags.error_model, flags.nrt, flags.boundscheck = "numpy", False, False
    flags.fastmath = cpu_options.FastMathOptions(False)
    library = _ForInlining(context.codegen(), function.__name__)
    return compiler.compile_extra(
        cpu_target.typing_context, context, function, arguments, result, flags, {}, library
    )


def call(context: Any, builder: Any, callee: Any, values: Sequence[Any]) -> Any:
    """Emit a call of what `compiled` gave."""
    context.add_linking_libs([callee.library])
    return context.call_internal_no_propagate(builder, callee.fndesc, callee.signature, values)[1]


def scalar(function: Function) -> Function:
    """Let compiled code call `function`, which stays plain Python for everyone else."""

    class Template(templates.AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return compiled(function, tuple(map(types.unliteral, arguments))).signature

    templates.infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call(context, builder, compiled(function, signature.args), values)

    return function
