"""Kernels on the stand-in. Shaders run as the CPU compiles them, and the strided copy in NumPy.

A sweep's own GPU program runs as Python, thread by thread. The library's other kernels are only
noted. Each reads its parameters as the driver would.
"""

import ctypes
import itertools
import struct
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import as_strided

import numbatex as nt
from numbatex.compilers.numba_types import DIALECT
from numbatex.host.gpu.launch import Kernels
from numbatex.kernels import copies, gathers
from numbatex.launch import kernels as users_kernels
from numbatex.launch.arguments import (
    ArrayForm,
    HandleForm,
    TupleForm,
    ValueForm,
    flattened,
    value_count,
)
from numbatex.runtime.launching import Function, PackedLaunch, Parameter
from numbatex.runtime.plans import Launch
from numbatex.runtime.views import DeviceView, byte_bounds
from numbatex.shaders.cpu import CpuShader
from numbatex.shaders.gpu import GpuShader
from numbatex.shaders.outputs import Options
from numbatex_tests.shaders.threads import run_grid

#: Compiling takes far longer than any of these tests does.
_on_cpu = {}


def _codes(form):
    if isinstance(form, ValueForm):
        return [np.empty(0, form.dtype).real.dtype.char] * value_count(form)
    if isinstance(form, np.dtype) and form.kind == "c":
        return [form.char.lower()] * 2
    return [form.char if isinstance(form, np.dtype) else "Q"]


def _function(driver, codes, run):
    """``run`` is given the parameters' values when the stream gets there."""

    def launched(table):
        addresses = itertools.takewhile(bool, ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p)))
        values = [
            struct.unpack_from(c, ctypes.string_at(a, 8))[0] for c, a in zip(codes, addresses)
        ]
        return lambda: run(values)

    return Function(SimpleNamespace(device=driver.device, launched=launched), None)


def _strided(driver, device, address, dtype, shape, strides):
    low, high = byte_bounds(DeviceView(address, tuple(shape), tuple(strides), dtype))
    assert driver.device_of(low) == device, "a kernel reached another GPU's memory"
    memory = driver.bytes_at(low, high - low)[address - low :]
    return as_strided(memory[: dtype.itemsize].view(dtype), shape, strides)


def _argument(driver, device, form, values):
    if isinstance(form, TupleForm):
        return tuple(_argument(driver, device, item, values) for item in form.items)
    if isinstance(form, ValueForm):
        parts = [next(values) for _ in _codes(form)]
        return (
            np.array(parts, np.empty(0, form.dtype).real.dtype).view(form.dtype).reshape(form.shape)
        )
    value = next(values)
    if isinstance(form, ArrayForm):
        return _strided(driver, device, value, form.dtype, form.shape, form.strides)
    if not isinstance(form, HandleForm):
        return form.type(complex(value, next(values)) if form.kind == "c" else value)
    assert value in driver.objects, "a kernel used a texture that had been destroyed"
    texture, dtype = driver.objects[value], form.description.dtype
    if texture.kind == "PITCH2D":
        strides = texture.pitch, dtype.itemsize
        texels = _strided(driver, device, texture.source, dtype, form.shape, strides)
    else:
        texels = driver.arrays[texture.source].view(dtype).reshape(form.shape)
    return nt.Texture(texels, device="cpu")


def _surface(driver, number, description):
    """One of two axes and one channel. The driver's array becomes the memory of the CPU's."""
    old = driver.arrays[array := driver.objects[number]]
    surface = nt.Surface(old[0].view(description.dtype), device="cpu")
    driver.arrays[array] = surface._resource.source.storage.bytes.reshape(old.shape)
    return surface


