import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex_tests.kernels.interp_support import (
    SHAPES,
    interpolated,
    points,
    reference,
    texture,
    unit_data,
)
from numbatex_tests.support import MODES, cuda, each, run_rows

pytestmark = pytest.mark.backend


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("mode", "normalized", "filter"),
    [(m, True, "linear") for m in MODES] + [(m, False, "point") for m in MODES[:2]],
)
@pytest.mark.parametrize(("name", "order"), [("linear", 1), ("cubic", 3)])
def test_against_scipy_inside_and_outside(shape, mode, normalized, filter, name, order):
    for extents in (
        shape,
        (1, 2, 3)[: len(shape)],
        (2, 3, 1)[: len(shape)],
        (3, 1, 2)[: len(shape)],
    ):
        data, (columns, indices) = unit_data(extents), points(extents, normalized)
        result = interpolated(name, texture(data, mode, normalized, filter), columns)
        assert_allclose(result, reference(data, indices, mode, order), rtol=0, atol=2e-6)


@pytest.mark.parametrize("shape", [(100003,), (3, 8191), (2, 40000), (40000, 2)])
@pytest.mark.parametrize("mode", ["clamp", "mirror"])
def test_large_normalized_textures_keep_the_bound(shape, mode):
    data, (columns, indices) = unit_data(shape), points(shape, True, count=500)
    result = interpolated("linear", texture(data, mode), columns)
    assert_allclose(result, reference(data, indices, mode, 1), rtol=0, atol=2e-6)


