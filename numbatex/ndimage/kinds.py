"""The kinds of array that a call takes, and gives back."""

import sys
from typing import Any, NamedTuple

import numpy as np

from numbatex.runtime import interop, streams
from numbatex.spec import formats


class Kind(NamedTuple):
    #: "numpy", "cupy", "torch", "jax" or "numba". Any other device array gives one of Numba's.
    library: str
    on_gpu: bool
    is_bfloat16: bool = False


_NUMPY, _CUPY = Kind("numpy", False), Kind("cupy", True)
_ON_HOST = (float, int, np.ndarray)


def refuse_gradient(array: Any) -> None:
    if getattr(array, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise TypeError(
            "a tensor requires grad, and nt.ndimage has no gradient. Use numbatex.torch."
            "grid_sample, or pass tensor.detach() if none is needed."
        )


def kind_of(array: Any) -> Kind:
    if type(array) is np.ndarray:
        return _NUMPY
    library = streams.library_of(array)
    if library == "cupy":
        return _CUPY
    refuse_gradient(array)
    on_gpu = hasattr(array, "__cuda_ndarray__") or interop.is_on_gpu(array)
    if type(array).__module__.startswith(("jax.", "jaxlib.")):
        library = "jax"
    return Kind(
        library or ("numba" if on_gpu else "numpy"),
        on_gpu,
        bool(library) and interop.holds_bfloat16(array),
    )


def from_host(kind: Kind, array: np.ndarray) -> Any:
    """A result in host memory, as that kind of array. Only the simulator's is "on a GPU"."""
    if kind.library == "torch":
        return sys.modules["torch"].from_numpy(array)
    if kind.library == "jax":
        jax = sys.modules["jax"]
        return jax.device_put(array, jax.devices("cpu")[0])
    return sys.modules["numba"].cuda.to_device(array) if kind.on_gpu else array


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