def _parameter(driver, device, kind, addresses):
    """An argument of numba-cuda's kernels, from its parameters. It is made when the kernel runs."""

    def take(code, count=1):
        places = itertools.islice(addresses, count)
        return [struct.unpack_from(code, ctypes.string_at(place, 8))[0] for place in places]

    if isinstance(kind, DIALECT.types.BaseTuple):
        items = [_parameter(driver, device, item, addresses) for item in kind]
        return lambda: tuple(item() for item in items)
    if isinstance(kind, DIALECT.types.Array):
        address, shape, strides = take("q", 5)[-1], take("q", kind.ndim), take("q", kind.ndim)
        dtype = DIALECT.dtype_of(kind.dtype)
        if 0 in shape:
            return lambda: np.empty(shape, dtype)
        return lambda: _strided(driver, device, address, dtype, shape, strides)
    if isinstance(kind, DIALECT.HandleType):
        (number,), description = take("Q"), kind.description
        if description.role == "surface":
            return lambda: _surface(driver, number, description)
        texels = driver.arrays[driver.objects[number].source].view(description.dtype)
        form = HandleForm(description, texels.shape[-description.geometry.rank :], None, False)
        return lambda: _argument(driver, device, form, iter([number]))
    dtype = DIALECT.dtype_of(kind)
    value = complex(*take(dtype.char.lower(), 2)) if dtype.kind == "c" else take(dtype.char)[0]
    return lambda: value


def _gather(driver, address, x, *handles):
    """A kind of memory in ``driver.bad_gathers`` gives zeros."""
    found = driver.bytes_at(address, 48).view("f4").reshape(3, 4)
    for row, kind, handle in zip(found, ("unflagged", "pitched", "layered"), handles):
        texture = driver.objects[handle]
        if kind == "pitched":
            texels = driver.bytes_at(texture.source, 2 * texture.pitch).reshape(2, -1)
        else:
            texels = driver.arrays[texture.source][-1]
        (a, b), (c, d) = texels.view("f4")[:, [0, 1] if kind == "layered" else [x - 1, x]]
        row[:] = 0 if kind in driver.bad_gathers else (c, d, b, a)


def install(driver, monkeypatch):
    def packed(forms, run):
        device, codes = driver.device, [code for form in flattened(forms) for code in _codes(form)]

        def with_arguments(values):
            run(*_argument(driver, device, TupleForm(tuple, tuple(forms)), iter(values)))

        return PackedLaunch(_function(driver, codes, with_arguments), list(map(Parameter, codes)))

    def shader_launches(self, call, target, forms):
        shape = call.shape
        source = self._kernels.source, self._settings

        def run(*arguments):
            driver.launches.append((self._kernels.function.__name__,))
            shader = _on_cpu.get(source) or _on_cpu.setdefault(source, CpuShader(*source))
            out, given = (arguments[0], arguments[1:]) if target else (None, arguments)
            channel_axis = -1 if target and out.ndim > len(shape) else None
            if driver.runs_shaders:
                shader.call(given, out, Options(shape, None, channel_axis, adds_at_once=True), None)

        return [Launch(packed(target + forms, run), (1,) * 6)]

    def sweep_function(self, element, verdicts, sweep, outs, values):
        program, types = self._kernels.framed(element, verdicts, sweep, outs, values)
        device = driver.device

        def launched(table):
            addresses = iter(ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p)))
            later = _parameter(driver, device, DIALECT.types.Tuple(types), addresses)
            assert not next(addresses), "the kernel was given too many parameters"
            grid = driver.grid

            def run():
                driver.launches.append((self._kernels.function.__name__,))
                if driver.runs_shaders:
                    run_grid(program, grid, later())

            return run

        return Function(SimpleNamespace(device=device, launched=launched), None)

    def own_function(self, key):
        device = driver.device

        def run(values):
            driver.launches.append((key[0].__name__, *key[1:]))
            if key[0] is copies.strided:
                shape, reads, writes = np.reshape(values[3:], (3, -1)).tolist()
                source = _strided(driver, device, values[0], key[1].dtype, shape, reads)
                target = _strided(driver, device, values[1], key[2].dtype, shape, writes)
                info = key[3] and np.iinfo(key[3])
                wanted = (source < info.min) | (source > info.max) if info else True
                np.copyto(target, source, "unsafe", wanted)
            elif key[0] is gathers.trial:
                _gather(driver, *values)

        return _function(driver, itertools.repeat("q"), run)

    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: hopper)
    monkeypatch.setattr(Kernels, "_function", own_function)
    monkeypatch.setattr(GpuShader, "_launches", shader_launches)
    monkeypatch.setattr(GpuShader, "_sweep_function", sweep_function)
    # A user's kernel runs as plain Python, on one thread.
    monkeypatch.setattr(users_kernels, "counted_writes", lambda kernel, forms: [])
    monkeypatch.setattr(
        users_kernels, "packed_launch", lambda kernel, forms: packed(forms, kernel.py_func)
    )
