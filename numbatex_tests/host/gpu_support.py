import pytest
from cuda.bindings import driver as cu
from numba import cuda

from numbatex.runtime.driver import call


def non_blocking_stream():
    cuda.current_context()
    return cuda.external_stream(
        int(call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    )


def without_waiting(torch, call):
    """The result of a call that must return while earlier work on the current stream still runs.

    A busy host can outlast a short delay, but only a call that waits outlasts them all.
    """
    for cycles in (2 * 10**8, 2 * 10**9, 10**10):
        torch.cuda._sleep(cycles)
        delay_ended = torch.cuda.current_stream().record_event()
        result = call()
        if not delay_ended.query():
            return result
    pytest.fail("the call waits for the stream")
