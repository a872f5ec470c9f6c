"""numba-cuda's settings, types, memory and driver, and the arrays of its simulator."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.core import config
from numba.cuda.core.errors import NumbaError, NumbaPerformanceWarning, TypingError
from numba.cuda.cudadrv import devicearray, driver
from numba.cuda.np import numpy_support
from numba.cuda.typing.typeof import typeof

__all__ = ["NumbaError", "NumbaPerformanceWarning", "TypingError", "config", "typeof"]

CudaAPIError = driver.CudaAPIError
DeviceArray: Any = devicearray.FakeCUDAArray if config.ENABLE_CUDASIM else devicearray.DeviceNDArray


def as_dtype(kind: Any) -> np.dtype:
    return np.dtype("float16") if kind == cuda.types.float16 else numpy_support.as_dtype(kind)


def toolkit_version() -> object:
    return cuda.runtime.get_version()


def has_own_typing(function: object) -> bool:
    """Whether numba-cuda has been told how to compile a function, as by ``@overload``."""
    from numba.cuda.descriptor import cuda_target

    cuda_target.typing_context.refresh()
    try:
        cuda_target.typing_context.resolve_value_type(function)
    except Exception:  # Which class says no depends on the versions of both packages.
        return False
    return True


def needs_linking(compiled: Any) -> bool:
    return bool(compiled.library._linking_files)


def assembled(ptx: str, cc: tuple[int, int]) -> bytes:
    linker = driver._Linker(cc=cc)
    linker.add_ptx(ptx.encode())
    return bytes(linker.complete().code)


def on_use_after_fork(refuse: Callable[[], None]) -> None:
    driver.driver._detect_fork = refuse


def has_external_allocator() -> bool:
    return not isinstance(cuda.current_context().memory_manager, driver.NumbaCUDAMemoryManager)


def _pending_frees(context: Any) -> Any:
    """The queue of memory to free. An external allocator, such as RMM's, may have none."""
    return getattr(context.memory_manager, "deallocations", None)


def flush() -> None:
    if (queue := _pending_frees(cuda.current_context())) is not None:
        queue.clear()


def before_each_flush(context: Any, free: Callable[[], None]) -> None:
    """Numba frees memory in batches, and when it has run out. It waits for the device then."""
    if (queue := _pending_frees(context)) is None:
        return

    def clear() -> None:
        if not queue.is_disabled:
            free()
        type(queue).clear(queue)

    queue.clear = clear


def simulated_memory(array: Any) -> np.ndarray:
    return np.asarray(array._ary)


def simulated_atomic_add(array: Any, index: tuple[int, ...], value: complex) -> None:
    """The simulator's own atomics take its lock, and the sanitizer knows them."""
    from numba.cuda.simulator.kernelapi import FakeCUDAAtomic

    FakeCUDAAtomic().add(array, index, value)
