"""``nt.uniform``, against the known answers that Philox's authors publish with Random123."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import numbatex as nt
from numbatex.device.evaluate import as_function
from numbatex.ir.kinds import Group
from numbatex.ir.program import U32, trace
from numbatex.rules.uniform import philox
from numbatex_tests.compile.support import assemble, compile_ptx
from numbatex_tests.shaders.support import evaluated
from numbatex_tests.support import each, types

#: A counter of four words, a key of two, and the four words of the result.
KNOWN_ANSWERS = [
    [int(word, 16) for word in line.split()]
    for line in (
        "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
        "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
        "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
    )
]
#: Two counters and a seed in each row, and the float that the manual derives from the answer.
ARGUMENTS = np.uint32(KNOWN_ANSWERS)[:, :6].copy().view("u8")
EXPECTED = (np.uint32(KNOWN_ANSWERS)[:, 8] >> 8) / 2**24


@pytest.mark.parametrize("words", KNOWN_ANSWERS)
def test_the_generator(words):
    kinds = Group((U32,) * 4), Group((U32,) * 2)
    program = trace("philox", lambda p, a, b: tuple(philox(p, a, b)), ("a", "b"), kinds)
    assert list(as_function(program)(tuple(words[:4]), tuple(words[4:6]))) == words[6:]


def test_in_plain_python():
    assert [nt.uniform(seed, a, b) for a, b, seed in ARGUMENTS.tolist()] == list(EXPECTED)
    assert [nt.uniform(0, *[0] * n) * 2**24 for n in range(3)] == [0x6627E8, 0xE169C5, 0xBC57AC]
    assert nt.uniform(np.int8(-1), (np.int32(-1), (2**64 - 1,))) == EXPECTED[1]
    assert type(nt.uniform(1, np.array([2, 3]))) is np.float32


def test_further_counters_are_chained_to_the_block_before():
    # These cancel the first block's output, so the second block's counter is zero again.
    cancelling = np.uint32(KNOWN_ANSWERS[0][6:]).view("u8")
    assert nt.uniform(0, 0, 0, *cancelling) * 2**24 == 0x6627E8


def test_in_a_shader(device):
    body = """a, b, seed = given[at]
 pair = nt.uniform(seed, a, b), nt.uniform(seed, given[at][:2]), nt.uniform(np.int64(seed), (a, b))
 return (*pair, nt.uniform(0, at, 0), nt.uniform(7, at, -3, np.array([2**40, at[0]]), 1))"""
    result = evaluated(body, 3, given=ARGUMENTS)
    assert result.dtype == np.float32 and result[0, 3] == EXPECTED[0]
    assert_array_equal(result[:, :3].T, [EXPECTED] * 3)
    assert result[:, 4].tolist() == [nt.uniform(7, i, -3, 2**40, i, 1) for i in range(3)]


@pytest.mark.backend
@pytest.mark.parametrize("call", ["nt.uniform(seed, a, b)", "nt.uniform(seed, (a, b))"])
def test_in_a_kernel(call):
    a, b, seed = ARGUMENTS.T.copy()
    assert_array_equal(each(call, a=a, b=b, seed=seed), EXPECTED)


@pytest.mark.compiler
def test_under_njit():
    draw = numba.njit(lambda s, a, b: (nt.uniform(s, a, b), nt.uniform(s, *(a, b)), nt.uniform(0)))
    for (a, b, seed), expected in zip(ARGUMENTS, EXPECTED):
        assert draw(seed, a, b) == (expected, expected, 0x6627E8 / 2**24)


@pytest.mark.compiler
def test_a_kernel_compiles_for_a_gpu():
    def kernel(out, seed, i):
        out[i] = nt.uniform(seed, (i, 2), i, 5) + nt.uniform(3)

    ptx = compile_ptx(kernel, (types.float32[::1], types.int64, types.int32))
    assert ".f64" not in ptx and "0 bytes spill stores" in assemble(ptx)


@pytest.mark.compiler
def test_neighbours_are_uniform_and_uncorrelated():
    @nt.shader
    def draw(at, a):
        seed, x, y, z = a[at]
        return nt.uniform(seed, x, y, z), nt.uniform(seed, x, y)

    i, far = np.arange(7, 100_008), 2**32
    streams = [(5, i, 0, 0), (6, i, 0, 0), (5 + far, i, 0, 0), (5, i + far, 0, 0), (5, i, 1, 0)]
    streams += [(5, 0, i, 0), (i, 0, 0, 0), (5, i, 0, 1), (5, 0, 0, i)]
    given = np.array([np.column_stack(np.broadcast_arrays(*stream)) for stream in streams])
    of_three, of_two = np.moveaxis(draw(given, shape=given.shape[:2]), -1, 0)
    draws = np.vstack([of_three, of_two[:-2]]).astype("f8")
    assert draws.min() >= 0 and draws.max() < 1
    assert min(stats.kstest(row, "uniform").pvalue for row in draws) > 1e-4
    # Each is beside its own next value too. This bound is 4.7 standard deviations.
    correlations = np.corrcoef([*draws[:, 1:], *draws[:, :-1]])
    assert abs(correlations - np.eye(len(correlations))).max() < 0.015


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("nt.uniform(0.5, 1)", "seed must be an integer, got a float"),
        ("nt.uniform(1, (2, 0.5))", "each counter must be an integer, got a float"),
        ("nt.uniform(1, 2**64)", "does not fit in 64 bits"),
    ],
)
def test_bad_arguments(call, message, device):
    with pytest.raises(TypeError, match=message):
        evaluated(call)
    with pytest.raises(TypeError, match=message):
        eval(call)