@pytest.mark.parametrize("shape", [(3, 9), (3, 7, 9)])
@pytest.mark.parametrize("filter", ["point", "linear"])
def test_layers_and_channels(shape, filter):
    data, (columns, indices) = unit_data((*shape, 3)), points(shape[1:], False)
    tex = texture(data, "border", False, filter, layered=True, channel_axis=-1)
    for given, layer in ((1, 1), (3, 2), (-1, 2), (2**16, 2)):
        result = interpolated("cubic", tex, columns | {"n": np.full(60, given)}, 3)
        expected = [reference(data[layer, ..., c], indices, "border", 3) for c in range(3)]
        assert_allclose(result.T, expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize(
    ("dtype", "read", "scale"),
    [
        ("int16", "element", 1),
        ("uint8", "normalized", 255),
        ("int8", "normalized", 127),
        ("float16", "element", 1),
    ],
)
def test_other_formats_interpolate_to_float32(dtype, read, scale, channels):
    data = (unit_data((7, 9, channels)) * 100).astype(dtype)
    columns, indices = points((7, 9), False)
    result = interpolated("linear", nt.Texture(data, channel_axis=2, read=read), columns, channels)
    expected = [
        reference(data[..., c].astype(float) / scale, indices, "clamp", 1) for c in range(channels)
    ]
    assert_allclose(result.T, expected, rtol=0, atol=2e-4 / scale)


def test_linear_has_float32_weights():
    tex = nt.Texture(np.array([0, 1], np.float32), filter="linear")
    result = each("(nt.interp.linear(t, x), nt.tex1D(t, x))", 2, t=tex, x=[0.5 + 1 / 1024])
    assert result.tolist() == [[1 / 1024, 0]]


def test_catmull_rom_passes_through_texels_and_reproduces_a_quadratic():
    def quadratic(x, y):
        return (x * x - 2 * x * y + 3 * y) / 100

    data = unit_data((7, 9))
    y, x = np.indices((7, 9)) + 0.5
    assert_array_equal(
        interpolated("catmull_rom", nt.Texture(data), {"x": x.ravel(), "y": y.ravel()}),
        data.ravel(),
    )
    columns, _ = points((7, 9), False, 0.25, 0.75)
    result = interpolated("catmull_rom", nt.Texture(quadratic(x, y), dtype=np.float32), columns)
    assert_allclose(result, quadratic(**columns), atol=1e-6)


@pytest.mark.parametrize("name", ["linear_and_gradient", "cubic_and_gradient"])
def test_the_gradient_of_a_ramp(name):
    y, x = np.indices((9, 9))
    columns, _ = points((9, 9), False, 0.3, 0.7)
    result = interpolated(name, nt.Texture(3 * x + 5 * y, dtype=np.uint8), columns, 3)
    assert_allclose(result[:, 1:], [[3, 5]] * 60, rtol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("mode", ["border", "mirror"])
@pytest.mark.parametrize(("name", "order"), [("linear_and_gradient", 1), ("cubic_and_gradient", 3)])
def test_gradients_are_by_the_coordinates_as_passed(shape, mode, name, order):
    data, (columns, indices), step = unit_data(shape), points(shape, True), 1e-6
    value, *slopes = interpolated(name, texture(data, mode), columns, 1 + len(shape)).T
    assert_allclose(value, reference(data, indices, mode, order), atol=2e-6)
    for slope, size, shift in zip(slopes[::-1], shape, np.eye(len(shape))[..., None] * step):
        above, below = (reference(data, indices + sign * shift, mode, order) for sign in (1, -1))
        assert_allclose(slope, (above - below) / (2 * step) * size, atol=2e-5)


def test_gradients_of_several_channels_are_texels():
    tex = nt.Texture(np.array([[0, 0], [1, -2]], np.float32), channel_axis=1)
    result = run_rows(
        "v, dx = nt.interp.linear_and_gradient(t, 1.0)", ["v.y", "dx.x", "dx.y"], t=tex
    )
    assert result.tolist() == [[-1, 1, -2]]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("mode", ["clamp", "wrap"])
def test_wild_coordinates_give_a_value_within_the_data(shape, mode):
    wild = dict.fromkeys("xyz"[: len(shape)], np.float32([np.nan, np.inf, -np.inf, 3e38, -1e12]))
    calls = ", ".join(
        f"nt.interp.{name}(t, {', '.join(wild)})" for name in ("linear", "cubic", "cubic_fast")
    )
    result = each(f"({calls})", 3, t=texture(unit_data(shape), mode), **wild)
    assert ((result >= 0) & (result <= 1)).all()


def test_level_0_is_read_whatever_the_lod_range():
    data = np.arange(16, dtype=np.float32).reshape(4, 4) ** 2
    tex = nt.Texture(data, levels=3, normalized_coords=True, lod_range=(1, 2))
    assert each("(nt.interp.linear(t, 0.5, 0.375), t[1, 1])", 2, t=tex).tolist() == [[30.5, 25]]


def source_of(kind, data, **options):
    """The keywords that a call needs, and what it reads."""
    if kind == "texture":
        return "", nt.Texture(data, **options)
    keywords = "".join(f", {name}={value!r}" for name, value in options.items())
    return keywords.replace("nan", "np.nan"), cuda.to_device(data)


@pytest.mark.parametrize("kind", ["texture", "array"])
@pytest.mark.parametrize("name", ["linear", "catmull_rom"])
def test_a_tap_of_zero_weight_contributes_nothing(kind, name):
    data = np.array([1, 2, np.inf, 4, np.nan, 6], np.float32)
    _, given = source_of(kind, data)
    assert_array_equal(each(f"nt.interp.{name}(t, i + 0.5)", t=given, i=np.arange(6)), data)
    options, given = source_of(kind, np.ones((4, 4), "f4"), address="border", border_color=np.nan)
    y, x = np.indices((4, 4)).reshape(2, -1) + 0.5
    assert (each(f"nt.interp.{name}(t, x, y{options})", t=given, x=x, y=y) == 1).all()


@pytest.mark.parametrize("kind", ["texture", "array"])
def test_an_infinite_tap_of_some_weight_gives_infinity(kind):
    _, given = source_of(kind, np.array([1, 2, 3, np.inf, 5, 6], np.float32))
    statement = "a = nt.interp.linear(t, x); b, slope = nt.interp.cubic_and_gradient(t, x)"
    result = run_rows(statement, ["a", "b", "slope"], t=given, x=[1.5, 3.0, 3.5, 4.0])
    assert_allclose(result[0], [2, 2, 1], rtol=1e-6)
    assert (result[1:, :2] == np.inf).all()
    assert result[[1, 3], 2].tolist() == [np.inf, -np.inf]


@pytest.mark.parametrize("name", ["linear", "cubic", "catmull_rom"])
def test_constant_data_comes_back_unchanged(name):
    columns, _ = points((3, 3), False, count=200)
    for value in np.float32([0.1, 1, 16777215, 3e38]):
        assert (interpolated(name, nt.Texture(np.full((3, 3), value)), columns) == value).all()
