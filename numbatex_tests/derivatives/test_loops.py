"""Flow of every kind, against values worked by hand and against finite differences."""

import math

import numpy as np
import pytest
from numba import cuda

import numbatex as nt
from numbatex.derivatives import stores
from numbatex_tests.derivatives.support import check, gradient
from numbatex_tests.support import on_host, placed

A = np.array([0.1, 0.2, 0.3, 0.4], np.float32)


def product(at, a, n):
    through = 1.0
    for i in range(n):
        through *= 1 - a[i]
    return through


def exp_of_sum(at, a, n):
    total = 0.0
    for i in range(n):
        total += a[i]
    return math.exp(-total)


def with_float_counter(at, a, n):
    total = t = 0.0
    for i in range(n):
        t += 1
        total += a[i] * t
    return total


def with_break(at, a, n):
    total = 0.0
    for i in range(n):
        if i == 2:
            break
        total += a[i]
    return total


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (product, [-0.336, -0.378, -0.432, -0.504]),
        (exp_of_sum, [-math.exp(-1)] * 4),
        (with_float_counter, [1, 2, 3, 4]),
        (with_break, [1, 1, 0, 0]),
    ],
)
def test_loops_worked_by_hand(function, expected, device):
    np.testing.assert_allclose(gradient(function, "a", A, 4), expected, 1e-6)


def recurrence(at, a, lengths):
    """Every round's slope depends on its state, so one wrong checkpoint shows."""
    x = 0.5
    for i in range(lengths[at]):
        x += 0.01 * math.sin(x * a[i] + i)
    return x


def slopes_of_recurrence(a, length):
    states, found, later = [0.5], np.zeros(len(a)), 1.0
    for i in range(length):
        states.append(states[i] + 0.01 * math.sin(states[i] * a[i] + i))
    for i in reversed(range(length)):
        slope = 0.01 * math.cos(states[i] * a[i] + i)
        found[i], later = later * slope * states[i], later * (1 + slope * a[i])
    return found


@pytest.mark.sampled(2)
@pytest.mark.parametrize("slots", [1, 2, 3, 4, 7, 128])
def test_every_length_with_any_room_for_checkpoints(slots, device, monkeypatch):
    monkeypatch.setattr(stores, "slots_for", lambda *_: slots)
    lengths = np.array([*range(20), 63, 64, 65, 128, 129] + [700] * (slots > 4))
    a, weights = np.random.default_rng(0).normal(size=700), np.sqrt(np.arange(len(lengths)) + 1)
    expected = sum(w * slopes_of_recurrence(a, n) for w, n in zip(weights, lengths))
    found = gradient(recurrence, "a", a, lengths, cotangent=weights)
    np.testing.assert_allclose(found, expected, 1e-10, 1e-13)


@pytest.mark.compiler
def test_a_product_of_a_million(device):
    a = np.random.default_rng(0).normal(0, 1e-4, 1_000_000)
    found = gradient(product, "a", a, len(a), cotangent=np.ones(1))
    np.testing.assert_allclose(found, -np.prod(1 - a) / (1 - a), 1e-10)


@pytest.mark.compiler
def test_a_gradient_that_every_round_adds_to_keeps_its_digits(device):
    def function(at, own, shared, count):
        total = np.float64(0)
        for _ in range(count):
            total += np.float32(0.1) * own[at] + np.float32(0.1) * shared
        return np.float32(total)

    found = gradient(function, ("own", "shared"), A[:1], 1.0, 3 * 10**7)
    np.testing.assert_allclose([x.item() for x in found], 3e6, 1e-6)


def until_dark(at, a, b):
    light, colour, i = 1.0, 0.0, at[0]
    while light > 0.05:
        i += 1
        if a[i % len(a)] < 0.3:
            continue
        through = math.exp(-a[i % len(a)] * b)
        colour += light * (1 - through) * a[i % len(a)]
        light *= through
    return colour


def nested_with_return(at, a, b):
    x = b
    for i in range(5):
        y = a[i]
        for j in range(i + at[0]):
            if j == 3:
                break
            y = math.sin(y * x) + a[j]
            if i + j + at[0] == 7:
                return y * x
        else:
            x *= 1.5
        x = math.cos(x + y)
    return x


def three_deep(at, a, b):
    x = b
    for i in range(2 + at[0]):
        k = 0
        while k < 2:
            k += 1
            for j in range(i + k):
                x = math.tanh(x * a[j] + a[i] * k)
    return x


def with_a_value_of_the_last_round(at, a, b):
    i = 0
    while True:
        last = a[i] * b
        b = last + 0.7
        i += 1
        if i > at[0]:
            return last * last


def swapping(at, a, b):
    x, y = b, a[0]
    for i in range(6):
        x, y = y * a[i], x
        if i == at[0]:
            y = 2.0
    return x, y


