"""Vectors as positions, and ``channel_axis=``, against SciPy and against separate coordinates."""

import re

import numba
import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import numbatex as nt
from numbatex_tests.marching import render
from numbatex_tests.shaders.support import COMPILES_SHADERS, evaluated, function_from
from numbatex_tests.support import SIMULATED, on_host, placed

RNG = np.random.default_rng(1)
IMAGE, VOLUME = RNG.random((4, 5), "f4"), RNG.random((3, 4, 5), "f4")
MODES = {"clamp": "nearest", "border": "grid-constant", "wrap": "grid-wrap", "mirror": "reflect"}


def positions(axes, count=12):
    return np.random.default_rng(axes).uniform(-1.5, 7, (count, axes)).astype("f4")


def by_scipy(channels, points, order=1, address="clamp", colours=None):
    """``channels`` has them first. The result has them last."""
    options = {"order": order, "mode": MODES[address], "prefilter": False}
    where = points[:, ::-1].T.astype("f8") - 0.5
    colours = np.zeros(len(channels)) if colours is None else colours
    pairs = zip(channels.astype(np.result_type(channels, "f8")), colours)
    return np.stack([ndimage.map_coordinates(c, where, cval=v, **options) for c, v in pairs], -1)


def test_one_vector_is_all_the_coordinates(device):
    body = """p = points[at]
 x, y, z = p
 return (
  nt.tex3D(t3, p) - nt.tex3D(t3, x, y, z),
  nt.tex2D(t2, (x, y)) - nt.tex2D(t2, x, y),
  nt.tex2D(t2, x=[x, y]) - nt.tex2D(t2, x, y),
  nt.tex2DLod(t2, p[:2], 0) - nt.tex2D(t2, x, y),
  nt.tex2DGrad(t2, p[:2], np.zeros(2), p[:2] * 0) - nt.tex2D(t2, x, y),
  nt.tex2DLayered(layers, p[:2] * 1, 1) - nt.tex2DLayered(layers, x, y, 1),
  nt.interp.cubic(layers, p[:2], 2) - nt.interp.cubic(layers, x, y, 2),
  nt.interp.linear(volume, *p, address="border"),
  nt.interp.linear(volume, p, address="border"),
 )"""
    given = {"t2": nt.Texture(IMAGE), "t3": nt.Texture(VOLUME, filter="linear")}
    given |= {"layers": nt.Texture(VOLUME, layered=True), "points": positions(3)}
    expected = np.zeros((12, 9))
    expected[:, -2:] = by_scipy(VOLUME[None], positions(3), address="border")
    assert_allclose(evaluated(body, 12, volume=VOLUME, **given), expected, atol=1e-6)
    if device == "cpu":  # The same function runs as plain Python.
        function = function_from(body, "volume, t2, t3, layers, points")
        results = [function((i,), VOLUME, *given.values()) for i in range(12)]
        assert_allclose(results, expected, atol=1e-6)


def test_the_reverse_of_at_is_a_position(device):
    body = """y, x = at
 turned = np.array([[0, 1], [1, 0]]) @ np.array(at) + 0.5
 p = np.array(at) + 0.5
 return nt.tex2D(t, np.array(at[::-1]) + 0.5), t[at], nt.tex2D(t, p[::-1]), nt.tex2D(t, turned)"""
    assert_array_equal(evaluated(body, IMAGE.shape, t=nt.Texture(IMAGE)), np.dstack([IMAGE] * 4))


def test_a_march_through_a_volume(device):
    sources, targets = positions(3, 12).reshape(2, 2, 3, 3)
    ray, times = targets - sources, (np.arange(16) + 0.5) / 16
    points = sources + times[:, None, None, None] * ray
    density = by_scipy(VOLUME[None], points.reshape(-1, 3), address="border").reshape(16, 2, 3)
    through = np.exp(-density * np.linalg.norm(ray, axis=-1) / 16)
    expected = (np.cumprod(through, 0) / through * (1 - through) * density).sum(0)
    assert expected.max() > 0.1
    for volume in placed(VOLUME), nt.Texture(VOLUME, address="border"):
        image = render(volume, placed(sources), placed(targets), 16, shape=(2, 3))
        assert_allclose(on_host(image), expected, atol=1e-5)


CHANNELS = [
    ("linear", (3, 4, 5, 3), -1, "border", "f4"),
    ("linear", (3, 3, 4, 5), 0, "clamp", "f4"),
    ("linear", (6, 64), 1, "wrap", "f8"),
    ("cubic", (6, 2, 7), 1, "border", "c8"),
    ("cubic", (1, 6, 7), 0, "mirror", "f4"),
    ("linear", (2, 16), 0, "border", "c8"),
]


def data_of(shape, dtype):
    real, imaginary = np.random.default_rng(2).random((2, *shape))
    return (real + 1j * imaginary if dtype[0] == "c" else real).astype(dtype)


