"""A shader's later calls replay its first, and must notice whatever has changed."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import numbatex as nt
from numbatex.derivatives.members import launched
from numbatex.derivatives.operations import Operation
from numbatex.torch.recent import Recent
from numbatex_tests.torch.test_shaders import gradients, ours, penalty, theirs
from numbatex_tests.torch.test_textures import square

#: By the last of these, both passes go straight to their launches.
ROUNDS = range(4)


def test_later_calls_follow_no_rules(rand, monkeypatch):
    gradients(ours, rand(2, 3), rand(3))
    monkeypatch.delattr(Operation, "run")
    for _ in range(2):
        gradients(ours, rand(2, 3), rand(3))
    monkeypatch.delattr(Operation, "pulled_back")
    tensors = rand(2, 3), rand(3)
    assert_close(gradients(ours, *tensors), gradients(theirs, *tensors))


def test_a_repeat_of_the_launch_is_the_whole_backward_pass(rand, place, monkeypatch):
    def with_a_repeat(shader, arguments, options, *rest, **where):
        shader._repeats.add(options, lambda given, out: shader.run(given, out, options))
        return launched(shader, arguments, options, *rest, **where)

    @nt.shader
    def both(at, gain, a, cubes, fixed, b):
        cubes[at] = b[at] ** 3
        return gain * a[at] * b[at] + fixed[at]

    if place == "cpu":  # Only a GPU's shaders make repeats.
        monkeypatch.setattr("numbatex.derivatives.replays.launched", with_a_repeat)
    for turn in range(5):
        a, b, (fixed, *weights) = rand(4), rand(4), rand(3, 4).detach()
        results = both(1.5 * turn, a, nt.Output(4, np.float64), fixed, b, shape=4)
        for wanted in (a, b), (b,):
            with monkeypatch.context() as patch:
                if turn == 4:
                    patch.delattr(Recent, "find")
                found = torch.autograd.grad(results, wanted, weights, retain_graph=True)
            expected = torch.autograd.grad((1.5 * turn * a * b, b**3), wanted, weights)
            assert_close(found, expected)


def test_numbers_shapes_and_what_is_wanted_may_change(rand):
    for gain in 1.0, 0.0, 2.5, 1.0:
        for rows in 2, 4:
            a, b = rand(rows, 3), rand(3)
            for wanted in (0, 1), (1,):
                given = a.detach().requires_grad_(0 in wanted), b
                found, expected = (
                    torch.autograd.grad(f(*given, gain), [given[i] for i in wanted], a)
                    for f in (ours, theirs)
                )
                assert_close(found, expected)
            with torch.no_grad():
                assert not ours(a, b).requires_grad


def test_a_tensor_may_lie_at_another_alignment(rand):
    whole, b = rand(7), rand(3)
    for start in 0, 0, 0, 0, 1, 2, 3:
        tensors = whole[start : start + 3], b
        assert_close(gradients(ours, *tensors), gradients(theirs, *tensors))


def test_one_tensor_in_two_places_is_not_remembered(rand):
    shader = nt.shader(lambda at, pair: pair[0][at] * pair[1][at] ** 2)
    a, b = rand(3), rand(3)
    for x, y, cotangent in [(a, a, a)] * 3 + [(a, b, a + b)]:
        found = torch.autograd.grad(shader((x, y), shape=3), (x, y), cotangent)
        assert_close(found, torch.autograd.grad(x * y**2, (x, y), cotangent))


def test_either_result_may_have_no_cotangent(rand):
    @nt.shader
    def both(at, a, cubes):
        cubes[at] = a[at] ** 3
        return a[at] ** 2

    for used in [(0, 1), (0,), (1,)] * 3:
        a, weights = rand(3), rand(2, 3).detach()
        found, expected = (
            torch.autograd.grad([results[i] for i in used], a, [weights[i] for i in used])
            for results in (both(a, nt.Output(3, np.float64), shape=3), (a**2, a**3))
        )
        assert_close(found, expected)


def test_a_replayed_call_still_takes_any_backward_pass(rand):
    for _ in ROUNDS:
        gradients(ours, rand(2, 3), rand(3))
    tensors, cotangent = (rand(2, 3), rand(3)), rand(2, 3).detach()
    assert_close(penalty(ours, *tensors), penalty(theirs, *tensors))
    for lazy in cotangent, torch.complex(cotangent, cotangent).conj().imag, cotangent.to_sparse():
        found = torch.autograd.grad(ours(*tensors), tensors, lazy)
        assert_close(found, torch.autograd.grad(theirs(*tensors), tensors, lazy.to_dense()))
    source = tensors[0] + 0
    result = ours(source, tensors[1])
    source += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.sum().backward()


def test_a_replayed_call_sees_a_new_global(rand):
    a, gain = rand(3), 2.0
    shader = nt.shader(lambda at, a: a[at] * gain)
    for _ in ROUNDS:
        shader(a, shape=3).sum().backward()
    gain = 3.0
    assert_close(torch.autograd.grad(shader(a, shape=3).sum(), a)[0].tolist(), [3.0] * 3)


def test_each_call_reads_its_own_texture(rand, place):
    for _ in ROUNDS:
        images = [rand(2, 4, dtype=torch.float32) for _ in range(2)]
        textures = [nt.Texture(image, device=place) for image in images]
        total = sum(square(tex, shape=(2, 4)).sum() for tex in textures)
        assert_close(torch.autograd.grad(total, images), [2 * image for image in images])
    result = square(textures[0], shape=(2, 4)).sum()
    textures[0].array.copy_from(images[1])
    with pytest.raises(RuntimeError, match="may have been written since"):
        result.backward()
