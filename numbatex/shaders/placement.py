"""Where a shader runs: where its arguments are, or else where ``device=`` says."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbatex.handle import CPU, Closable
from numbatex.host.contexts import CUDA
from numbatex.launch.arguments import is_passed_by_value
from numbatex.runtime import adapters
from numbatex.runtime.adapters import OTHER
from numbatex.shaders.new_arrays import Output

#: A small NumPy array goes where the other arguments are, and with none it stays on the CPU.
_EITHER = "either"


def _of_other(given: Any) -> str | None:
    if hasattr(given, "__cuda_ndarray__") or OTHER.is_on_gpu(given):
        return CUDA
    return CPU if hasattr(given, "__array__") or hasattr(given, "__dlpack__") else None


def _finder_for(kind: Any) -> Callable[[Any], str | None]:
    if issubclass(kind, Closable):
        return lambda thing: CPU if thing._device == CPU else CUDA
    if issubclass(kind, tuple):
        return _of_all
    if issubclass(kind, int | float | complex | np.generic | Output | type(None)):
        return lambda number: None
    if kind is np.ndarray:
        return lambda array: _EITHER if is_passed_by_value(array) else CPU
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
    place = _finders[type(given)](given)
    return CPU if place is _EITHER else place


def _of_all(given: Sequence[object]) -> str | None:
    found = None
    for item in given:
        if place := _finders[type(item)](item):
            if place is not _EITHER:
                return place
            found = place
    return found


def of_arguments(given: Sequence[object]) -> str | None:
    """The first decides. Each back end then refuses any that is not its own."""
    place = _of_all(given)
    return CPU if place is _EITHER else place


def is_host_array(thing: object) -> bool:
    return not isinstance(thing, Closable) and of_argument(thing) == CPU
