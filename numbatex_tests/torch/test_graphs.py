"""Textures and changing floats in the graphs of ``torch.compile``."""

import gc
import weakref

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import numbatex as nt
from numbatex_tests.torch.test_shaders import gradients, ours, theirs


@nt.shader
def weighted(at, tex, weights, gain):
    return tex[at] * tex[at] * weights[at] * gain


def loss(tex, weights, gain=1.0):
    return weighted(tex, 2 * weights, gain, shape=tex.shape).sum()


def assert_gradients(found, image, weights, gain=1.0):
    expected = (image * image * 2 * weights * gain).sum()
    assert_close(*((x, torch.autograd.grad(x, (image, weights))) for x in (found, expected)))


@pytest.fixture
def pair(rand, place, monkeypatch):
    """It makes an image and its weights."""
    monkeypatch.setenv("NUMBATEX_DEVICE", place)
    torch.compiler.reset()
    return lambda width=4: [rand(2, width, dtype=torch.float32) for _ in range(2)]


@pytest.fixture
def backend():
    return CompileCounterWithBackend("aot_eager")


def test_one_graph_serves_new_textures_and_keeps_them_only_until_backward(pair, backend):
    compiled, pairs = torch.compile(loss, fullgraph=True, backend=backend), [pair(), pair()]
    earlier = [nt.Texture(image) for image, _ in pairs]
    for image, weights in pairs + [pair(width) for width in (4, 5, 6)]:
        with earlier.pop(0) if earlier else nt.Texture(image) as tex:
            found, storage = compiled(tex, weights), weakref.ref(tex.array._resource.storage)
        assert_gradients(found, image, weights)
    assert backend.frame_count == 2  # The second is for any width.
    gc.collect()
    assert storage() is None


def test_a_graph_follows_copies_and_notices_one_before_backward(pair, backend):
    tex = nt.Texture(pair()[0])
    compiled = torch.compile(
        lambda weights: checkpoint(loss, tex, weights, use_reentrant=False),
        fullgraph=True,
        backend=backend,
    )
    for image, weights in pair(), pair():
        tex.array.copy_from(image)
        assert_gradients(compiled(weights), image, weights)
    found = compiled(weights)
    tex.array.copy_from(2 * image)
    with pytest.raises(RuntimeError, match="may have been written since"):
        found.backward()
    assert backend.frame_count == 1


def test_making_a_texture_only_breaks_the_graph(pair, backend):
    def function(image, weights):
        return loss(nt.Texture(image + 0), weights)

    compiled = torch.compile(function, backend=backend)
    for image, weights in pair(), pair(), pair():
        assert_gradients(compiled(image, weights), image, weights)
    assert backend.frame_count == 2
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match="outside the compiled function"):
        torch.compile(function, fullgraph=True, backend="eager")(image, weights)


def test_a_texture_in_place_sees_a_write_within_the_graph(pair):
    image, weights = (x.detach() for x in pair(128))
    tex, expected = nt.Texture.from_pitched(image), ((image + 1) ** 2 * 2 * weights).sum()

    def function(image, weights):
        image += 1
        return loss(tex, weights)

    assert_close(torch.compile(function, backend="aot_eager")(image, weights), expected)


def test_a_float_may_change_at_every_step(pair, rand, backend):
    compiled, tensors = torch.compile(ours, fullgraph=True, backend=backend), (rand(2, 3), rand(3))
    for gain in 0.1, 0.2, 0.3, 0.0, 1.0:
        found = gradients(lambda a, b: compiled(a, b, gain), *tensors)  # noqa: B023
        expected = gradients(lambda a, b: theirs(a, b, gain), *tensors)  # noqa: B023
        assert_close(found, expected, rtol=1e-12, atol=1e-12)
    assert backend.frame_count == 2


@pytest.mark.gpu
def test_the_compilers_cuda_graphs_keep_no_texture_and_no_float(no_garbage):
    compiled = torch.compile(loss, fullgraph=True, mode="reduce-overhead")
    for step in range(6):
        image, weights = (torch.rand(2, 4, device="cuda", requires_grad=True) for _ in range(2))
        gain = step + 0.5
        assert_gradients(compiled(nt.Texture(image), weights, gain), image, weights, gain)


def test_an_axis_may_be_an_argument_of_the_compiled_function(rand):
    def function(a, axis):
        turned = nt.ndimage.rotate(a, 90, axes=(axis, 1 - axis), order=0)
        return weighted(a, a, 1.0, shape=a.shape, reduce="sum", axis=axis), turned

    torch.compiler.reset()
    a, compiled = rand(3, 4), torch.compile(function, fullgraph=True, backend="aot_eager")
    for axis in 0, 1:
        assert_close(compiled(a, axis), ((a**3).sum(axis), a.rot90()))
