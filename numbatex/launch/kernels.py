"""From a kernel and the forms of its arguments to a loaded function, under each compiler."""

import importlib
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from numbatex.launch import parameters
from numbatex.launch.arguments import ArrayForm, Form, OtherForm, flattened
from numbatex.runtime.launching import Function, PackedLaunch


def is_mlirs(kernel: object) -> bool:
    return type(kernel).__module__.startswith("numba_cuda_mlir")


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
    compiler = importlib.import_module(f"numbatex.compilers.{'mlir' if mlir else 'numba_cuda'}")
    dialect = compiler.DIALECT
    given = tuple(parameters.type_of(dialect, form) for form in forms)
    fixed = dialect.fixed_overload(kernel, given)
    types = given if fixed is None else fixed
    compiled = compiler.compiled_for(kernel, given) if fixed is None else kernel.overloads[fixed]
    pairs = zip(*(list(dialect.leaf_types(group)) for group in (given, types)))
    complex_type = dialect.types.Complex
    if any(isinstance(b, complex_type) and not isinstance(a, complex_type) for a, b in pairs):
        return None
    if compiler.needs_own_launcher(kernel, compiled):
        return None
    if mlir:
        function = Function(cu.CUfunction(compiler.loaded_function(compiled)), compiled)
    else:
        function = Function.of_kernel(compiler.loaded_kernel(compiled), compiled)
    return PackedLaunch(function, parameters.of_kernel(dialect, forms, types, mlir))
