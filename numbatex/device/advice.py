"""Telling the user, once, how their code could be much faster."""

import warnings

from numba.core import errors
from numba.cuda.core import config
from numba.cuda.core import errors as cuda_errors

_given: set[str] = set()


class PerformanceWarning(cuda_errors.NumbaPerformanceWarning, errors.NumbaPerformanceWarning):
    """Numba has two classes of that name, and a filter for either one applies."""


def advise(message: str) -> None:
    if message and message not in _given and not config.DISABLE_PERFORMANCE_WARNINGS:
        _given.add(message)
        warnings.warn(PerformanceWarning(message), stacklevel=2)
