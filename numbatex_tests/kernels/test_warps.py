"""A warp's shuffles and votes mean the same in the simulator as on a GPU."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.support import cuda, define

pytestmark = pytest.mark.backend
THREAD, LANE = np.arange(40), np.arange(40) % 32
#: The second warp has eight threads.
FULL = THREAD < 32


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.simulator)])
def checks(request):
    with nt.sanitize() if request.param else contextlib.nullcontext():
        yield


def launch(lines, threads=40):
    head = "def kernel(out):", "t, ALL = cuda.threadIdx.x, 0xFFFFFFFF"
    out = cuda.to_device(np.zeros(threads, np.int64))
    cuda.jit(define("\n ".join([*head, *lines])))[1, threads](out)
    return out.copy_to_host()


@pytest.mark.usefixtures("checks")
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("cuda.shfl_sync(ALL, t, 35)", THREAD - LANE + 3),
        ("cuda.shfl_up_sync(ALL, t, 2)", THREAD - 2 * (LANE >= 2)),
        ("cuda.shfl_xor_sync(ALL, t, 5)", THREAD ^ 5),
        ("cuda.ballot_sync(ALL, t % 3 == 1) & 0xFFFF", np.where(FULL, 0x2492, 0x24)),
        ("cuda.ballot_sync(ALL, t >= 0) & ALL", np.where(FULL, 2**32 - 1, 255)),
        ("cuda.popc(cuda.ballot_sync(ALL, t >= 0))", np.where(FULL, 32, 8)),
        ("cuda.popc(cuda.ballot_sync(ALL, t >= 0) & ((1 << t % 32) - 1))", LANE),
        ("cuda.all_sync(ALL, t < 39) + 2 * cuda.any_sync(ALL, t == 39)", np.where(FULL, 1, 2)),
        ("cuda.shfl_sync(0xF0, t, 4) if 4 <= t < 8 else 0", 4 * (THREAD // 4 == 1)),
    ],
)
def test_by_hand(expression, expected):
    assert_array_equal(launch([f"out[t] = {expression}"]), expected)


@pytest.mark.usefixtures("checks")
def test_a_sum_by_shuffles():
    lines = [
        "v = t",
        "for k in (16, 8, 4, 2, 1): v += cuda.shfl_down_sync(ALL, v, k)",
        "out[t] = v",
    ]
    assert launch(lines, 32)[0] == 496


@pytest.mark.usefixtures("checks")
def test_a_reduction_that_ends_within_one_warp():
    lines = [
        "s = nt.shared_array(np.int32, 64)",
        "s[t] = t",
        "cuda.syncthreads()",
        "if t < 32:",
        " for k in (32, 16, 8, 4, 2, 1):",
        "  if t < k: s[t] += s[t + k]",
        "  cuda.syncwarp(ALL)",
        " out[t] = s[0]",
    ]
    assert launch(lines, 64)[31] == 2016


@pytest.mark.simulator
@pytest.mark.usefixtures("checks")
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("cuda.syncwarp(1)", "without its own lane"),
        ("cuda.syncwarp() if t else cuda.syncthreads()", r"waits for ever for lanes \[0\]"),
        ("cuda.syncwarp() if t else cuda.any_sync(ALL, 1)", "waits for ever"),
    ],
)
def test_a_meeting_that_cannot_happen_raises(line, words):
    with pytest.raises(nt.SanitizerError, match=words):
        launch([line], 4)


@pytest.mark.simulator
@pytest.mark.parametrize("meeting", ["cuda.syncwarp()", "cuda.shfl_sync(ALL, t, 0)"])
def test_only_syncwarp_orders_memory_and_only_within_its_warp(meeting):
    other = 32 if "warp" in meeting else 1
    lines = ["s = nt.shared_array(np.int32, 64)", "s[t] = t", meeting, f"out[t] = s[t ^ {other}]"]
    with nt.sanitize(), pytest.raises(nt.SanitizerError, match="data race"):
        launch(lines, 64)