def newton(value):
    root = 1.0
    while abs(root * root - value) > 1e-14:
        root = (root + value / root) / 2
    return root


def with_a_helper(at, a, b):
    return sum((newton(a[at] + 1), newton(b) * a[0], a.max(), a[2:].prod()))


def with_a_local_array(at, a, b):
    line = cuda.local.array(4, np.float64)
    for i in range(4):
        line[i] = a[i + at[0]]
    for _ in range(3):
        for i in range(1, 4):
            line[i] += math.sin(line[i - 1] * b)
        line[0] = 0.25
    return line[3] * line[0] + nt.interp.linear(line, b * 3)


def with_a_table_that_changes_later(at, a, b):
    table, total = cuda.local.array(3, np.float64), 1.0
    table[:] = a[:3]
    for i in range(5):
        total = total * table[i % 3] + b
    table[at[0] % 3] = total
    for i in range(3):
        total += table[i] ** 2
    table[:] = 0
    return total


def with_a_local_array_for_each_round(at, a, b):
    for i in range(3):
        bins = cuda.local.array((2, 2), np.float64)
        for j in range(5):
            bins[j % 2, (i + j) // 3 % 2] += a[j] * b
        b = bins[0, 0] * bins[1, 1] + bins[at[0] % 2].sum()
        if i == at[0]:
            return bins[0, 1] * b
    return b


def with_two_buffers(at, a, b):
    old, new = cuda.local.array(3, np.float64), cuda.local.array(3, np.float64)
    old[:] = a[:3]
    for _ in range(at[0] * 7 + 2):
        for i in range(3):
            new[i] = math.sin(old[i] * old[i - 1] + b) + old[i] / 2
        old, new = new, old
    return old[1]


def with_a_moving_view(at, a, b):
    rest = a[at[0] :]
    while len(rest):
        b = b * rest[0] + 0.5
        rest = rest[2:]
    return b


TABLE = np.linspace(1, 2, 8)


def with_a_choice_of_arrays(at, a, b):
    chosen = a[::-1] if at[0] % 2 else TABLE
    picked = (TABLE, a, nt.stop_gradient(TABLE))[at[0] % 3]
    for i in range(3):
        b = b * chosen[1:][i] + picked[i] * nt.interp.linear(picked, b)
    return b


def with_vectors(at, a, b):
    p, turn = np.array([b, a[0], 1.0]), np.array([a[:3], a[3:6], a[5:8]])
    for _ in range(at[0] + 1):
        p = np.cross(turn @ p, a[1:4]) / np.linalg.norm(p) + 0.1
    return p


def at_its_own_index(at, a, b):
    for i in range(at[0]):
        b = math.sin(b * a[at]) + (a[at] if i == 1 else 0)
    return b


def with_a_local_array_or_an_argument(at, a, b):
    scratch = cuda.local.array(8, np.float64)
    scratch[0] = a[1] * b
    chosen = scratch if at[0] % 2 else a
    return chosen[0] ** 2


FUNCTIONS = [
    with_a_local_array_or_an_argument,
    at_its_own_index,
    until_dark,
    nested_with_return,
    three_deep,
    with_a_value_of_the_last_round,
    swapping,
    with_a_helper,
    with_a_local_array,
    with_a_table_that_changes_later,
    with_a_local_array_for_each_round,
    with_two_buffers,
    with_a_moving_view,
    with_a_choice_of_arrays,
    with_vectors,
]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_flow_against_finite_differences(function, device):
    check(function, "a b", 4, a=np.random.default_rng(1).uniform(0.1, 1, 8), b=0.6)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("n", [0, 7, 8, 37, 1500])
def test_samples_that_only_some_rounds_take(n, device):
    def function(at, line, n):
        x, light = line[at] + 1.3, 1.0
        for i in range(n):
            if i % 3 != at[0]:
                light *= 1 + (nt.interp.cubic(line, x, address="wrap") - 0.5) / n
            x += 3 * light / n
        return light * x

    check(function, "line", 2, 1e-6, line=np.random.default_rng(0).random(5), n=n)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("wrt", ["a", "gain"])
def test_a_long_sum_keeps_its_digits_in_a_derivative(device, wrt):
    @nt.shader
    def squared_sum(at, a, gain):
        total = 0.0
        for x in a:
            total += x * gain
        return total**2

    a = placed(np.full(20_000, 0.1, np.float32))
    value, slope = map(on_host, nt.value_and_grad(squared_sum, wrt)(a, 1.0, shape=1))
    assert value == pytest.approx(2000**2, rel=4e-5)
    assert slope.flat[0] == pytest.approx(4000 if wrt == "a" else 2 * 2000**2, rel=4e-5)
    change = nt.jvp(squared_sum, "gain")(a, 1.0, tangent=1.0, shape=1)[1]
    assert on_host(change) == pytest.approx(2 * 2000**2, rel=4e-5)
