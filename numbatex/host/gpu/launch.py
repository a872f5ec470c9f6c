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
from numbatex.runtime.plans import Launch
from numbatex.runtime.views import DeviceView
from numbatex.spec.layout import slabs

#: A function that makes a kernel's source, and then its arguments.
Key = tuple[Any, ...]


def block_for(width: int, height: int) -> tuple[int, int, int]:
    """A warp spans two rows, or its surface writes would each fill half a sector of memory."""
    return (256, 1, 1) if height == 1 else (16, 8, 1)


def element_of(view: DeviceView) -> Element:
    return Element(view.dtype, math.gcd(view.pointer, *view.strides) % view.dtype.itemsize == 0)


class Kernels:
    """One context's compiled kernels. A launch through Numba would cost five times as much."""

    def __init__(self) -> None:
        self._compiled: dict[Key, PackedLaunch] = {}
        self._lock = threading.Lock()

    def _function(self, key: Key) -> Function:
        factory: Callable[..., Source] = key[0]
        function, signature = factory(*key[1:])
        kernel = cuda.jit(function, debug=False).compile(signature)
        return Function.of_kernel(numba_cuda.loaded_kernel(kernel), kernel)

    def prepared(
        self, key: Key, size: Dimensions, count: int, block: Dimensions | None = None
    ) -> Launch:
        """A launch of at least ``size`` threads, of a kernel that takes ``count`` integers."""
        if key not in self._compiled:
            with self._lock:
                if key not in self._compiled:
                    parameters = [Parameter("q")] * count
                    self._compiled[key] = PackedLaunch(self._function(key), parameters)
        x, y, z = block = block or block_for(size[0], size[1])
        grid = -(-size[0] // x), -(-size[1] // y), -(-size[2] // z)
        return Launch(self._compiled[key], (*grid, *block))

    def launch(
        self, key: Key, size: Dimensions, stream: int, *values: int, block: Dimensions | None = None
    ) -> None:
        packed, grid_and_block, _ = self.prepared(key, size, len(values), block)
        packed.run(grid_and_block, 0, stream, values)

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
