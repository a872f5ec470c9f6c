"""From a kernel and the forms of its arguments to a loaded function, under each compiler."""

import importlib
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from numbatex.launch import parameters
from numbatex.launch.arguments import ArrayForm, Form, OtherForm, flattened
from numbatex.launch.writes import written_parameters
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


def _compiled(kernel: Any, forms: Sequence[Form]) -> tuple[Any, Any, Any, Any]:
    """The compiler's module, the arguments' types, those that the code takes, and the code."""
    name = "mlir" if is_mlirs(kernel) else "numba_cuda"
    compiler = importlib.import_module(f"numbatex.compilers.{name}")
    given = tuple(parameters.type_of(compiler.DIALECT, form) for form in forms)
    if (fixed := compiler.DIALECT.fixed_overload(kernel, given)) is not None:
        return compiler, given, fixed, kernel.overloads[fixed]
    return compiler, given, given, compiler.compiled_for(kernel, given)


def counted_writes(kernel: Any, forms: Sequence[Form]) -> list[int]:
    """The flattened places of the arrays that it may write, if their library counts writes."""
    leaves = list(flattened(forms))
    counted = [
        i for i, x in enumerate(leaves) if isinstance(x, ArrayForm) and x.library.counts_writes
    ]
    if not counted or not _is_ordinary(kernel, forms):
        return []
    compiler, _, types, compiled = _compiled(kernel, forms)
    kinds, mlir = list(compiler.DIALECT.leaf_types(types)), is_mlirs(kernel)
    places = {}
    for i in counted:
        before = parameters.of_kernel(compiler.DIALECT, leaves[: i + 1], kinds[: i + 1], mlir)
        places[max(k for k, one in enumerate(before) if one.constant is None)] = i
    return [places[k] for k in written_parameters(compiler.ptx_of(compiled), places)]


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
    compiler, given, types, compiled = _compiled(kernel, forms)
    mlir, dialect = is_mlirs(kernel), compiler.DIALECT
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
