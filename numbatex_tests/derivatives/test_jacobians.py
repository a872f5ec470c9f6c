"""Loops with few inputs, which carry their slopes along."""

import math

import numpy as np
import pytest
from numba import cuda

import numbatex as nt
from numbatex.derivatives import jacobians
from numbatex_tests.derivatives.support import check, gradient


def left_early(at, a, x, n):
    total, light = 0.0, a[at] * x
    for i in range(n):
        total += light * math.sin(x * i + a[at])
        light *= 0.9 * math.cos(a[at])
        if abs(light) < 0.2:
            break
        if total > 1.5:
            return total * light
    return total + light


def perhaps_replaced(at, a, x, n):
    kept = a[at] ** 2
    for i in range(n):
        if i == 3 + 4 * at[0]:
            kept = x * a[0]
    return kept * x


def nested(at, a, x, n):
    state = np.array([a[at], x])
    for i in range(n):
        for _ in range(i % 3):
            state = np.array([state[1] * 0.7, math.sin(state[0] * x)])
    return state


def between_others(at, a, x, n):
    first = second = third = x
    for i in range(n):
        first = math.sin(first + a[i % 3])
    for _ in range(n):
        second = math.cos(second * first)
    for i in range(n):
        third = third * a[i % 3] + second * first
    return third


def from_a_local_array(at, a, x, n):
    own, z = cuda.local.array(2, np.float64), complex(x, a[at])
    own[0], own[1] = a[at] * x, x
    if at[0]:
        for _ in range(n):
            z = z * z * 0.3 + complex(own[0], own[1])
    return z


@pytest.fixture
def carried(monkeypatch):
    """Has an item for each loop that was undone at once."""
    loops, record = [], jacobians.Jacobian.record
    monkeypatch.setattr(jacobians.Jacobian, "record", lambda it: loops.append(record(it)))
    return loops


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    "function", [left_early, perhaps_replaced, nested, between_others, from_a_local_array]
)
def test_against_differences(function, device, carried):
    check(function, "a x", 3, a=np.array([0.3, 1.1, -0.6]), x=1.2, n=6)
    assert len(carried) == 1


@pytest.mark.sampled(1)
def test_an_infinite_slope_that_meets_a_zero(device, carried):
    def function(at, a, n):
        total = 0.0
        for i in range(n):
            total += math.sqrt(a[0] + i) * i
        return total

    found = gradient(function, "a", np.float32([0]), 3)
    np.testing.assert_allclose(found, [0.5 + 0.5**0.5], 1e-6)
    assert carried


@pytest.mark.sampled(0)
@pytest.mark.parametrize("rounds", [0, 100, 30_000])
def test_a_long_sum_keeps_its_digits_and_an_empty_one_reaches_nothing(rounds, device, carried):
    def function(at, a, place, n):
        total = 0.0
        for _ in range(n):
            total += 0.1 * a[place]
        return total

    found = gradient(function, "a", np.float32([0, 0]), 1 if rounds else 99, rounds)
    np.testing.assert_allclose(found, [0, 0.1 * rounds], 3e-6)
    assert carried


@pytest.mark.sampled(0)
def test_a_ray_has_the_same_gradient_with_and_without_the_volume(device, carried):
    def function(at, volume, ends, n):
        colour, light = 0.0, 1.0
        for i in range(n):
            density = nt.interp.linear(volume, ends[at] * (i + 0.5) / n, address="border")
            colour, light = colour + light * density, light * math.exp(-density / 8)
        return colour

    rng = np.random.default_rng(0)
    given = rng.random((5, 5, 5), np.float32), np.float32([[4, 6, 3]]), 40
    by_checkpoints = gradient(function, ("volume", "ends"), *given)[1]
    assert not carried
    np.testing.assert_allclose(gradient(function, "ends", *given), by_checkpoints, 1e-5)
    assert carried
