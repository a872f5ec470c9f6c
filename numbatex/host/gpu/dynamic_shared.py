"""Opting a kernel in to more than 48 KiB of dynamic shared memory."""

from functools import partial
from typing import Any

from cuda.bindings import driver as cu
from numba import cuda

from numbatex.compilers.numba_cuda import on_each_load
from numbatex.runtime.driver import call


def allow(kernel: Any, nbytes: int, most: int) -> None:
    if isinstance(kernel, cuda.dispatcher.CUDADispatcher):  # numba-cuda-mlir opts in by itself.
        on_each_load(kernel, partial(_opt_in, nbytes, most))


def _opt_in(nbytes: int, most: int, kernel: Any) -> None:
    device, attributes = call(cu.cuCtxGetDevice), cu.CUfunction_attribute
    limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    static, allowed = (
        call(cu.cuKernelGetAttribute, attribute, kernel, device)
        for attribute in (attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, limit)
    )
    if static + nbytes > most:
        raise ValueError(
            f"nbytes={nbytes} and the kernel's {static} static bytes exceed a block's {most} bytes "
            f"of shared memory: pass allow_dynamic_shared at most {most - static}."
        )
    call(cu.cuKernelSetAttribute, limit, max(nbytes, allowed), kernel, device)
