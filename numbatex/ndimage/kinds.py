"""The kinds of array that a call takes, and gives back."""

from typing import Any

import numpy as np

from numbatex.interp.frameworks import hides_its_value
from numbatex.ndimage.tiling.storage import refuse_sparse
from numbatex.runtime import adapters, interop
from numbatex.runtime.interop import Kind
from numbatex.spec import formats

_ON_HOST = (float, int, np.ndarray)


def refuse_gradient(array: Any) -> None:
    if hides_its_value(array):
        raise TypeError(
            "an argument requires grad or is traced, and nt.ndimage allows that only of an input, "
            "coordinates, a matrix, an offset or a shift. prepare allows it of nothing. Pass "
            "tensor.detach() or a plain number, or put an angle or a zoom into the matrix of "
            "affine_transform."
        )


def kind_of(array: Any) -> Kind:
    refuse_gradient(array)
    refuse_sparse(array)
    return interop.kind_of(array)


def as_dtype(dtype: object) -> np.dtype:
    found = formats.as_dtype(dtype)
    formats.require_numbers(found)
    return found


def small_on_host(given: Any) -> Any:
    """A matrix or another parameter. If it is on a GPU, this waits for it."""
    if isinstance(given, _ON_HOST):
        return given
    if isinstance(given, list | tuple):
        return [small_on_host(item) for item in given]
    refuse_gradient(given)
    return adapters.of(given).to_host(given)
