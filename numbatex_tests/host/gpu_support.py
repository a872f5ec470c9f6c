from cuda.bindings import driver as cu
from numba import cuda

from numbatex.runtime.driver import call


def non_blocking_stream():
    cuda.current_context()
    return cuda.external_stream(
        int(call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    )
