"""Numba's CPU compiler: small functions for inlining, and machine code that pickles."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from types import MethodType
from typing import Any, TypeVar

from llvmlite import binding
from llvmlite.binding.newpassmanagers import NewPassManager
from numba.core import codegen, compiler, cpu_options, errors, serialize, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin
from numba.misc.appdirs import user_cache_dir

__all__ = ["global_compiler_lock", "user_cache_dir"]

_TYPING_REGISTRIES = (
    "numba.core.typing.templates",
    "numba.cuda.typing.templates",
    "numba.cuda.cudadecl",
)
Function = TypeVar("Function", bound=Callable[..., Any])
NumbaPerformanceWarning = errors.NumbaPerformanceWarning
TypingError, NumbaError = errors.TypingError, errors.NumbaError
#: Unlike ``pickle.dumps``, it takes closures and lambdas.
dumps = serialize.dumps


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


def cpu_features() -> tuple[str, str, str]:
    """The triple, the name and the features of the CPU that Numba compiles for."""
    features: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
    return features


def is_in_a_registry(function: object) -> bool:
    """It is False for a user's plain helper, without loading every type as a compiler would."""
    modules = filter(None, map(sys.modules.get, _TYPING_REGISTRIES))
    registries = (getattr(m, "builtin_registry", None) or m.registry for m in modules)
    return any(known is function for registry in registries for known, _ in registry.globals)


def has_own_typing(function: object) -> bool:
    """Whether Numba has been told how to compile a function, as by ``@overload``."""
    cpu_target.typing_context.refresh()
    try:
        cpu_target.typing_context.resolve_value_type(function)
    except (ValueError, TypingError):
        return False
    return True


def is_jitable(function: object) -> bool:
    """Whether its only overload is its own body, as ``register_jitable`` makes it."""
    cpu_target.typing_context.refresh()
    found = cpu_target.typing_context._lookup_global(function)
    overloads = [getattr(t, "_overload_func", None) for t in getattr(found, "templates", ())]
    return [getattr(overload, "__name__", "") for overload in overloads] == ["ov_wrap"]


def declared_signatures(dispatcher: Any) -> list[Any] | None:
    """Those that a decorator was given, or None if it was given the types of variables."""
    inner = getattr(dispatcher, "_dispatcher", dispatcher)
    is_closed = getattr(dispatcher, "_frozen", not getattr(dispatcher, "_can_compile", True))
    if getattr(inner, "locals", None):
        return None
    return [made.signature for made in inner.overloads.values()] if is_closed else []


class _SparingLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Numba would run passes on each declaration too, and llvmlite leaks 1.5 KiB a time."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration and "cpython" not in function.name:
                manager, builder = _freed_when_dropped(*self._codegen._function_pass_manager())
                manager.run(function, builder)


def _freed_when_dropped(manager: Any, builder: Any) -> tuple[Any, Any]:
    """llvmlite never frees a pass manager, and one that has run holds some 100 KiB."""
    manager._dispose = MethodType(NewPassManager._dispose, manager)
    return manager, builder


class _FreeingCodegen(codegen.JITCPUCodegen):
    _library_class = _SparingLibrary

    def _module_pass_manager(self, **options: Any) -> tuple[Any, Any]:
        return _freed_when_dropped(*super()._module_pass_manager(**options))


def _isolated_context() -> Any:
    """Numba's own engine never frees machine code. This one's goes when the code is dropped."""
    cpu_target.target_context.refresh()
    return cpu_target.target_context.subtarget(_internal_codegen=_FreeingCodegen("numbatex"))


@global_compiler_lock
def compiled_entry(
    function: Callable[..., Any], arguments: tuple[Any, ...], calls_others: bool
) -> "CpuCode":
    """For Python to call. It runs without the GIL, and neither allocates nor counts references.

    Numba's other functions find their environments only in its own engine, and hang without them.
    """
    flags = compiler.Flags()
    context = cpu_target.target_context if calls_others else _isolated_context()
    flags.release_gil = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model, flags.nrt = "numpy", False
    made = compiler.compile_extra(
        cpu_target.typing_context, context, function, arguments, types.none, flags, {}
    )
    context.remove_user_function(made.entry_point)
    return CpuCode(made)


class CpuCode:
    """One overload of a compiled function, in a form that pickles."""

    def __init__(self, compiled: Any) -> None:
        self.compiled, self.entry = compiled, compiled.entry_point

    @property
    def address(self) -> int:
        """Of the machine code, which has Numba's own calling convention."""
        with global_compiler_lock:
            name = self.compiled.fndesc.llvm_func_name
            return int(self.compiled.library.get_pointer_to_function(name))

    def __reduce__(self) -> tuple[Any, ...]:
        # Code that holds an address, as it does for a large global array, comes back as None.
        is_portable = not self.compiled.library.has_dynamic_globals
        return _restored, (self.compiled._reduce() if is_portable else None,)


@global_compiler_lock
def _restored(stored: Any) -> CpuCode | None:
    if stored is None:
        return None
    return CpuCode(compiler.CompileResult._rebuild(_isolated_context(), *stored))


class _PlainLibrary(codegen.JITCodeLibrary):
    """Its loops are as they should be, so unrolling or vectorising them would only take time."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        manager, _ = _freed_when_dropped(builder.getModulePassManager(), builder)
        manager.run(self._final_module, builder)


class _PlainCodegen(codegen.JITCPUCodegen):
    _library_class = _PlainLibrary


class PlainCode:
    """A function that was written in LLVM's IR, for C to call. It pickles."""

    NAME = "numbatex_plain"

    def __init__(self, library: Any) -> None:
        self.library, self.address = library, int(library.get_pointer_to_function(self.NAME))

    @staticmethod
    @global_compiler_lock
    def of(module: Any) -> "PlainCode":
        library, module.triple = (
            _PlainCodegen("numbatex").create_library("plain"),
            cpu_features()[0],
        )
        library.enable_object_caching()
        library.add_ir_module(module)
        return PlainCode(library)

    @global_compiler_lock
    def __reduce__(self) -> tuple[Any, ...]:
        return _restored_plain, (self.library.serialize_using_object_code(),)


@global_compiler_lock
def _restored_plain(stored: Any) -> PlainCode:
    return PlainCode(_PlainCodegen("numbatex").unserialize_library(stored))
