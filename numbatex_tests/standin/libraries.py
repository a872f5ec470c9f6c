"""As much of Numba's allocator, PyTorch and CuPy as numbatex sees, over the stand-in driver."""

import math
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
from numba import cuda
from numba.cuda.cudadrv.devicearray import DeviceNDArray
from numba.cuda.cudadrv.driver import MemoryPointer, _PendingDeallocs

from numbatex_tests.standin.driver import Status


class Block:
    """One allocation, which is given up when it is dropped: at once, or in its stream's order."""

    stream = None

    def __init__(self, driver, nbytes):
        self.driver, self.size, self.ptr = driver, nbytes, driver.allocate(nbytes)
        self.device = driver.device
        if self.ptr == Status.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError("the library is starved")

    def __del__(self):
        free = partial(self.driver.memory.pop, self.ptr, None)
        free() if self.stream is None else self.stream.queue.append(free)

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
    is_cuda, is_meta, requires_grad, version = True, False, False, 0
    itemsize = property(lambda self: self.values.itemsize)
    __torch_dispatch__ = None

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
        return self.block.device

    def detach(self):
        return self

    def to(self, dtype):
        """Between float32 and bfloat16, on PyTorch's current stream."""
        driver = self.block.driver
        result = (Bfloat16 if dtype == Bfloat16.dtype else Tensor)(driver, self.values * np.nan)
        driver.current.torch.add(lambda: np.copyto(result.values, self.values))
        return result


class Bfloat16(Tensor):
    """It holds float32, so it rounds nothing."""

    dtype = "torch.bfloat16"


class CupyArray(Array):
    strides = property(lambda self: self.values.strides)
    nbytes = property(lambda self: self.values.nbytes)

    @property
    def data(self):
        return SimpleNamespace(
            ptr=self.values.ctypes.data, mem=self.block, device_id=self.block.device
        )


class NumbaStream:
    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle

    def __int__(self):
        return self.handle


class Gpus:
    """Numba's ``cuda.gpus``."""

    def __init__(self, driver):
        self._driver = driver

    def __len__(self):
        return len(self._driver.defaults)

    @contextmanager
    def __getitem__(self, device):
        self._driver.push(device)
        try:
            yield
        finally:
            assert self._driver.stack.pop() == device

    @property
    def current(self):
        return SimpleNamespace(id=self._driver.device) if self._driver.stack else None


def install(driver, monkeypatch):
    """Returns Numba's context, and the libraries' current streams for a test to set.

    A library's stream is current only on its own GPU.
    """
    manager = SimpleNamespace(deallocations=_PendingDeallocs())  # It is an external allocator.
    state = SimpleNamespace(torch=driver.default, cupy=driver.default, memory_manager=manager)
    state.cached = 0  # It is what each library says that its allocator holds for later use.

    def current_device():
        return driver.device if driver.stack else 0

    def handle(stream, device):
        return stream.handle if stream.device == device and stream not in driver.defaults else 0

    def pooled(kind, stream, shape, dtype):
        """Only the library's current stream is sure to be done with what is dropped."""
        array = kind(driver, np.full(shape, 0x7F, dtype))
        array.block.stream = driver._stream(handle(stream, driver.device))
        return array

    def increment_versions(tensors):
        for tensor in tensors:
            tensor.version += 1

    class NewCupyArray(type):
        """``cupy.ndarray`` is both the class of the arrays and the way to make one."""

        def __call__(cls, shape, dtype):
            return pooled(CupyArray, state.cupy, shape, dtype)

        def __subclasscheck__(cls, kind):
            return issubclass(kind, CupyArray)

    def guard(example, **symbols):
        def form(x):
            return x.dtype, x.shape, x.stride(), x.get_device(), x.requires_grad

        kind, expected = type(example), form(example)
        return SimpleNamespace(check=lambda x: type(x) is kind and form(x) == expected)

    guards = SimpleNamespace(
        TensorGuards=guard,
        _empty_strided_cuda=lambda shape, strides, dtype: pooled(Tensor, state.torch, shape, dtype),
    )
    torch = SimpleNamespace(
        Tensor=Tensor,
        is_grad_enabled=lambda: True,
        are_deterministic_algorithms_enabled=lambda: False,
        bfloat16=Bfloat16.dtype,
        cuda=SimpleNamespace(
            is_initialized=lambda: True,
            memory_reserved=lambda device: state.cached + 512,
            memory_allocated=lambda device: 512,
        ),
        _C=SimpleNamespace(
            _cuda_getDevice=current_device,
            _cuda_getCurrentRawStream=lambda device: handle(state.torch, device),
            _increment_version=increment_versions,
            _dynamo=SimpleNamespace(guards=guards),
            _are_functorch_transforms_active=lambda: False,
            _len_torch_dispatch_stack=lambda: 0,
            _is_tracing=lambda: False,
            _has_storage=lambda tensor: True,
        ),
        _ops=SimpleNamespace(_len_torch_dispatch_stack_pre_dispatch=lambda: 0),
        autograd=SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1)),
        **{name: np.dtype(name) for name in ("uint8", "int64", "float32", "float64", "complex64")},
    )
    cupy = SimpleNamespace(
        ndarray=NewCupyArray("ndarray", (), {}),
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: state.cached),
        cuda=SimpleNamespace(
            get_current_stream=lambda: SimpleNamespace(ptr=handle(state.cupy, current_device()))
        ),
    )

    def current_context():
        if not driver.stack:
            driver.push(0)
        return state

    def device_array(shape, dtype, stream=0):
        dtype = np.dtype(dtype)
        block = Block(driver, math.prod(shape) * dtype.itemsize)
        pointer = MemoryPointer(state, block.ptr, block.size)
        pointer.block = block
        return DeviceNDArray(shape, np.empty(shape, dtype).strides, dtype, stream, pointer)

    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(cuda, "gpus", Gpus(driver))
    monkeypatch.setattr(cuda, "is_available", lambda: True)
    monkeypatch.setattr(cuda, "current_context", current_context)
    monkeypatch.setattr(cuda, "device_array", device_array)
    monkeypatch.setattr(cuda, "external_stream", NumbaStream)
    return state


def numbas(driver, data):
    array = cuda.device_array(data.shape, data.dtype)
    values_of(driver, array)[...] = data
    return array


def values_of(driver, array):
    """Of an array of any library, as they are now."""
    if not isinstance(array, DeviceNDArray):
        return getattr(array, "values", array)
    memory = driver.bytes_at(array.device_ctypes_pointer.value, array.nbytes)
    return memory.view(array.dtype).reshape(array.shape)


def settled(driver, array):
    """Its values once every stream has run."""
    driver.run_all()
    return values_of(driver, array)


#: Each makes an array on the current GPU, from the driver and a NumPy array.
MAKERS = {"torch": Tensor, "cupy": CupyArray, "numba": numbas, "interface": Exported}
