import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import numbatex as nt
from numbatex_tests.support import MODES, cuda, each, run_rows

pytestmark = pytest.mark.backend
SCIPY = dict(zip(MODES, ["nearest", "grid-constant", "grid-wrap", "reflect"]))
SHAPES = [(9,), (7, 9), (6, 7, 9)]
BORDER = 0.25


def unit_data(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def points(shape, normalized, low=-1.2, high=2.2, count=60):
    """Columns in CUDA order as float32, and the same points as SciPy's float64 indices."""
    sizes = np.array(shape)[:, None]
    at = np.random.default_rng(1).uniform(low, high, (len(shape), count))
    at = (at if normalized else at * sizes).astype(np.float32)
    return dict(zip("xyz", at[::-1])), at.astype(np.float64) * (sizes if normalized else 1) - 0.5


def reference(data, indices, mode, order, prefilter=False):
    data = data.astype(np.float64)
    if mode == "mirror":  # SciPy's own is inexact on short axes.
        data, mode = np.pad(data, [(0, n) for n in data.shape], "symmetric"), "wrap"
    return ndimage.map_coordinates(
        data, indices, order=order, mode=SCIPY[mode], cval=BORDER, prefilter=prefilter
    )


def texture(data, mode, normalized=True, filter="linear", **more):
    return nt.Texture(
        data, address=mode, normalized_coords=normalized, filter=filter, border_color=BORDER, **more
    )


def interpolated(name, tex, columns, channels=1):
    return each(f"nt.interp.{name}(t, {', '.join(columns)})", channels, t=tex, **columns)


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
    data, (columns, indices) = (
        (unit_data((7, 9, channels)) * 100).astype(dtype),
        points((7, 9), False),
    )
    result = interpolated("linear", nt.Texture(data, channel_axis=2, read=read), columns, channels)
    expected = [
        reference(data[..., c].astype(float) / scale, indices, "clamp", 1) for c in range(channels)
    ]
    assert_allclose(result.T, expected, rtol=0, atol=2e-4 / scale)


@pytest.mark.parametrize("shape", [(1,), (2, 3), (70,), (45, 64), (5, 41, 3)])
@pytest.mark.parametrize("mode", MODES)
def test_prefiltered_cubic_is_scipys(shape, mode):
    data, (columns, indices) = unit_data(shape), points(shape, True)
    coefficients = nt.interp.prefilter(data, address=mode, border_color=BORDER)
    if mode in ("clamp", "border"):  # Exact from the second texel's centre inward.
        sizes = np.array(shape)[:, None]
        columns, indices = points(
            shape, True, 1.5 / sizes, np.maximum(1 - 1.5 / sizes, 1.5 / sizes)
        )
        if min(shape) < 3:
            return
    tex = texture(coefficients, mode)
    result = interpolated("cubic", tex, columns)
    assert_allclose(result, reference(data, indices, mode, 3, prefilter=True), rtol=0, atol=1e-5)
    assert_allclose(interpolated("cubic_fast", tex, columns), result, rtol=0, atol=0.02)


def test_mirrored_coefficients_pass_through_the_edge_samples_under_clamp():
    data = unit_data(9)
    tex = nt.Texture(nt.interp.prefilter(data, address="mirror"))
    assert_allclose(each("nt.interp.cubic(t, i + 0.5)", t=tex, i=np.arange(9)), data, atol=1e-6)


@pytest.mark.parametrize("source", ["host", "device", "strided", "array"])
def test_prefilter_keeps_axes_layers_and_channels_apart(source):
    data, colours = (unit_data((2, 3, 20, 50)) * 200).astype(np.uint8), (10, 200)
    margin = 30
    expected = np.empty(data.shape)
    for c, n in np.ndindex(2, 3):
        padded = np.pad(
            data[c, n].astype(float), ((0, 0), (margin, margin)), constant_values=colours[c]
        )
        expected[c, n] = ndimage.spline_filter(padded, mode="grid-wrap")[:, margin:-margin]
    options = {"address": ("wrap", "border"), "border_color": colours}
    if source == "array":
        array = nt.to_cuda_array(data, channel_axis=0, layered=True)
        result = np.moveaxis(nt.interp.prefilter(array, **options).copy_to_host(), -1, 0)
    else:
        given = {
            "host": data,
            "device": cuda.to_device(data),
            "strided": cuda.to_device(np.asfortranarray(data)),
        }
        result = nt.interp.prefilter(
            given[source], channel_axis=0, layered=True, **options
        ).copy_to_host()
    assert result.dtype == np.float32
    assert_allclose(result, expected, rtol=0, atol=1e-3)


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
