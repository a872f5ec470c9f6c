"""As much of Numba's allocator, PyTorch and CuPy as numbatex sees, over the stand-in driver."""

import math
import sys
from types import SimpleNamespace

import numpy as np
from numba import cuda
from numba.cuda.cudadrv.devicearray import DeviceNDArray
from numba.cuda.cudadrv.driver import MemoryPointer, _PendingDeallocs

from numbatex_tests.standin.driver import Status


class Block:
    """One allocation, which is given up at once when it is dropped, as a caching pool does."""

    def __init__(self, driver, nbytes):
        self.driver, self.size, self.ptr = driver, nbytes, driver.allocate(nbytes)
        if self.ptr == Status.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError("the library is starved")

    def __del__(self):
        self.driver.memory.pop(self.ptr, None)

    def data_ptr(self):
        return self.ptr

    def nbytes(self):
        return self.size


class Array:
    """``values`` is the device's memory as it is now, with no wait."""

    def __init__(self, driver, data):
        self.block = Block(driver, data.nbytes)
        self.values = driver.memory[self.block.ptr].view(data.dtype).reshape(data.shape)
        self.values[...] = data

    def __getitem__(self, index):
        view = object.__new__(type(self))
        view.block, view.values = self.block, self.values[index]
        return view

    shape = property(lambda self: self.values.shape)
    dtype = property(lambda self: self.values.dtype)


class Exported(Array):
    stream = None

    @property
    def __cuda_array_interface__(self):
        return self.values.__array_interface__ | {"stream": self.stream}


class Tensor(Array):
    is_cuda, device = True, 0

    def is_neg(self):
        return False

    is_conj = is_neg

    def untyped_storage(self):
        return self.block

    def data_ptr(self):
        return self.values.ctypes.data

    def stride(self):
        return tuple(stride // self.values.itemsize for stride in self.values.strides)

    def get_device(self):
        return self.device


class CupyArray(Array):
    strides = property(lambda self: self.values.strides)
    nbytes = property(lambda self: self.values.nbytes)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.values.ctypes.data, mem=self.block, device_id=0)


def install(driver, monkeypatch):
    """Returns the libraries' current streams, for a test to set, and Numba's context."""
    manager = SimpleNamespace(deallocations=_PendingDeallocs())  # It is an external allocator.
    state = SimpleNamespace(torch=driver.default, cupy=driver.default, memory_manager=manager)
    torch = SimpleNamespace(
        Tensor=Tensor,
        cuda=SimpleNamespace(is_initialized=lambda: True),
        _C=SimpleNamespace(
            _cuda_getDevice=lambda: 0,
            _cuda_getCurrentRawStream=lambda device: handle(state.torch),
        ),
    )
    streams = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=handle(state.cupy)))

    def handle(stream):
        return 0 if stream is driver.default else stream.handle

    def device_array(shape, dtype, stream):
        block = Block(driver, math.prod(shape) * dtype.itemsize)
        pointer = MemoryPointer(state, block.ptr, block.size)
        pointer.block = block
        return DeviceNDArray(shape, np.empty(shape, dtype).strides, dtype, gpu_data=pointer)

    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=CupyArray, cuda=streams))
    monkeypatch.setattr(cuda, "current_context", lambda: state)
    monkeypatch.setattr(cuda, "device_array", device_array)
    monkeypatch.setattr(cuda, "external_stream", lambda address: 0)
    return state
