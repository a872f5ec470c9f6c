"""The launches that a PyTorch call replays on a GPU, from its tensors' addresses alone."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numbatex as nt
from numbatex.derivatives import replays
from numbatex.derivatives.forms import form_of
from numbatex.derivatives.operations import Operation, value_of
from numbatex.shaders.outputs import Options
from numbatex.shaders.shader import Shader
from numbatex_tests.standin.libraries import Tensor, settled


def scaled(at, gain, squares, pair, offset):
    squares[at] = pair[0][at] ** 2
    return gain * pair[0][at] * pair[1][0] + offset


def operands_and_results(driver, a, b, gain, is_gradient):
    def tensor(values):
        return Tensor(driver, np.array(values, np.float32))

    given = [gain, nt.Output(4), tensor(a), tensor([b]), 3]
    if is_gradient:
        return [*given, tensor(2)], [np.full(4, 2 * gain * b / 4), [2 * gain * np.mean(a)]]
    return given, [gain * b * np.mean(a) + 3, np.square(a)]


@pytest.mark.parametrize("is_gradient", [False, True])
def test_a_replay_takes_new_tensors_and_numbers(driver, is_gradient, monkeypatch):
    driver.push(0)
    given, _ = operands_and_results(driver, [1, 2, 3, 4], 5, 0.5, is_gradient)
    arguments = *given[:2], tuple(given[2:4]), given[4]
    form = form_of(nt.shader(scaled), arguments, Options((4,), None, None, "mean"), on_gpu=True)
    operation = Operation(form, ((0,), (2, 3)), 1) if is_gradient else value_of(form)
    for _ in range(2):
        replays.run(operation, given, (4,), None, None, ())
    play = replays.noted(operation, given, (4,)).play
    calls, run = [], Shader.run
    monkeypatch.setattr(Shader, "run", lambda *call: calls.append(call) or run(*call))

    def check(given, expected, goes_round_the_shader):
        calls.clear()
        for found, wanted in zip(play(given), expected, strict=True):
            assert_allclose(settled(driver, found), wanted, 1e-6)
        assert goes_round_the_shader == (not calls)

    driver.run_all()
    side = driver.current.torch = driver.stream()
    given, expected = operands_and_results(driver, [4, 0, 7, 1], 3, 1.5, is_gradient)
    play(given)
    assert side.queue and not driver.default.queue
    check(given, expected, True)
    shifted = Tensor(driver, np.float32([9, 3]))[1:]
    check([*given[:3], shifted, *given[4:]], expected, False)
    torch = sys.modules["torch"]
    torch.are_deterministic_algorithms_enabled = lambda: True
    check(given, expected, False)
