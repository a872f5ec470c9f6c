"""Where a shader runs: where its arguments are, or else where ``device=`` says."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbatex.handle import CPU, Closable
from numbatex.host.contexts import CUDA
from numbatex.runtime import adapters
from numbatex.runtime.adapters import OTHER
from numbatex.shaders.new_arrays import Output


def _of_other(given: Any) -> str | None:
    if hasattr(given, "__cuda_ndarray__") or OTHER.is_on_gpu(given):
        return CUDA
    return CPU if hasattr(given, "__array__") or hasattr(given, "__dlpack__") else None


def _finder_for(kind: Any) -> Callable[[Any], str | None]:
    if issubclass(kind, Closable):
        return lambda thing: CPU if thing._device == CPU else CUDA
    if issubclass(kind, tuple):
        return of_arguments
    if issubclass(kind, int | float | complex | np.generic | Output | type(None)):
        return lambda number: None
    adapter = adapters.BY_TYPE[kind]
    if adapter is OTHER:
        return _of_other
    is_on_gpu = adapter.is_on_gpu
    return lambda array: CUDA if is_on_gpu(array) else CPU


class _Finders(dict[type, Callable[[Any], str | None]]):
    def __missing__(self, kind: type) -> Callable[[Any], str | None]:
        return self.setdefault(kind, _finder_for(kind))


_finders = _Finders()


def of_argument(given: object) -> str | None:
    """Either kind of device, or None for an argument that is in no memory."""
    return _finders[type(given)](given)


def of_arguments(given: Sequence[object]) -> str | None:
    """The first decides. Each back end then refuses any that is not its own."""
    for item in given:
        if place := _finders[type(item)](item):
            return place
    return None