@pytest.mark.sampled(len(CHANNELS) if SIMULATED else 2)
@pytest.mark.parametrize(("name", "shape", "axis", "address", "dtype"), CHANNELS)
def test_channels_and_their_adjoint(name, shape, axis, address, dtype, device):
    data, points, count = data_of(shape, dtype), positions(len(shape) - 1), shape[axis]
    values, colours = data_of((12, count), dtype), np.arange(count, dtype="f4")
    options, order = f"address={address!r}, channel_axis={axis}", 3 if name == "cubic" else 1
    body = f"""nt.interp.{name}_adjoint(sums, values[at], points[at], {options})
 return nt.interp.{name}(data, points[at], border_color=colours, {options})"""
    sums, given = placed(data * 0), {"values": values, "points": points, "colours": colours}
    result = evaluated(body, 12, data=data, sums=sums, **given)
    channels = np.moveaxis(data, axis, 0)
    assert result.dtype == dtype
    assert_allclose(result, by_scipy(channels, points, order, address, colours), atol=1e-5)
    units = np.eye(channels[0].size).reshape(-1, *channels.shape[1:])
    expected = (values.T @ by_scipy(units, points, order, address)).reshape(channels.shape)
    assert_allclose(np.moveaxis(on_host(sums), axis, 0), expected, atol=1e-5)
    plain = function_from(body, "data, sums, values, points, colours")
    assert_allclose(plain((3,), data, data * 0, *given.values()), result[3], atol=1e-6)


@pytest.mark.sampled(3 if SIMULATED else 1)
@pytest.mark.parametrize("name", ["linear_and_gradient", "cubic_and_gradient", "catmull_rom"])
def test_each_channel_has_the_bits_that_it_has_alone(name, device):
    body = f"""p = points[at]
 whole = np.array(nt.interp.{name}(a[1:], p, channel_axis=0, address=("wrap", "border")))
 alone = nt.interp.{name}(a[2], p, address=("wrap", "border"))
 return np.array([whole[..., 1], alone]).reshape(-1)"""
    together, alone = np.hsplit(evaluated(body, 12, a=VOLUME, points=positions(2)), 2)
    assert_array_equal(together, alone)
    assert alone.any()


@pytest.mark.parametrize("axis", [pytest.param(axis, marks=COMPILES_SHADERS) for axis in (0, -1)])
@pytest.mark.sampled(1)
def test_channels_share_their_weights_on_a_gpu(axis):
    from numbatex_tests.shaders.test_compiled import compiled

    def code(count):
        body = f"""nt.interp.linear_adjoint(b, np.ones({count}), p[at], channel_axis={axis})
 return nt.interp.linear(a, p[at], channel_axis={axis})"""
        image, shapes = numba.types.float32[:, :, ::1], [(count,) * 3] * 2 + [(99, 2)]
        arguments = image, image, numba.types.float32[:, ::1]
        function = function_from(body, "a, b, p")
        return compiled(function, arguments, (99,), shapes=shapes, per_thread=1)

    one, three = code(1), code(3)
    assert three.cubin and three.ptx.count("cvt.rmi") == one.ptx.count("cvt.rmi") > 0


FROM_AT = "Use np.array(at[::-1]) + 0.5"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("nt.interp.linear(a, at)", FROM_AT),
        ("nt.tex2D(t, at[1:])", FROM_AT),
        ("nt.tex2D(t, (np.array(at, np.float32) * 2 + 0.5)[1:])", FROM_AT),
        ("nt.interp.linear(a, np.clip(a[0, 0, :3] + at, 0, 3))", FROM_AT),
        ("nt.interp.linear_adjoint(a, 1, tuple(np.array(at) + 0.5))", FROM_AT),
        (
            "p = np.array(at)\n for k in range(3): p = p + 0.5\n return nt.interp.cubic(a, p)",
            FROM_AT,
        ),
        ("nt.tex2DLod(t, np.ones(3))", "the position has the shape (3,), and must have 2"),
        ("nt.tex2D(t, np.ones((1, 2)))", "must be a vector, and is a matrix"),
        ("nt.interp.linear(a, np.ones(2))", "ndim=3, and got 2"),
        ("nt.interp.linear(a, np.ones(3), channel_axis=0)", "for each axis but channel_axis"),
        ("nt.interp.linear(a, 1, 1, channel_axis=3)", "channel_axis=3 is outside an array of 3"),
        ("nt.interp.linear(a, 1, 1, channel_axis=at[0])", "must be a constant integer"),
        ("nt.interp.linear(a, 1, 1, channel_axis=2)", "has 65 channels"),
        ("nt.interp.linear(a[at[0] :], 1, 1, channel_axis=0)", "known only as the shader runs"),
        ("nt.interp.linear(t, 1, 1, channel_axis=0)", "channel_axis= is for plain arrays"),
        (
            "nt.interp.linear_adjoint(a, np.ones(3), 1, 1, channel_axis=0)",
            "value has the shape (3,), and the array's channels (2,)",
        ),
        ("nt.interp.linear(t, 1, 1, address='clamp')", "the texture has ('clamp', 'border')"),
        ("nt.interp.linear(t, 1, 1, address=('border', 'clamp'))", "A texture keeps its own"),
    ],
)
def test_a_refusal(body, message, device):
    tex = nt.Texture(IMAGE, address=("clamp", "border"))
    with pytest.raises(TypeError, match=re.escape(message)):
        evaluated(body, (1, 1, 1), a=np.ones((2, 2, 65), "f4"), t=tex)


def test_a_texture_takes_its_own_modes():
    tex = nt.Texture(IMAGE, address=("clamp", "border"), device="cpu")
    assert nt.interp.linear(tex, 0, -3, address=("clamp", "border")) == IMAGE[0, 0] / 2


@pytest.mark.simulator
@pytest.mark.parametrize("call", ["(a, (1, 1, 1))", "(a, 1, 1, channel_axis=0)"])
def test_a_simulated_kernel_has_no_vectors(call):
    kernel = cuda.jit(function_from(f"nt.interp.linear{call}", "a"))
    with pytest.raises(TypeError, match=r"ndim=3, and got 1|channel_axis= is for shaders"):
        kernel[1, 1](0, placed(VOLUME))
