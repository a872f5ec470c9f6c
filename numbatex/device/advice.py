"""Telling the user, once, how their code could be much faster."""

import warnings

from numbatex.internals import numba, numba_cuda

_given: set[str] = set()


class PerformanceWarning(numba_cuda.NumbaPerformanceWarning, numba.NumbaPerformanceWarning):
    """Numba has two classes of that name, and a filter for either one applies."""


def advise(message: str) -> None:
    if message and message not in _given and not numba_cuda.config.DISABLE_PERFORMANCE_WARNINGS:
        _given.add(message)
        warnings.warn(PerformanceWarning(message), stacklevel=2)
