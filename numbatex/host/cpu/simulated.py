"""The back end for ``NUMBA_ENABLE_CUDASIM=1``: the CPU's, with the simulator's device arrays."""

from typing import Any

import numpy as np

from numbatex.host.backend import require_same_format
from numbatex.host.cpu.context import CpuContext
from numbatex.internals.numba_cuda import DeviceArray, simulated_memory
from numbatex.runtime import interop, streams
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.simulator import patches
from numbatex.spec.geometry import Shape


class PitchedArray(DeviceArray):
    def copy_to_device(self, ary: Any, stream: object = None) -> None:
        source = interop.as_view(ary, streams.resolve(stream))
        require_same_format(simulated_memory(self), source)
        simulated_memory(self)[...] = source


class SimulatedContext(CpuContext):
    device = 0

    def linear_view(self, array: Any) -> tuple[DeviceView, int] | None:
        if isinstance(array, DeviceArray):
            return super().linear_view(simulated_memory(array))
        interop.device_view(array, streams.DEFAULT)  # This refuses a real GPU's memory.
        return None

    def padded_array(self, shape: Shape, dtype: np.dtype, width: int) -> PitchedArray:
        return PitchedArray(super().padded_array(shape, dtype, width))

    def upload(self, data: np.ndarray) -> DeviceArray:
        return DeviceArray(super().upload(data))

    def empty(self, shape: Shape, dtype: np.dtype, stream: Stream) -> tuple[Any, View]:
        memory = np.empty(shape, dtype)
        return DeviceArray(memory), memory

    def allow_dynamic_shared(self, kernel: Any, nbytes: int) -> None:
        patches.allow_dynamic_shared(kernel, nbytes)
