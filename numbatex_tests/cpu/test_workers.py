"""A call on the CPU leaves the process free to start workers, and works in any thread."""

import os

import pytest

from numbatex_tests.support import run_python

pytestmark = pytest.mark.compiler
SETTINGS = {"NUMBATEX_DEVICE": "cpu", "NUMBA_NUM_THREADS": "2"}
CALL = """
    import multiprocessing, threading
    import numba, numpy as np

    def call():
        import numbatex as nt
        return int(nt.shader(lambda at, a: a[at] + 1)(np.ones(10**6, "f4"), shape=10**6).sum())

    def helpers():
        return sum(thread.name == "numbatex" for thread in threading.enumerate())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_workers_can_start_in_any_way_and_use_numbas_threads():
    source = """
    @numba.njit(parallel=True)
    def total(n):
        found = 0
        for i in numba.prange(n):
            found += i
        return found

    print(call(), helpers(), flush=True)
    multiprocessing.set_start_method("spawn")
    work = lambda: print(total(100), call(), helpers(), flush=True)
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
    print(worker.exitcode)
    """
    printed = run_python(CALL + source, **SETTINGS)
    assert printed.splitlines() == ["2000000 1", "4950 2000000 1", "0"]


@pytest.mark.sampled(0)
@pytest.mark.parametrize("before", ["call()", "pass"])
def test_a_thread_may_outlive_the_main_one(before):
    source = f"""
    def late():
        threading.main_thread().join()
        print(call())

    {before}
    threading.Thread(target=late).start()
    """
    assert run_python(CALL + source, **SETTINGS) == "2000000"
