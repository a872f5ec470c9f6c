"""Compiling and launching the library's own kernels."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from numbatex.compilers import numba_cuda
from numbatex.kernels import Source, copies
from numbatex.kernels.memory import Element
from numbatex.runtime.launching import Dimensions, Function, PackedLaunch, Parameter
from numbatex.runtime.views import DeviceView
from numbatex.spec.layout import slabs

#: A kernel's key, the least count of threads along each axis, and its arguments.
PreparedLaunch = tuple[tuple[Any, ...], Dimensions, tuple[int, ...]]


def block_for(width: int, height: int) -> tuple[int, int, int]:
    """A warp spans two rows, or its surface writes would each fill half a sector of memory."""
    return (256, 1, 1) if height == 1 else (16, 8, 1)


def element_of(view: DeviceView) -> Element:
    return Element(view.dtype, math.gcd(view.pointer, *view.strides) % view.dtype.itemsize == 0)


class Kernels:
    """One context's compiled kernels. A launch through Numba would cost five times as much."""

    def __init__(self) -> None:
        self._compiled: dict[tuple[Any, ...], Function] = {}
        self._launches: dict[tuple[Any, ...], PackedLaunch] = {}
        self._lock = threading.Lock()

    def _function(self, key: tuple[Any, ...]) -> Function:
        with self._lock:
            if key not in self._compiled:
                factory: Callable[..., Source] = key[0]
                function, signature = factory(*key[1:])
                kernel = cuda.jit(function, debug=False).compile(signature)
                self._compiled[key] = Function.of_kernel(numba_cuda.loaded_kernel(kernel), kernel)
            return self._compiled[key]

    def launch(
        self,
        key: tuple[Any, ...],
        size: Dimensions,
        stream: int,
        *values: int,
        block: Dimensions | None = None,
    ) -> None:
        """Launch the kernel that ``key[0](*key[1:])`` makes, with at least ``size`` threads."""
        packed = self._launches.get(key)
        if packed is None:
            parameters = [Parameter("q")] * len(values)
            packed = self._launches[key] = PackedLaunch(self._function(key), parameters)
        x, y, z = block = block or block_for(size[0], size[1])
        packed.run(
            (-(-size[0] // x), -(-size[1] // y), -(-size[2] // z), *block), 0, stream, values
        )

    def copy(
        self, source: DeviceView, target: DeviceView, stream: int, holder: np.dtype | None = None
    ) -> None:
        """Copy between views of one shape; see ``copies.strided``."""
        key = copies.strided, element_of(source), element_of(target), holder
        padding = copies.RANK - source.ndim
        for slab in slabs(source.shape, 1, 2**31):
            a, b = source[slab], target[slab]
            count = math.prod(a.shape)
            shape = (1,) * padding + a.shape
            reads, writes = ((0,) * padding + view.strides for view in (a, b))
            values = a.pointer, b.pointer, count, *shape, *reads, *writes
            self.launch(key, (count, 1, 1), stream, *values)
