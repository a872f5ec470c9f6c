"""An argument's form as a compiler's type, and as the parameters of that compiler's kernels."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from numbatex.compilers.dialect import Dialect
from numbatex.launch.arguments import ArrayForm, Form, HandleForm, TupleForm, ValueForm, flattened
from numbatex.runtime.launching import Parameter
from numbatex.spec.formats import part_dtype

_ADDRESS = Parameter("Q")


def _is_contiguous(form: ArrayForm, order: int) -> bool:
    step = form.dtype.itemsize
    for extent, stride in list(zip(form.shape, form.strides))[::order]:
        if extent > 1 and stride != step:
            return 0 in form.shape
        step *= extent
    return True


def is_aligned(form: ArrayForm, unit: int) -> bool:
    return form.misalignment % form.dtype.alignment == 0 and not any(s % unit for s in form.strides)


@lru_cache(1024)
def _tuple_type(dialect: Dialect, items: tuple[Any, ...], kind: type) -> Any:
    """Making these would take a quarter of the time that a call with new shapes does."""
    return dialect.types.BaseTuple.from_types(list(items), kind)


def type_of(dialect: Dialect, form: Form) -> Any:
    if isinstance(form, HandleForm):
        return dialect.handle_type(form.description)
    if isinstance(form, np.dtype):
        return dialect.scalar_type(form)
    if isinstance(form, TupleForm):
        return _tuple_type(dialect, tuple(type_of(dialect, f) for f in form.items), form.kind)
    if isinstance(form, ValueForm):
        return dialect.types.Array(dialect.scalar_type(form.dtype), len(form.shape), "C")
    assert isinstance(form, ArrayForm)
    layout = "C" if _is_contiguous(form, -1) else "F" if _is_contiguous(form, 1) else "A"
    element, rank = dialect.scalar_type(form.dtype), len(form.shape)
    aligned = is_aligned(form, form.dtype.alignment)
    return dialect.types.Array(element, rank, layout, readonly=form.readonly, aligned=aligned)


def _constants(*numbers: int) -> list[Parameter]:
    return [Parameter("q", number) for number in numbers]


def _codes(dtype: np.dtype) -> str:
    """A code of the ``struct`` module for each real part of a number."""
    return 2 * part_dtype(dtype).char if dtype.kind == "c" else dtype.char


def _array_parameters(form: ArrayForm, is_mlir: bool) -> list[Parameter]:
    size = form.dtype.itemsize
    if is_mlir:
        # A memref starts with the address of its allocation, which a kernel never uses.
        strides = (stride // size for stride in form.strides)
        return [*_constants(0), _ADDRESS, *_constants(0, *form.shape, *strides)]
    # Its first two fields refer to objects on the host, and stay empty.
    header = _constants(0, 0, math.prod(form.shape), size)
    return [*header, _ADDRESS, *_constants(*form.shape, *form.strides)]


def of_kernel(
    dialect: Dialect, forms: Sequence[Form], types: Any, is_mlir: bool = False
) -> list[Parameter]:
    """``types`` are those that the kernel was compiled for, to which numbers are converted."""
    parameters: list[Parameter] = []
    for form, kind in zip(flattened(forms), dialect.leaf_types(types), strict=True):
        if isinstance(form, ArrayForm):
            parameters += _array_parameters(form, is_mlir)
        elif isinstance(form, HandleForm):
            parameters.append(_ADDRESS)
        elif isinstance(form, ValueForm):
            parameters += map(Parameter, _codes(form.dtype) * math.prod(form.shape))
        else:
            # A complex number is one parameter under numba-cuda-mlir, and two under numba-cuda.
            codes = _codes(dialect.dtype_of(kind))
            parameters += map(Parameter, [codes] if is_mlir else codes)
    return parameters
