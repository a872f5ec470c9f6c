"""The choice of a back end. Each is imported when it is first needed."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import cuda

from numbatex.handle import CPU, SIMULATED, Place
from numbatex.host.backend import AnyContext
from numbatex.runtime import driver
from numbatex.spec import checks

VARIABLE, CUDA = "NUMBATEX_DEVICE", "cuda"


@cache
def _gpu_getter() -> Callable[[], AnyContext]:
    if SIMULATED:
        from numbatex.host.cpu.simulated import SimulatedContext

        return cache(SimulatedContext)
    from numbatex.host.gpu.context import current_context

    return current_context


def gpu_context() -> AnyContext:
    """That of the current GPU, or of the simulated one."""
    return _gpu_getter()()


def current_device() -> int:
    """The ordinal of this thread's GPU. Asking makes no context."""
    if SIMULATED:
        return 0
    from numbatex.host.gpu.current import current_ordinal

    return current_ordinal()


@cache
def has_gpu() -> bool:
    """Whether this process can use one, which it cannot if it was forked after CUDA had started."""
    if SIMULATED:
        return False
    from numbatex.host.gpu.current import is_usable

    return is_usable()


@cache
def default_device() -> str:
    """A GPU that is there but does not work must raise, and not leave the CPU to do its work."""
    if SIMULATED:
        return CUDA
    from numbatex.host.gpu.current import is_absent

    return CPU if is_absent() else CUDA


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=has_gpu.cache_clear)


@cache
def cpu_context() -> AnyContext:
    from numbatex.compilers import register_njit
    from numbatex.host.cpu.context import CpuContext

    register_njit()  # Numba has done this too, unless numbatex is run without being installed.
    return CpuContext()


def checked_device(device: object, name: str = "device") -> str | int:
    if isinstance(device, str) and device in (CPU, CUDA):
        return str(device)
    kind = ValueError if isinstance(device, str) else TypeError
    try:
        ordinal = checks.integer(name, device)
    except TypeError:
        raise kind(
            f'{name}={device!r} is not known: use "cuda", "cpu" or a GPU\'s ordinal.'
        ) from None
    return ordinal


def from_environment() -> str | int | None:
    setting = os.environ.get(VARIABLE)
    return (
        checked_device(int(setting) if setting.isdecimal() else setting, VARIABLE)
        if setting
        else None
    )


def chosen(device: object) -> str | int:
    """What ``device=`` means: "cpu", "cuda" for the current GPU, or an ordinal."""
    if device is not None:
        return checked_device(device)
    setting = from_environment()
    return default_device() if setting is None else setting


def require_agreement(device: object, place: Place, what: str) -> None:
    """``place`` is where something else, named by ``what``, has put the call already."""
    if device is not None and checked_device(device) not in (place, CUDA if place != CPU else CPU):
        raise ValueError(
            f"device={device!r} disagrees with {what}, which is on {place!r}: leave it out."
        )


class Switch:
    """A ``with`` block in which ``device=`` is current. Arguments can be checked with no GPU."""

    __slots__ = ("_device", "_pushed")

    def __init__(self, device: object) -> None:
        self._device = chosen(device)
        self._pushed: int | None = None

    def __enter__(self) -> Any:
        if type(self._device) is int and self._device != current_device():
            if self._device not in range(len(cuda.gpus)):
                raise ValueError(
                    f"device={self._device} is no GPU of this machine: pass 0 to "
                    f"{len(cuda.gpus) - 1}."
                )
            driver.push_context(self._device)
            self._pushed = self._device
        return self

    def context(self) -> AnyContext:
        return cpu_context() if self._device == CPU else gpu_context()

    def __exit__(self, *error: object) -> None:
        if self._pushed is not None:
            driver.pop_context(self._pushed)


class OnDevice(Switch):
    """The same block, which gives the device's context."""

    __slots__ = ()

    def __enter__(self) -> AnyContext:
        Switch.__enter__(self)
        try:
            return self.context()
        except BaseException:
            self.__exit__()
            raise
