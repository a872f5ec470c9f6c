"""A texture is a differentiable copy of the tensor that it was made from."""

import copy
import gc
import weakref

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import numbatex as nt


@nt.shader
def square(at, tex):
    return tex[at] * tex[at]


@nt.shader
def fill(at, surface):
    surface[at] = 1.0


@pytest.fixture
def image(place, monkeypatch):
    monkeypatch.setenv("NUMBATEX_DEVICE", place)
    return torch.arange(256.0, device=place).reshape(2, 128).requires_grad_()


def slopes(tex, tensor):
    return torch.autograd.grad(square(tex, shape=tex.shape).sum(), tensor)[0]


def copied_twice(image):
    array = nt.CudaArray(image.shape, "f4")
    tex = nt.Texture(array)
    array.copy_from(nt.to_cuda_array(image))
    return tex


MAKERS = {
    "plain": nt.Texture,
    "channels first": lambda image: nt.Texture(image[:, None], channel_axis=0),
    "from float64": lambda image: nt.Texture(image.double(), dtype="f4"),
    "copied twice": copied_twice,
    "in place": nt.Texture.from_pitched,
    "in place with channels": lambda image: nt.Texture.from_linear(
        image.view(-1, 2).T, channel_axis=0
    ),
}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("maker", MAKERS)
def test_the_gradient_reaches_the_tensor(maker, image):
    assert_close(slopes(MAKERS[maker](image), image), 2 * image)


def test_the_copy_is_taken_at_once_and_outlives_closing(image):
    source = image + 0
    with nt.Texture(source) as tex:
        source += 1
        result = square(tex, shape=tex.shape).sum()
    assert_close(torch.autograd.grad(result, image)[0], 2 * image)


def test_a_later_copy_replaces_the_tensor(image):
    tex = nt.Texture(image)
    tex.array.copy_from(3 * image)
    assert_close(slopes(tex, image), 18 * image)
    tex.array.copy_from(image.detach())
    assert not square(tex, shape=tex.shape).requires_grad


WRITES = {
    "copy": lambda array, surface: array.copy_from(torch.zeros(array.shape)),
    "box": lambda array, surface: array.copy_from(torch.zeros(1, 1), origin=(0, 0)),
    "copy_to": lambda array, surface: nt.CudaArray(array.shape, "f4").copy_to(array),
    "surface": lambda array, surface: fill(surface, shape=array.shape),
    "out": lambda array, surface: square(nt.Texture(torch.ones(array.shape)), out=surface),
    "prefilter": lambda array, surface: nt.interp.prefilter(array, out=array),
}


@pytest.mark.parametrize("write", WRITES)
def test_texels_that_are_written_before_backward_raise(write, image):
    tex = nt.Texture(image.detach())
    surface, shader = nt.Surface(tex.array), nt.shader(lambda at, tex, a: tex[at] * a[at])
    first, second = (shader(tex, image, shape=image.shape).sum() for _ in range(2))
    assert_close(torch.autograd.grad(first, image)[0], image)
    with torch.no_grad():
        WRITES[write](tex.array, surface)
    with pytest.raises(RuntimeError, match="may have been written since"):
        second.backward()


def test_a_texture_in_place_shares_its_tensors_version(image):
    source = image + 0
    result = square(nt.Texture.from_pitched(source), shape=image.shape).sum()
    source += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.backward()


def test_no_gradient_is_dropped_silently(image):
    changed = nt.Texture(image)
    changed.array.copy_from(torch.zeros(1, 1), origin=(0, 0))
    calls = [
        lambda: square(changed, shape=image.shape),
        lambda: square(nt.Surface(image), shape=image.shape),
        lambda: square(nt.Texture(nt.to_cuda_array(image, levels=2).level(1)), shape=(1, 64)),
        lambda: nt.shader(lambda at, t: t[0][at])(nt.TextureSet([nt.Texture(image)]), shape=(1, 1)),
        lambda: copy.deepcopy(nt.Texture(image)),
        lambda: copy.deepcopy(nt.Texture.from_pitched(image)),
        lambda: nt.to_cuda_array(image).copy_to(torch.empty_like(image)),
        lambda: changed.array.copy_from(image[:1], origin=(0, 0)),
    ]
    for call in calls:
        with pytest.raises(RuntimeError, match=r"\.detach\(\)"):
            call()


def test_a_texture_cannot_be_made_within_torch_func(image):
    with pytest.raises(RuntimeError, match=r"within torch\.func"):
        torch.func.grad(lambda a: square(nt.Texture(a), shape=a.shape).sum())(image)
    with pytest.raises(RuntimeError, match="or a trace"):
        make_fx(lambda a: square(nt.Texture(a), shape=a.shape))(image.detach())


def test_a_graph_frees_its_texels_once_they_are_of_no_more_use(image):
    used, overwritten = nt.Texture(image), nt.Texture(image)
    result = square(used, shape=image.shape).sum()
    result.backward()
    overwritten.array.copy_from(square(overwritten, shape=image.shape))
    storages = [weakref.ref(tex.array._resource.storage) for tex in (used, overwritten)]
    del used, overwritten
    gc.collect()
    assert [storage() for storage in storages] == [None, None]
