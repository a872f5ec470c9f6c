"""A volume that is kept as a stack of layers behaves as a 3D texture."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex_tests.kernels.interp_support import (
    BORDER,
    PADDING,
    interpolated,
    points,
    reference,
    texture,
    unit_data,
)
from numbatex_tests.support import MODES, each, run_python, run_rows

pytestmark = pytest.mark.backend
MIXED = [
    ("border", "clamp", "clamp"),
    ("border", "mirror", "wrap"),
    ("border", "border", "wrap"),
    ("wrap", "clamp", "border"),
]


def padded(data, modes, margin):
    for axis, mode in enumerate(modes):
        widths = [(margin * (a == axis),) * 2 for a in range(3)]
        colour = {"constant_values": BORDER} if mode == "border" else {}
        data = np.pad(data, widths, PADDING[mode], **colour)
    return data


@pytest.mark.parametrize("modes", [(mode,) * 3 for mode in MODES] + MIXED, ids="/".join)
@pytest.mark.parametrize(
    ("name", "order", "tolerance"),
    [("linear", 1, 2e-6), ("cubic", 3, 2e-6), ("cubic_fast", 3, 0.02)],
)
def test_against_scipy_inside_and_outside(modes, name, order, tolerance):
    normalized = "wrap" in modes or "mirror" in modes
    for shape in [(6, 7, 9), (1, 2, 3), (2, 3, 1), (3, 1, 2)]:
        data, (columns, indices) = unit_data(shape), points(shape, normalized, -0.7, 1.7, 40)
        result = interpolated(name, texture(data, modes, normalized, sliced=True), columns)
        expected = reference(padded(data, modes, 12), indices + 12, "clamp", order)
        assert_allclose(result, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("modes", MIXED, ids="/".join)
def test_subscripts_and_shape(modes):
    data, (z, y, x) = unit_data((2, 3, 4)), np.indices((6, 7, 8)).reshape(3, -1) - 2
    tex = texture(data, modes, sliced=True)
    assert_array_equal(each("t[z, y, x]", t=tex, z=z, y=y, x=x), padded(data, modes, 2).ravel())
    assert each("t.shape", 3, t=tex).tolist() == [[2, 3, 4]] and tex.shape == (2, 3, 4)


@pytest.mark.parametrize("channels", [2, 4])
def test_channels_and_gradients(channels):
    z, y, x = np.indices((6, 6, 6))
    data = np.stack([(2 * x + 3 * y + 5 * z) * c for c in range(1, channels + 1)], -1)
    tex = nt.Texture(data, channel_axis=-1, dtype=np.int16, sliced=True)
    outputs = [f"v[{i}][{channels - 1}]" for i in range(4)]
    for name in ("linear_and_gradient", "cubic_and_gradient"):
        result = run_rows(f"v = nt.interp.{name}(t, 2.75, 3.0, 2.5)", outputs, t=tex)
        assert_allclose(result[0] / channels, [4.5 + 7.5 + 10, 2, 3, 5], rtol=1e-6)


def test_its_array_is_an_ordinary_layered_one():
    data = unit_data((3, 4, 5))
    array = nt.Texture(data * 0, sliced=True).array
    tex = nt.Texture(array, sliced=True)
    array.copy_from(data)
    result = each("(nt.tex2DLayered(l, 1.5, 2.5, 1), t[1, 2, 1])", 2, l=nt.Texture(array), t=tex)
    assert (result == data[1, 2, 1]).all()


def test_sets_and_copies():
    members = [nt.Texture(np.full((n, 2, 2), n, "f4"), sliced=True) for n in (1, 3)]
    textures = copy.deepcopy(nt.TextureSet(members))
    reads = "(nt.interp.linear(ts[i], 1, 1, 1), ts[i].shape[0])"
    assert each(reads, 2, ts=textures, i=[0, 1, 2]).tolist() == [[1, 1], [3, 3], [0, 1]]


def test_a_plain_3d_texture_gets_advice_once_and_a_sliced_one_none():
    source = """
    import warnings, numpy as np, numbatex as nt
    from numba.core.errors import NumbaPerformanceWarning
    from numbatex_tests.support import each
    for name, sliced in [("linear", True), ("linear", False), ("cubic", False)]:
        tex = nt.Texture(np.ones((2, 2, 2), "f4"), sliced=sliced)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            each(f"nt.interp.{name}(t, 1, 1, 1)", t=tex)
        advice = [w for w in caught if "sliced=True" in str(w.message)]
        print(sum(issubclass(w.category, NumbaPerformanceWarning) for w in advice))
    """
    assert run_python(source).split() == ["0", "1", "0"]
