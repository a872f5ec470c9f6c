"""What a derivative takes and gives: arguments of each kind, outputs, reductions and keywords."""

import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numba import cuda

import numbatex as nt
from numbatex_tests.derivatives.support import check, fetched, gradient, moved
from numbatex_tests.support import on_host, placed

A = np.array([[1, 5, 5], [2, 2, 7]], np.float32)


@nt.shader
def scaled(at, a, gain=2.0):
    return a[at] * gain


class Line(NamedTuple):
    slope: float
    offset: float


def test_floats_and_tuples_give_gradients_of_their_own_form(device):
    @nt.shader
    def function(at, line, z, arrays):
        return line.slope * at[0] + line.offset + (z * z).imag + arrays[0][at] * arrays[1][()]

    arrays = A[0], np.array(3, np.float32)
    loss, (by_arrays, by_line, by_z) = nt.value_and_grad(function, ("arrays", "line", "z"))(
        Line(2.0, 0.5), 1 + 2j, moved(arrays), shape=3
    )
    assert on_host(loss) == 6 + 1.5 + 12 + 33
    assert (type(by_line), by_line.slope.shape, by_line.slope.dtype) == (Line, (), np.float32)
    assert [x.tolist() for x in fetched((by_line, by_z, by_arrays))] == [3, 3, 12 + 6j, [3] * 3, 11]


def test_a_floats_gradient_is_double_beside_double_data(device):
    t = np.array([1.7e9 + 1, 1.7e9 + 30.5])
    found = gradient(lambda at, t, t0: (t[at] - t0) ** 2, "t0", t, t[0], cotangent=np.ones(2))
    assert (found.dtype, found) == (np.float64, -59)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("reduce", "axis"), [("sum", None), ("sum", 0), ("mean", (-1,)), ("min", None), ("max", 0)]
)
def test_reductions_with_channels(reduce, axis, device):
    a = np.random.default_rng(0).normal(size=(2, 3))
    keywords = {"reduce": reduce, "axis": axis}
    check(lambda at, a, b: (a[at] * b, a[at] ** 2), "a b", a.shape, keywords=keywords, a=a, b=0.5)


def test_a_tie_shares_the_gradient(device):
    a = moved(A)
    value, by_a = nt.value_and_grad(scaled, "a")(a, shape=A.shape, reduce="max", axis=1)
    assert [x.tolist() for x in fetched((value, by_a))] == [[10, 14], [[0, 1, 1], [0, 0, 2]]]
    tangent = moved(np.float32([[1, 0, 0], [1, 3, 0]]))
    changes = nt.jvp(scaled, "a")(a, tangent=tangent, shape=A.shape, reduce="min", axis=1)
    assert [x.tolist() for x in fetched(changes)] == [[2, 4], [2, 4]]


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("reduce", "count"), [("sum", 1), ("mean", 12)])
def test_value_and_grad_totals_the_channels_too(reduce, count, device):
    function = nt.value_and_grad(nt.shader(lambda at, a: (a[at], a[at] ** 2)), "a")
    value, by_a = fetched(function(moved(A), shape=A.shape, reduce=reduce))
    np.testing.assert_allclose(value, (A + A**2).sum() / count, 1e-6)
    np.testing.assert_allclose(by_a, (1 + 2 * A) / count, 1e-6)


def test_a_cotangent_with_its_channels_first(device):
    found = gradient(lambda at, a: (a[at], -2 * a[at]), "a", A[0], cotangent=A, channel_axis=0)
    assert found.tolist() == [-3, 1, -9]


def with_outputs(at, a, pair, counts):
    first, second = pair
    first[at] = a[at] ** 2
    second[at][0], second[at][1] = math.sin(a[at]), 1.0
    counts[at[0] % 2] += a[at] * a[0]
    cuda.atomic.sub(counts, 0, a[at])
    return a[at] * 3


def overwriting(at, a, pair, counts):
    first, second = pair
    first[at] = a[at]
    if at[0] % 2:
        first[at] = 2.0
    first[at] += a[at] ** 3
    for i in range(3):
        second[at[0], i % 2] = complex(a[i], a[at] * i) * a[at]


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("function", "dtype"), [(with_outputs, "f8"), (overwriting, "c16")])
def test_outputs(function, dtype, device):
    pair, counts = (nt.Output(3, "f8"), nt.Output((3, 2), dtype)), nt.Output(2, "f8")
    check(function, "a", 3, a=np.array([0.3, 1.2, -0.7]), pair=pair, counts=counts)


