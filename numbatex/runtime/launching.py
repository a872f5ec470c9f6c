"""Launching a loaded kernel with as little work per call as Python allows."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from numbatex.runtime import driver
from numbatex.runtime.driver import call
from numbatex.runtime.repeat_code import Code

Dimensions = tuple[int, int, int]
#: Room for the widest parameter, which is a complex128.
_SLOT_BYTES = 16
#: Given a number, the bindings would make one of these at each launch.
_DEFAULT_STREAM = cu.CUstream(0)


class Parameter(NamedTuple):
    #: In the terms of the ``struct`` module.
    code: str
    #: None for a parameter whose value is given at each launch.
    constant: float | None = None


class Function:
    """A kernel that is loaded in the current context."""

    def __init__(self, handle: Any, owner: object) -> None:
        self.handle, self._owner, self._allowed_bytes = handle, owner, 0

    @classmethod
    def of_kernel(cls, kernel: Any, owner: object) -> "Function":
        """From a ``CUkernel``, which stands for the function in every context."""
        return cls(call(cu.cuKernelGetFunction, cu.CUkernel(int(kernel))), owner)

    def allow_dynamic_shared(self, nbytes: int, most: int) -> None:
        """Nothing may set this on the ``CUkernel``, whose setting the function's overrides."""
        if nbytes <= self._allowed_bytes:
            return
        attributes = cu.CUfunction_attribute
        limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        static, allowed = (
            call(cu.cuFuncGetAttribute, attribute, self.handle)
            for attribute in (attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, limit)
        )
        if static + nbytes > most:
            raise ValueError(
                f"{nbytes} bytes of dynamic shared memory and the kernel's {static} static bytes "
                f"exceed a block's {most}: ask for at most {most - static}."
            )
        if nbytes > allowed:
            call(cu.cuFuncSetAttribute, self.handle, limit, nbytes)
        self._allowed_bytes = max(nbytes, allowed)


class PackedLaunch:
    """A kernel's parameters in one buffer, where a launch rewrites only those that can change."""

    __slots__ = (
        "_addresses",
        "_buffer",
        "_lock",
        "_pack_into",
        "_parameters",
        "_table",
        "function",
    )

    def __init__(self, function: Function, parameters: Sequence[Parameter]) -> None:
        self.function, self._parameters, self._lock = function, parameters, threading.Lock()
        self._buffer = ctypes.create_string_buffer(_SLOT_BYTES * len(parameters) + 1)
        varying = [i for i, parameter in enumerate(parameters) if parameter.constant is None]
        order = varying + [i for i, p in enumerate(parameters) if p.constant is not None]
        self._table = (ctypes.c_void_p * (len(parameters) + 1))()
        for slot, i in enumerate(order):
            self._table[i] = ctypes.addressof(self._buffer) + _SLOT_BYTES * slot
            if parameters[i].constant is not None:
                code, constant = parameters[i]
                struct.pack_into(code, self._buffer, _SLOT_BYTES * slot, constant)
        codes = (parameters[i].code for i in varying)
        layout = "".join(f"{code}{_SLOT_BYTES - struct.calcsize(code)}x" for code in codes)
        self._pack_into = struct.Struct(layout).pack_into
        self._addresses = ctypes.addressof(self._table)

    def fixing(self, values: Sequence[float | None]) -> "PackedLaunch":
        """The same kernel, where each of a launch's values that is not None stays as it is here."""
        rest = iter(values)
        fixed = [
            Parameter(code, next(rest) if constant is None else constant)
            for code, constant in self._parameters
        ]
        return PackedLaunch(self.function, fixed)

    def constant_addresses(self) -> list[int | None]:
        """Where each parameter's value lies, or None for one that is given at each launch."""
        pairs = zip(self._table, self._parameters)
        return [None if parameter.constant is None else at for at, parameter in pairs]

    def run(
        self, grid_and_block: Sequence[int], shared: int, stream: int, values: Sequence[object]
    ) -> None:
        with self._lock:  # The driver reads the buffer while other threads can run.
            try:
                self._pack_into(self._buffer, 0, *values)
            except struct.error as error:
                raise _overflow(error) from None
            x, y, z, width, height, depth = grid_and_block
            (status,) = cu.cuLaunchKernel(
                self.function.handle,
                x,
                y,
                z,
                width,
                height,
                depth,
                shared,
                stream or _DEFAULT_STREAM,
                self._addresses,
                0,
            )
        if status:
            raise _failure(status, grid_and_block)

    def write_run(
        self, code: Code, grid_and_block: Sequence[int], stream: str, values: Sequence[str]
    ) -> None:
        """:meth:`run` as lines of a repeat, for the variables with those names."""
        name = code.constant
        fixed = ", ".join(map(name, (self.function.handle, *grid_and_block, 0)))
        # The repeat may outlive the plan, so it refers to the owner of the table and the kernel.
        rest = f"{stream} or {name(_DEFAULT_STREAM)}, {name(self)}._addresses, 0"
        code.add(f"with {name(self._lock)}:")
        code.add(f" try: {name(self._pack_into)}({name(self._buffer)}, 0, {', '.join(values)})")
        code.add(f" except {name(struct.error)} as e: raise {name(_overflow)}(e) from None")
        code.add(f" [status] = {name(cu)}.cuLaunchKernel({fixed}, {rest})")
        code.add(f"if status: raise {name(_failure)}(status, {name(grid_and_block)})")


def _overflow(error: struct.error) -> OverflowError:
    return OverflowError(
        f"an argument does not fit the kernel's parameter ({error}). Pass a number within the "
        "range of the parameter's type."
    )


def _failure(status: Any, grid_and_block: Sequence[int]) -> Exception:
    grid, block = tuple(grid_and_block[:3]), tuple(grid_and_block[3:])
    error = driver.failure(cu.cuLaunchKernel, status)
    error.add_note(f"The grid was {grid}, and each block {block} threads.")
    return error
