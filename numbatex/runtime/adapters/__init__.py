"""One adapter for each library of arrays. No library is imported until the user has done so."""

import sys

from numbatex.runtime.adapters.base import OTHER, Adapter
from numbatex.runtime.adapters.cupy import CUPY
from numbatex.runtime.adapters.jax import JAX
from numbatex.runtime.adapters.numba import NUMBA
from numbatex.runtime.adapters.numpy import NUMPY
from numbatex.runtime.adapters.torch import TORCH

__all__ = ["CUPY", "JAX", "NUMBA", "NUMPY", "OTHER", "TORCH", "Adapter"]

BY_NAME: dict[str, Adapter] = {each.name: each for each in (NUMPY, NUMBA, CUPY, TORCH, JAX)}


class _ByType(dict[type, Adapter]):
    def __missing__(self, kind: type) -> Adapter:
        loaded = (adapter for name, adapter in BY_NAME.items() if sys.modules.get(name))
        return self.setdefault(kind, next((each for each in loaded if each.owns(kind)), OTHER))


BY_TYPE = _ByType()


def of(array: object) -> Adapter:
    return BY_TYPE[type(array)]
