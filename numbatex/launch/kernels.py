"""From a kernel and the forms of its arguments to a loaded function, under each compiler."""

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from numbatex.compilers import numba_cuda
from numbatex.compilers.dialect import Dialect, dialect_of
from numbatex.launch import parameters
from numbatex.launch.arguments import ArrayForm, Form, OtherForm, flattened
from numbatex.runtime.launching import Function, PackedLaunch

_MLIR = "numba_cuda_mlir"


def is_mlirs(kernel: object) -> bool:
    return type(kernel).__module__.startswith(_MLIR)


def _overload(kernel: Any, dialect: Dialect, types: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The compiled kernel and its argument types, which explicit signatures may have fixed."""
    if kernel._can_compile and not getattr(kernel, "specialized", False):
        return (kernel.compile_for(*types) if is_mlirs(kernel) else kernel.compile(types)), types
    signature = dialect.module("typing.templates").signature
    known = [signature(dialect.types.none, *arguments) for arguments in kernel.overloads]
    best = kernel.typingctx.resolve_overload(kernel.py_func, known, types, {})
    if best is None:
        raise TypeError(
            f"No matching definition for the argument types {', '.join(map(str, types))}: "
            f"{kernel.py_func.__name__} was compiled only for {list(kernel.overloads)}."
        )
    return kernel.overloads[best.args], best.args


def _is_ordinary(kernel: Any, forms: Sequence[Form]) -> bool:
    for form in flattened(forms):
        if isinstance(form, OtherForm):
            return False
        if isinstance(form, ArrayForm) and not parameters.is_aligned(form, form.dtype.itemsize):
            return False
    return not (kernel.targetoptions.get("debug") or getattr(kernel, "extensions", None))


def packed_launch(kernel: Any, forms: Sequence[Form]) -> PackedLaunch | None:
    """None for a launch that needs more than parameters, which is left to the compiler.

    That is one that reports exceptions, has extensions, is cooperative or depends on its grid.
    """
    expected = kernel.py_func.__code__.co_argcount
    if len(forms) != expected:
        name = kernel.py_func.__name__
        raise TypeError(f"{name} takes {expected} arguments, and got {len(forms)}.")
    if not _is_ordinary(kernel, forms):
        return None
    mlir = is_mlirs(kernel)
    dialect = dialect_of(f"{_MLIR}.numba_cuda" if mlir else "numba.cuda")
    given = tuple(parameters.type_of(dialect, form) for form in forms)
    compiled, types = _overload(kernel, dialect, given)
    pairs = zip(*(list(dialect.leaf_types(group)) for group in (given, types)))
    complex_type = dialect.types.Complex
    if any(isinstance(b, complex_type) and not isinstance(a, complex_type) for a, b in pairs):
        return None
    if mlir:
        special = "_requires_launch_config", "_literal_arg_positions"
        needs = "required_dynamic_shared_memory", "use_cooperative"
        if any(getattr(kernel, name, None) for name in special) or any(
            map(compiled.metadata.get, needs)
        ):
            return None
        function = Function(cu.CUfunction(int(compiled._codelibrary.get_cufunc().handle)), compiled)
        return PackedLaunch(function, parameters.mlir_parameters(dialect, forms, types))
    if compiled.debug or compiled.cooperative or compiled.launch_config_sensitive:
        return None
    function = Function.of_kernel(numba_cuda.loaded_kernel(compiled), compiled)
    return PackedLaunch(function, parameters.numba_cuda_parameters(dialect, forms, types))
