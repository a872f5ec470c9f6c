"""A launch that takes less time than Numba's own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbatex.handle import SIMULATED, Handle
from numbatex.host.device import allow_dynamic_shared
from numbatex.runtime import adapters, streams
from numbatex.runtime.adapters.base import host_array_error
from numbatex.spec import checks

#: The stream and the bytes of shared memory, where a configuration leaves them out.
_DEFAULTS: tuple[Any, ...] = None, 0
_MOST_CONFIGURATIONS = 1024


def _dimensions(name: str, given: object) -> tuple[int, ...]:
    extents = checks.integers(name, given)
    if not 1 <= len(extents) <= 3 or not all(0 < extent < 2**31 for extent in extents):
        raise ValueError(f"{name}={given!r} is no size: pass one to three positive integers.")
    return (*extents, 1, 1)[:3]


@functools.lru_cache(_MOST_CONFIGURATIONS, typed=True)
def _sizes(grid: object, block: object) -> tuple[int, ...]:
    return _dimensions("grid", grid) + _dimensions("block", block)


def refuse_host_arrays(arguments: Sequence[object]) -> None:
    for argument in arguments:
        if isinstance(argument, tuple):
            refuse_host_arrays(argument)
        elif isinstance(argument, Handle):
            _ = argument.value  # This refuses one that is on the CPU.
        elif isinstance(argument, np.ndarray | list) or adapters.of(argument).has_streams:
            raise host_array_error(type(argument).__name__)


def _simulate(
    kernel: Any, sizes: Sequence[int], stream: object, shared: int, *given: object
) -> None:
    streams.resolve(stream)
    refuse_host_arrays(given)
    allow_dynamic_shared(kernel, shared)
    kernel[tuple(sizes[:3]), tuple(sizes[3:]), 0, shared](*given)


class Launcher:
    """What :func:`launcher` returns."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._on_current_stream: dict[object, Callable[..., None]] = {}
        functools.update_wrapper(self, kernel.py_func, updated=())

    @functools.cached_property
    def _launch(self) -> Callable[..., None]:
        if SIMULATED:
            return functools.partial(_simulate, self._kernel)
        from numbatex.launch.gpu import GpuLauncher

        return GpuLauncher(self._kernel).launch

    def __getitem__(self, configuration: tuple[Any, ...]) -> Callable[..., None]:
        try:
            return self._on_current_stream[configuration]
        except TypeError:  # A list cannot be a key.
            return self._configured(configuration)
        except KeyError:
            launch = self._configured(configuration)
        # A key with a stream in it would keep that stream alive.
        if len(configuration) == 2 and len(self._on_current_stream) < _MOST_CONFIGURATIONS:
            self._on_current_stream[configuration] = launch
        return launch

    def _configured(self, configuration: tuple[Any, ...]) -> Callable[..., None]:
        if type(configuration) is not tuple or not 2 <= len(configuration) <= 4:
            raise ValueError(
                f"[{configuration!r}] is no launch configuration: write [grid, block], "
                "[grid, block, stream] or [grid, block, stream, shared_bytes]."
            )
        grid, block, stream, shared = configuration + _DEFAULTS[len(configuration) - 2 :]
        try:
            sizes = _sizes(grid, block)
        except TypeError:  # A list cannot be a cache's key. Any other error is raised again.
            sizes = _sizes.__wrapped__(grid, block)
        if shared and checks.integer("shared_bytes", shared) < 0:
            raise ValueError(f"shared_bytes={shared} is negative: pass 0 or more.")
        return functools.partial(self._launch, sizes, stream, shared)

    def __call__(self, *arguments: object) -> None:
        raise TypeError("a launch needs its sizes first: write launch[grid, block](...).")

    def __reduce__(self) -> tuple[Any, ...]:
        return launcher, (self._kernel,)


def launcher(kernel: Any) -> Launcher:
    """A cheap way to launch a ``@cuda.jit`` kernel of either compiler. It is a decorator too.

    Write ``launch[grid, block](...)`` or ``launch[grid, block, stream, shared_bytes](...)``. The
    arguments may be handles, numbers, tuples, and device arrays of Numba, CuPy, PyTorch or JAX. A
    host array is refused. With no stream, the kernel runs on the current one, and the call never
    waits for it unless the kernel was compiled with ``debug=True``. More than 48 KiB of dynamic
    shared memory needs no other call.
    """
    if isinstance(kernel, Launcher):
        return kernel
    if not hasattr(kernel, "py_func") or not hasattr(kernel, "forall"):
        raise TypeError(
            f"kernel is a {type(kernel).__name__}: pass the @cuda.jit function itself, without "
            "[grid, block]. As a decorator, @nt.launcher goes above @cuda.jit."
        )
    return Launcher(kernel)
