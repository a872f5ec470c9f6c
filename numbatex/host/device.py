"""Host calls that concern the device as a whole."""

from typing import Any

from numbatex.host.contexts import OnDevice, gpu_context
from numbatex.spec import checks
from numbatex.spec.limits import Limits


def limits() -> Limits:
    """The current device's size and alignment limits. The CPU and the simulator have an H100's."""
    with OnDevice(None) as context:
        return context.limits


def free_unused() -> None:
    """Wait for the device, then free the memory of all that has been closed or dropped.

    numbatex holds back at most the two newest objects and an eighth of the free memory, and frees
    those too when it or Numba runs out. Call this if another library needs every byte.
    """
    with OnDevice(None) as context:
        context.free_unused()


def allow_dynamic_shared(kernel: Any, nbytes: int) -> None:
    """Let ``kernel`` launch with ``nbytes`` of dynamic shared memory, which may exceed 48 KiB.

    It holds for every signature of the kernel, those compiled later too.
    """
    if not hasattr(kernel, "py_func") or not hasattr(kernel, "forall"):
        raise TypeError(
            f"kernel is a {type(kernel).__name__}: pass the @cuda.jit function itself, "
            "without [grid, block]."
        )
    nbytes, context = checks.integer("nbytes", nbytes), gpu_context()
    if not 0 <= nbytes <= context.limits.dynamic_shared_bytes:
        raise ValueError(
            f"nbytes={nbytes} is not an amount of shared memory that a block can have on "
            f"{context.limits.name}: pass 0 to {context.limits.dynamic_shared_bytes}."
        )
    context.allow_dynamic_shared(kernel, nbytes)
