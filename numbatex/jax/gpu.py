"""A launch's plan as a table of the driver's calls, which the handler makes with no Python."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from cuda.bindings import driver as cu

from numbatex.host.contexts import OnDevice
from numbatex.jax import handler
from numbatex.jax.arguments import Constant
from numbatex.jax.handler import ARGUMENTS, FIRST_BUFFER, STREAM, WORDS, ZERO, Header
from numbatex.jax.launches import Launch
from numbatex.runtime import driver, plans
from numbatex.runtime.adapters.base import ALIGNMENT
from numbatex.runtime.plans import Address, Offset, Slot
from numbatex.shaders.gpu_memory import Temporary

#: A base and an offset.
_Word = tuple[int, int]


@cache
def _function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.CDLL("libcuda.so.1"), name), ctypes.c_void_p).value or 0


def _word(value: int) -> _Word:
    if isinstance(value, Address):
        return FIRST_BUFFER + value.slot.place, value.offset
    return ZERO, value


class _Calls:
    """Those of the current GPU. Every temporary is a part of one more buffer, after the others."""

    def __init__(self, launch: Launch) -> None:
        blanks, self._words, self.scratch_bytes = launch.blanks(), list[int](), 0
        scratch = Address.of(Slot(len(blanks)))
        #: The table points into these.
        self._kernels: list[object] = []
        plan, values = launch.runner.planned(*launch.filled(blanks), launch.options)
        for i in launch.zeroed:
            self._clear(blanks[i].pointer, blanks[i].nbytes)
        for step in plan.steps:
            if isinstance(step, Temporary):
                values.append(scratch + self.scratch_bytes)
                self.scratch_bytes += ALIGNMENT * math.ceil(step.nbytes / ALIGNMENT)
                self._clear(values[-1], step.zeroed)
            else:
                assert isinstance(step, Offset)
                values.append(step(values, 0)[1])
        for kernel in plan.launches:
            self._launch(kernel, kernel.pick(values) if kernel.pick else values)
        self.table = np.array([*self._words, 0], np.uint64)

    def _add(self, name: str, words: list[_Word]) -> None:
        words = words + [_word(0)] * (ARGUMENTS - len(words))
        self._words += [_function(name), len(words), *(part for word in words for part in word)]

    def _clear(self, address: int, nbytes: int) -> None:
        if nbytes:
            self._add("cuMemsetD8Async", [_word(address), _word(0), _word(nbytes), (STREAM, 0)])

    def _launch(self, kernel: plans.Launch, values: Sequence[Any]) -> None:
        """After its arguments come the addresses of the parameters, and then those that vary."""
        packed = kernel.packed.fixing([None if isinstance(x, Address) else x for x in values])
        self._kernels.append(packed)
        constants = packed.constant_addresses()
        places = iter(range(ARGUMENTS + len(constants) + 1, 2 * len(constants) + ARGUMENTS + 1))
        parameters = [(WORDS, 8 * next(places)) if at is None else _word(at) for at in constants]
        varying = [_word(value) for value in values if isinstance(value, Address)]
        sizes = map(_word, (int(packed.function.handle), *kernel.grid_and_block, 0))
        arguments = [*sizes, (STREAM, 0), (WORDS, 8 * ARGUMENTS), _word(0)]
        self._add("cuLaunchKernel", [*arguments, *parameters, _word(0), *varying])


class _Tables:
    """All that the handler reads for one launch, on any of the GPUs."""

    def __init__(self, launch: Launch, gpus: Sequence[int], constants: Sequence[Constant]) -> None:
        self._launch, self._constants, self._calls = launch, constants, dict[int, _Calls]()
        for gpu in gpus:
            with OnDevice(gpu):
                self._calls[gpu] = _Calls(launch)
                if constants:  # Another stream may still be filling a texture.
                    driver.call(cu.cuCtxSynchronize)
        self.scratch_bytes = max(calls.scratch_bytes for calls in self._calls.values())
        self._flags = np.array([one.is_written.ctypes.data for one in constants], np.uint64)
        self._by_gpu = np.zeros(max(gpus) + 1, np.uint64)
        self._by_gpu[list(gpus)] = [self._calls[gpu].table.ctypes.data for gpu in gpus]
        header = Header(
            get_device=_function("cuCtxGetDevice"),
            get_error_string=_function("cuGetErrorString"),
            flags=self._flags.ctypes.data,
            flag_count=len(self._flags),
            calls=self._by_gpu.ctypes.data,
            gpu_count=len(self._by_gpu),
        )
        self.header = np.array(header, np.uint64)

    def __call__(self) -> None:
        """Only a callable can be registered as a callback, and nothing calls this one."""

    def __reduce__(self) -> Any:
        raise TypeError(
            "a function that calls a shader cannot be saved: trace it again to load it."
        )


def on_gpu(
    module: Any,
    gpus: Sequence[int],
    constants: Sequence[Constant],
    launch: Launch,
    operands: list[Any],
) -> Sequence[Any]:
    """``module`` is JAX's context for the module that is being lowered."""
    handler.register("CUDA")
    tables = _Tables(launch, gpus, constants)
    # XLA keeps a callback until the executable has gone and its last run has ended. JAX also keeps
    # such an executable out of its cache on disk, where these addresses would mean nothing.
    module.add_host_callback(tables)
    scratch = jax.ShapeDtypeStruct((tables.scratch_bytes,), np.uint8)
    made = [*launch.made, scratch] if tables.scratch_bytes else launch.made
    call = jax.ffi.ffi_call(handler.TARGET, made, input_output_aliases=launch.aliases)
    results: Sequence[Any] = call(*operands, header=np.int64(tables.header.ctypes.data))
    return results
