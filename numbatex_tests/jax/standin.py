"""XLA's CPU runtime calls the GPU's handler, whose driver is the stand-in.

The handler gets XLA's real frame, with a stream in place of the one that a CPU lacks. The kernels
are the GPU's own programs, run thread by thread.
"""

import ctypes
import math
from ctypes import CFUNCTYPE, c_int32, c_int64
from functools import cache, partial
from types import SimpleNamespace

import jax
from jax.interpreters import mlir

from numbatex.jax import gpu, handler, primitive
from numbatex.runtime.views import host_bytes
from numbatex.shaders.gpu import GpuShader
from numbatex.shaders.kernels import ShaderKernels

_LAUNCHES = GpuShader._launches
#: By XLA's codes for the dtypes that these tests use.
_BYTES = {1: 1, 4: 4, 6: 1, 11: 4, 15: 8, 16: 2}
_current = []


def words(address, count):
    return (c_int64 * count).from_address(address)


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


@CFUNCTYPE(c_int64, c_int64)
def _entry(frame):
    return handler.compiled().ctypes(frame) if words(frame, 2)[1] else _current[-1].call(frame)


@cache
def _register():
    jax.ffi.register_ffi_target(handler.TARGET, jax.ffi.pycapsule(_entry), "cpu")


class Xla:
    """Tests may set ``ordinal``, ``status`` and ``version``."""

    def __init__(self, driver, monkeypatch):
        self.driver, self.stream, self.functions = driver, driver.stream(), {}
        self.ordinal, self.status, self.version = 0, 0, None
        self._message = ctypes.create_string_buffer(b"too many resources requested")
        counts = {"cuLaunchKernel": 11, "cuMemsetD8Async": 4, "cuGetErrorString": 2}
        self._pointers = {
            name: CFUNCTYPE(c_int64, *[c_int64] * counts.get(name, 1))(getattr(self, name))
            for name in (*counts, "cuCtxGetDevice", "get_stream")
        }
        monkeypatch.setattr(gpu, "_function", lambda name: _address(self._pointers[name]))
        monkeypatch.setattr(handler, "register", lambda platform: _register())
        monkeypatch.setattr(primitive, "local_gpus", lambda: [0])
        self._sweep_function = GpuShader._sweep_function
        monkeypatch.setattr(GpuShader, "_launches", _LAUNCHES)
        monkeypatch.setattr(ShaderKernels, "machine_code", lambda _, *code: (*code[:4], code[5]))
        monkeypatch.setattr(GpuShader, "_loaded", lambda *given: self._loaded(*given))
        monkeypatch.setattr(GpuShader, "_sweep_function", lambda s, *code: self._loaded(s, code))
        hopper = SimpleNamespace(compute_capability=(9, 0), MULTIPROCESSOR_COUNT=1)
        monkeypatch.setattr("numba.cuda.get_current_device", lambda: hopper)

    def __enter__(self):
        _current.append(self)
        mlir.register_lowering(primitive.shader_p, partial(primitive._lowered, True), "cpu")
        return self

    def __exit__(self, *error):
        mlir.register_lowering(primitive.shader_p, partial(primitive._lowered, False), "cpu")
        _current.pop()

    def _loaded(self, shader, code):
        function = self._sweep_function(shader, *code)
        self.functions[len(self.functions) + 1] = function.handle
        function.handle = len(self.functions)
        return function

    def get_stream(self, request):
        words(request, 4)[3] = self.stream.handle
        return 0

    def cuCtxGetDevice(self, answer):
        c_int32.from_address(answer).value = self.ordinal
        return 0

    def cuGetErrorString(self, status, answer):
        words(answer, 1)[0] = ctypes.addressof(self._message)
        return 0

    def cuMemsetD8Async(self, *arguments):
        self.driver.cuMemsetD8Async(*arguments)
        return 0

    def cuLaunchKernel(self, function, *arguments):
        if not self.status:
            self.driver.cuLaunchKernel(self.functions[function], *arguments)
        return self.status

    def _buffers(self, frame):
        for count, items in ((frame[7], frame[9]), (frame[12], frame[14])):
            for buffer in words(items, count):
                _, _, dtype, data, rank, extents = words(buffer, 6)
                nbytes = math.prod(words(extents, rank)) * _BYTES[dtype & 0xFF]
                yield data, host_bytes(data, nbytes)

    def call(self, address):
        frame = (c_int64 * 22)(*words(address, 22))
        api = (c_int64 * 11)(*words(frame[2], 11))
        frame[2], api[10] = ctypes.addressof(api), _address(self._pointers["get_stream"])
        api[4] = api[4] if self.version is None else self.version
        buffers = dict(self._buffers(frame))
        for data in set(buffers) - {words(b, 4)[3] for b in words(frame[9], frame[7])}:
            buffers[data].fill(0xFF)
        self.driver.memory.update(buffers)
        self.driver._homes.update(dict.fromkeys(buffers, 0))
        error = handler.compiled().ctypes(ctypes.addressof(frame))
        self.stream.run()
        for data in buffers:
            del self.driver.memory[data]
        return error
