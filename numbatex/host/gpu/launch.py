"""Compiling and launching the library's own kernels."""

import ctypes
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numba import cuda

from numbatex.compilers import numba_cuda
from numbatex.kernels import Source, copies
from numbatex.kernels.memory import Element
from numbatex.runtime.driver import call
from numbatex.runtime.views import DeviceView
from numbatex.spec.layout import slabs

#: Takes the stream.
Launch = Callable[[int], None]


def block_for(width: int, height: int) -> tuple[int, int, int]:
    """A warp spans two rows, or its surface writes would each fill half a sector of memory."""
    return (256, 1, 1) if height == 1 else (16, 8, 1)


def _element(view: DeviceView) -> Element:
    return Element(view.dtype, math.gcd(view.pointer, *view.strides) % view.dtype.itemsize == 0)


class Kernels:
    """One context's compiled kernels. A launch through Numba would cost five times as much."""

    def __init__(self) -> None:
        self._compiled: dict[tuple[Any, ...], tuple[Any, Any]] = {}
        self._lock = threading.Lock()

    def _function(self, key: tuple[Any, ...]) -> Any:
        with self._lock:
            if key not in self._compiled:
                factory: Callable[..., Source] = key[0]
                function, signature = factory(*key[1:])
                kernel = cuda.jit(function, debug=False).compile(signature)
                self._compiled[key] = kernel, cu.CUfunction(int(numba_cuda.loaded_kernel(kernel)))
            return self._compiled[key][1]

    def prepare(self, key: tuple[Any, ...], size: tuple[int, int, int], *values: int) -> Launch:
        """The kernel that ``key[0](*key[1:])`` makes, with at least ``size`` threads."""
        function, block = self._function(key), block_for(*size[:2])
        grid = [-(-extent // step) for extent, step in zip(size, block)]
        # The arguments, and after them the address of each.
        memory, count = (ctypes.c_int64 * (2 * len(values)))(*values), len(values)
        start = ctypes.addressof(memory)
        memory[count:] = list(range(start, start + 8 * count, 8))

        def launch(stream: int) -> None:
            addresses = ctypes.addressof(memory) + 8 * count
            call(cu.cuLaunchKernel, function, *grid, *block, 0, stream, addresses, 0)

        return launch

    def copy(
        self, source: DeviceView, target: DeviceView, stream: int, holder: np.dtype | None = None
    ) -> None:
        """Copy between views of one shape; see ``copies.strided``."""
        key = copies.strided, _element(source), _element(target), holder
        padding = copies.RANK - source.ndim
        for slab in slabs(source.shape, 1, 2**31):
            a, b = source[slab], target[slab]
            count = math.prod(a.shape)
            shape = (1,) * padding + a.shape
            reads, writes = ((0,) * padding + view.strides for view in (a, b))
            values = a.pointer, b.pointer, count, *shape, *reads, *writes
            self.prepare(key, (count, 1, 1), *values)(stream)