def test_a_cotangent_is_left_as_it_was_and_may_be_none(device):
    cotangent, outputs = moved(A[0]), ((nt.Output(3), nt.Output((3, 2), "c8")), nt.Output(2, "i4"))
    back = nt.vjp(nt.shader(overwriting), "a")
    found = back(moved(A[1]), *outputs, cotangent=(cotangent, None, None), shape=3)
    assert [x.tolist() for x in fetched((found, cotangent))] == [[13, 60, 740], [1, 5, 5]]


def test_a_derivative_repeats_no_effect(device, capfd):
    @nt.shader
    def function(at, a, log, count):
        print("element", at[0])
        log[at] = a[at]
        if cuda.atomic.add(count, 0, 1) > 5:
            log[0] = 0
        return a[at] ** 2

    a, log, count = moved((A[0], np.zeros(3, np.float32), np.zeros(1, np.int32)))
    results = (
        nt.vjp(function, "a")(a, log, count, cotangent=a),
        nt.jvp(function, "a")(a, log, count, tangent=a, shape=3),
        nt.value_and_grad(function, "a")(a, log, count, shape=3),
    )
    expected = [[2, 50, 50], [1, 25, 25], [2, 50, 50], 51, [2, 10, 10], [0, 0, 0], [0]]
    assert [x.tolist() for x in fetched((results, log, count))] == expected
    assert not capfd.readouterr().out


@pytest.mark.sampled(0)
def test_random_numbers_are_the_same_in_both_passes(device):
    def function(at, a):
        total = 1.0
        for i in range(5):
            total *= a[i] + nt.uniform(7, at, i) if nt.uniform(8, at, i) < 0.7 else 2
        return total

    check(function, "a", 4, a=np.linspace(0.5, 1, 5))


def test_a_jvp_takes_out_and_any_real_tangent(device):
    out = moved(np.zeros((2, 3), np.float32))
    forward = nt.jvp(scaled, ("a", "gain"))
    value, change = forward(moved(A), tangent=(moved(np.ones((2, 3), np.int64)), 1), out=out)
    assert value is out
    np.testing.assert_array_equal(fetched((value, change)), [2 * A, 2 + A])


def test_out_may_be_an_argument(device):
    square, a = nt.shader(lambda at, a: a[at] ** 2), moved(A[0].copy())
    changes = nt.jvp(square, "a")(a, tangent=moved(A[1]), out=a)
    assert [x.tolist() for x in fetched(changes)] == [[1, 25, 25], [4, 20, 70]]


def test_a_stopped_view_is_still_a_vector(device):
    def function(at, a):
        return (nt.stop_gradient(a[at]) * nt.stop_gradient(a)[1]) @ a[at]

    assert gradient(function, "a", A).tolist() == [[2, 10, 35], [0, 0, 0]]


def test_a_changed_global_changes_the_derivative(device):
    gain = 2.0
    back = nt.vjp(nt.shader(lambda at, a: a[at] * gain), "a")
    for gain in (2.0, 3.0):
        np.testing.assert_array_equal(on_host(back(moved(A), cotangent=moved(A))), gain * A)


def test_no_elements_give_zeros(device):
    found = nt.value_and_grad(scaled, ("a", "gain"))(moved(A), shape=(0, 3))
    assert [x.tolist() for x in fetched(found)] == [0, [[0] * 3] * 2, 0]


def test_a_derivative_pickles():
    back = pickle.loads(pickle.dumps(nt.vjp(scaled, "a")))
    np.testing.assert_array_equal(back(A, cotangent=A), 2 * A)


def test_tensors_give_tensors():
    torch = pytest.importorskip("torch")
    a = torch.tensor(A).half()
    value, (by_a, by_gain) = nt.value_and_grad(scaled, ("a", "gain"))(a, shape=a.shape)
    torch.testing.assert_close((value, by_gain), (torch.tensor(44.0), torch.tensor(22.0)))
    torch.testing.assert_close(by_a, torch.full((2, 3), 2.0))


def test_a_linear_shader_needs_only_the_shape_of_its_array(device):
    blank, weights = nt.Output(2), placed(np.float32([1, 4]))
    sample = nt.shader(lambda at, a: nt.interp.linear(a, at[0] * 0.25 + 0.5))
    assert on_host(nt.vjp(sample, "a")(blank, cotangent=weights)).tolist() == [4, 1]
    with pytest.raises(TypeError, match="in which the shader is linear"):
        nt.vjp(nt.shader(lambda at, a: a[at] ** 2), "a")(blank, cotangent=weights)
