"""The kinds of array that a call takes, and gives back."""

import sys
from typing import Any

import numpy as np

from numbatex.runtime import interop
from numbatex.runtime.interop import Kind
from numbatex.spec import formats

_ON_HOST = (float, int, np.ndarray)


def refuse_gradient(array: Any) -> None:
    if getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise TypeError(
            "a tensor requires grad, and nt.ndimage has no gradient. Use numbatex.torch."
            "grid_sample, or pass tensor.detach() if none is needed."
        )


def kind_of(array: Any) -> Kind:
    refuse_gradient(array)
    return interop.kind_of(array)


def as_bfloat16(kind: Kind, array: Any) -> Any:
    return array.bfloat16() if kind.library == "torch" else array.astype("bfloat16")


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
    library = kind_of(given).library
    if library == "torch":
        return given.detach().cpu().double().numpy()
    return (
        given.get() if library == "cupy" else given.copy_to_host() if library == "numba" else given
    )
