"""Barriers, locks and flags: what is wrong is named, and what is right passes and ends."""

import pytest

import numbatex as nt
from numbatex_tests.sanitizer.test_shared_memory import SYNC, launch

pytestmark = pytest.mark.simulator
ZEROS = ["s[t] = 0", SYNC]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (
            [f"if t < 2: {SYNC}", f"else: {SYNC}"],
            r"divergent barrier.*:3, and thread \(2, 0, 0\).*:4",
        ),
        ([f"if t < 2: {SYNC}", "out[t] = 1"], "divergent barrier.*went past it to line 4"),
        ([f"for _ in range(t): {SYNC}", "out[t] = 1"], "divergent barrier"),
        (["s.view(np.uint8)[1:5].view(np.int32)"], "misaligned view.*int32"),
        (["nt.shared_array(np.uint8, 5)[:4].view(np.int32)"], "misaligned view.*alignment="),
        (["while out[0] == 0: pass"], "endless wait"),
        ([*ZEROS, "while t == 0 and s[0] == 0: pass", "if t == 3: s[0] = 1"], "data race"),
        ([*ZEROS, "cuda.atomic.add(out, 0, 1)", "s[1] += 1", "cuda.atomic.add(out, 0, 1)"], "race"),
        ([*ZEROS, "while cuda.atomic.cas(out, t, 0, 1): pass", "s[1] += 1"], "data race"),
    ],
)
def test_faults(lines, words):
    with nt.sanitize(), pytest.raises(nt.SanitizerError, match=words):
        launch(*lines)


@pytest.mark.parametrize("lock", ["s", "out"])
@pytest.mark.parametrize("take", ["cas({}, 0, 0, 1)", "compare_and_swap({}, 0, 1)"])
def test_a_lock_orders_what_it_guards(lock, take):
    held = [
        f"while cuda.atomic.{take.format(lock)} != 0: pass",
        "cuda.threadfence()",
        "for _ in range(300): s[1] += t",  # It is long enough for the others to try the lock.
        "cuda.threadfence()",
        f"cuda.atomic.exch({lock}, 0, 0)",
    ]
    with nt.sanitize():
        assert launch(*ZEROS, *held, SYNC, "out[t] = s[1]") == [1800] * 4


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["if t > 1: return", SYNC, "out[t] = 1"], [1, 1, 0, 0]),
        (["if t < 2:", f" {SYNC}", " out[t] = 1", "else:", " return"], [1, 1, 0, 0]),
        (
            ["for i in range(4):", f" {SYNC}", " if i == t:", "  out[t] = i", "  return"],
            [0, 1, 2, 3],
        ),
        (["if t: return", "out[0] = sum(out[1] + 1 for _ in range(270_000))"], [270_000, 0, 0, 0]),
        (["while t < 3 and out[t + 1] == 0: pass", "out[t] = 4 - t"], [4, 3, 2, 1]),
        (["v = nt.shared_array(np.uint8, 5, 4)[:4].view(np.int32)", "out[t] = v.size"], [1] * 4),
        (
            [
                "if t == 3: s[1] = 7; cuda.threadfence(); cuda.atomic.add(out, 3, 1); return",
                "while cuda.atomic.add(out, 3, 0) == 0: pass",
                "out[t] = s[1]",
            ],
            [7, 7, 7, 1],
        ),
    ],
)
def test_correct_kernels(lines, expected):
    with nt.sanitize():
        assert launch(*lines) == expected
