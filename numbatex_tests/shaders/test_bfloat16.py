"""Tensors of bfloat16, against PyTorch's own conversions."""

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.shaders.support import function_from
from numbatex_tests.support import MLIR, SIMULATED

pytestmark = pytest.mark.skipif(MLIR, reason="numba-cuda compiles shaders")
copy = nt.shader(lambda at, a: a[at])
BFLOAT16_BODIES = [
    "return nt.interp.cubic(a, 1.3 + at[0], 2.2) + a.T[at[0], ::-1].sum()",
    "b[at[0], 1] += a[2, at[0]]\n b[at[0], 2] = a.shape[1]",
    "b[at[0] % 2, 3] += a[2, at[0]]\n",
    "nt.interp.linear_adjoint(b, 4.0, at[0] + 0.75, 2.0)\n",
    "nt.interp.linear_adjoint(b, 4.0, at[0] + 0.75, 2.0)\n b[0, 0] = 0",
    "cuda.atomic.max(b, (0, 0), a[0, at[0]])\n return cuda.atomic.add(b, (1, at[0]), 2)",
    "b[0, 0] *= 2\n return cuda.atomic.exch(b, (1, at[0]), 2)",
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def torch(request):
    module = pytest.importorskip("torch")
    with module.device(request.param):
        yield module


def test_it_is_read_exactly_and_written_with_rounding(torch):
    bits = torch.arange(-(2**15), 2**15, 257 if SIMULATED else 1).to(torch.int16)
    every = bits.view(torch.bfloat16)
    found = copy(every, shape=len(every))
    assert torch.equal(found.view(torch.int32), bits.to(torch.int32) << 16)
    for low in (0x7FFF, 0x8000, 0x8001):  # The second is a tie.
        wide = (found.view(torch.int32) | low).view(torch.float32)
        out = copy(wide, out=torch.zeros_like(every))
        torch.testing.assert_close(out, wide.to(torch.bfloat16), rtol=0, atol=0, equal_nan=True)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("body", BFLOAT16_BODIES)
def test_it_behaves_as_float32_does(torch, body):
    """Each value that is stored has few enough digits."""
    shader, found = nt.shader(function_from(body, "a, b")), []
    for dtype in (torch.float32, torch.bfloat16):
        a, b = ((torch.arange(80).reshape(5, 16) % 7 + 1).to(dtype)[:, ::2] for _ in "ab")
        found.append([shader(a, b, shape=5), b.float()])
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.sampled(0)
def test_sums_and_reductions_are_rounded_once(torch):
    ones, out = torch.ones(1000, dtype=torch.bfloat16), torch.ones((), dtype=torch.bfloat16)
    assert copy(ones, shape=1000, reduce="sum", out=out) == 1000
    nt.shader(function_from("b[()] += a[at]\n", "a, b"))(ones, out, shape=1000)
    assert out == 2000
    nt.shader(function_from("b[0] += b[1]\n", "b"))(ones, shape=999)
    assert abs(ones[0] - 1000) <= 4  # That is one step.


@pytest.mark.sampled(0)
def test_an_out_that_overlaps_and_what_is_refused(torch):
    a = torch.arange(8).to(torch.bfloat16)
    copy(a[:-1], out=a[1:])
    assert a.tolist() == [0, 0, 1, 2, 3, 4, 5, 6]
    with pytest.raises(TypeError, match="bfloat16 and one of float32 are in one variable"):
        nt.shader(lambda at, a, b: (a if at[0] else b)[at])(a, a.float(), shape=8)


@pytest.mark.sampled(0)
def test_jaxs_arrays():
    jax = pytest.importorskip("jax")
    array = jax.numpy.arange(5, dtype="bfloat16") / 2
    assert copy(array, shape=5).tolist() == [0, 0.5, 1, 1.5, 2]
    assert copy(np.asarray(array), shape=5).tolist() == [0, 0.5, 1, 1.5, 2]


@pytest.mark.sampled(0)
def test_its_gradient_is_float32(torch):
    shader = nt.shader(lambda at, a: a[at] ** 2 + nt.interp.linear(a, at[0] + 0.5))
    a = torch.arange(5).to(torch.bfloat16)
    found = nt.vjp(shader, wrt="a")(a, cotangent=torch.ones(5, dtype=torch.bfloat16))
    torch.testing.assert_close(found, 2 * a.float() + 1)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("count", [4, 8])
def test_channels_that_float32_would_move_in_fours(count, torch):
    @nt.shader
    def blend(at, a, b):
        nt.interp.linear_adjoint(b, a[0] * 4, 2 * at[0] + 0.75, channel_axis=-1)
        return nt.interp.linear(a, at[0] + 1.0, channel_axis=-1)

    a = torch.arange(4 * count).reshape(4, count).bfloat16()
    b = torch.zeros_like(a)
    assert blend(a, b, shape=2).tolist() == ((a[:2] + a[1:3]) / 2).tolist()
    assert b.tolist() == [(a[0] * weight).tolist() for weight in (3, 1, 3, 1)]


@pytest.mark.sampled(0)
def test_an_item_has_two_bytes(torch):
    shader = nt.shader(lambda at, a, b: (a[1:].itemsize, b.itemsize))
    assert shader(torch.ones(2).bfloat16(), torch.ones(2), shape=1).tolist() == [[2, 4]]


def test_a_new_array_cannot_hold_it(torch):
    with pytest.raises(TypeError, match="bfloat16 array of your own"):
        nt.Output(1, torch.bfloat16)
    with pytest.raises(TypeError, match="bfloat16 array of your own"):
        nt.shader(lambda at: 1.0)(shape=1, dtype=torch.bfloat16)
