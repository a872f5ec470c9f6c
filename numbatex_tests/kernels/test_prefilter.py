"""``prefilter`` solves for the coefficients under the extension that the sampler applies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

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
from numbatex_tests.support import MODES, cuda, each

pytestmark = pytest.mark.backend


def solved(data, modes, colour=0.0):
    """The coefficients, from a dense solve along each axis in double precision."""
    result = data.astype(np.result_type(data, np.float64)) - colour
    for axis, mode in modes.items():
        padded = np.pad(np.eye(data.shape[axis]), ((1, 1), (0, 0)), PADDING[mode])
        sampling = (padded[:-2] + 4 * padded[1:-1] + padded[2:]) / 6
        result = np.moveaxis(np.tensordot(linalg.inv(sampling), result, (1, axis)), 0, axis)
    return result + colour


def recursion(lines, mode, run, margin):
    """One pass along the first axis in NumPy, rounding at each step as the library does."""
    count, pole, colour = len(lines), 3**0.5 - 2, np.full_like(lines[:1], BORDER)
    period = {"wrap": [lines], "border": [lines, colour, 2 * colour - lines[::-1], colour]}
    period, runs = np.concatenate(period.get(mode, [lines, lines[::-1]])), []
    for first in range(0, count, run):
        values = period[np.arange(first - margin, first + run + margin) % len(period)]
        for _ in ("forwards", "backwards"):
            values[0] *= 1 / (1 - pole)
            for k in range(1, len(values)):
                values[k] += values[k - 1] * pole
            values = values[::-1]
        runs.append(values[margin:-margin] * (1 - pole) ** 2)
    return np.concatenate(runs)[:count]


def at_centres(shape):
    indices = np.indices(shape).reshape(len(shape), -1)[:, :: 1 + np.prod(shape) // 100]
    return dict(zip("xyz", (indices[::-1] + 0.5) / np.array(shape[::-1])[:, None])), tuple(indices)


@pytest.mark.parametrize("shape", [(1,), (2, 3), (70,), (100, 64), (77, 41, 9), (3, 90, 3)])
@pytest.mark.parametrize("mode", MODES)
def test_the_spline_passes_through_every_sample(shape, mode):
    data, modes = unit_data(shape), dict.fromkeys(range(len(shape)), mode)
    coefficients = nt.interp.prefilter(data, address=mode, border_color=BORDER)
    assert_allclose(coefficients.copy_to_host(), solved(data, modes, BORDER), rtol=0, atol=1e-5)
    tex, (columns, indices) = texture(coefficients, mode), at_centres(shape)
    assert_allclose(interpolated("cubic", tex, columns), data[indices], rtol=0, atol=1e-5)
    columns, indices = points(shape, True)
    result = interpolated("cubic", tex, columns)
    assert_allclose(interpolated("cubic_fast", tex, columns), result, rtol=0, atol=0.02)
    if mode in ("wrap", "mirror"):
        assert_allclose(result, reference(data, indices, mode, 3, True), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("dtype", "run", "margin"), [("f4", 32, 12), ("f8", 16, 28)])
@pytest.mark.parametrize("mode", MODES)
def test_every_device_gives_the_same_bits(mode, dtype, run, margin):
    data = unit_data((101, 96)).astype(dtype)
    expected = recursion(recursion(data, mode, run, margin).T, mode, 8, margin).T
    found = nt.interp.prefilter(data, address=mode, border_color=BORDER, out=np.empty_like(data))
    assert_array_equal(found, expected)


def test_edge_samples_with_default_options():
    data = np.array([10, 0, 0, 0, 0, 0, 0, 10], np.float32)
    tex = nt.Texture(nt.interp.prefilter(data))
    assert_allclose(each("nt.interp.cubic(t, i + 0.5)", t=tex, i=np.arange(8)), data, atol=1e-5)
    ones = nt.Texture(nt.interp.prefilter(np.ones((5, 6)), address="border"), address="border")
    assert each("nt.interp.cubic(t, 0.5, 0.5)", t=ones) == pytest.approx(1, abs=1e-6)


def test_a_border_that_is_not_finite_does_not_spread_inward():
    result = nt.interp.prefilter(np.ones(9), address="border", border_color=np.nan)
    assert_allclose(result.copy_to_host(), solved(np.ones(9), {0: "border"}), atol=1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_it_is_its_own_transpose(mode):
    u, v = (unit_data((2, 37, 50), seed) - 0.5 for seed in range(2))
    pu, pv = (nt.interp.prefilter(a, address=mode).copy_to_host().astype(float) for a in (u, v))
    assert np.vdot(pu, v) == pytest.approx(np.vdot(u, pv), rel=1e-5)


@pytest.mark.parametrize("mode", ["border", "wrap"])
@pytest.mark.parametrize("place", [np.copy, cuda.to_device])
def test_double_precision_only_when_out_is_double(mode, place):
    data = np.random.default_rng(0).random((90, 80))
    assert nt.interp.prefilter(place(data)).dtype == np.float32
    out = place(np.zeros_like(data))
    assert nt.interp.prefilter(place(data), address=mode, border_color=0.1, out=out) is out
    result = out if isinstance(out, np.ndarray) else out.copy_to_host()
    assert_allclose(result, solved(data, {0: mode, 1: mode}, 0.1), rtol=0, atol=1e-13)


@pytest.mark.parametrize("slab_bytes", [None, 1])
@pytest.mark.parametrize("shape", [(70,), (70, 12), (70, 5, 9)])
def test_out_may_be_any_array_or_the_data_itself(shape, slab_bytes, monkeypatch):
    if slab_bytes:
        monkeypatch.setattr("numbatex.resamplers.prefilter._SLAB_BYTES", slab_bytes)
    data = unit_data(shape)
    expected = solved(data, dict.fromkeys(range(data.ndim), "clamp"))
    device, array = cuda.to_device(data), nt.to_cuda_array(data)
    for source, out, tolerance in [
        (device, cuda.device_array(shape, "f4"), 1e-5),
        (device, cuda.device_array(shape, "f4", order="F"), 1e-5),
        (device, cuda.device_array(shape, "f2"), 4e-3),
        (data, nt.CudaArray(shape, "f4", layered=len(shape) == 3), 1e-5),
        (device, device, 1e-5),
        (array, array, 1e-5),
    ]:
        result = nt.interp.prefilter(source, out=out).copy_to_host()
        assert_allclose(result, expected, rtol=0, atol=tolerance)


def test_a_cuda_array_as_out_takes_the_channels_from_any_axis():
    data, out = unit_data((3, 9, 20)), nt.CudaArray((9, 20), "f4", channels=3)
    nt.interp.prefilter(data, channel_axis=0, address="border", border_color=(1, 2, 3), out=out)
    expected = solved(data, {1: "border", 2: "border"}, np.array([1, 2, 3])[:, None, None])
    assert_allclose(np.moveaxis(out.copy_to_host(), -1, 0), expected, rtol=0, atol=1e-5)


def test_complex_data():
    data = unit_data((2, 9, 40)) + 1j * unit_data((2, 9, 40), 1)
    options = {"address": "border", "channel_axis": 0, "border_color": (1j, 2 - 3j)}
    result = nt.interp.prefilter(cuda.to_device(data.astype(complex)), **options).copy_to_host()
    expected = solved(data, {1: "border", 2: "border"}, np.array([1j, 2 - 3j])[:, None, None])
    assert result.dtype == np.complex64
    assert_allclose(result, expected, rtol=0, atol=2e-5)
    array = nt.interp.prefilter(data[0], out=nt.CudaArray((9, 40), np.complex64))
    assert_allclose(array.copy_to_host(), solved(data[0], {0: "clamp", 1: "clamp"}), atol=1e-5)


@pytest.mark.parametrize(
    ("out", "error", "words"),
    [
        (np.ones(5, "f4"), ValueError, r"shape \(5,\): it must be the data's, \(4,\)"),
        (np.ones(4, "i4"), TypeError, "out is int32.*pass a float32 array"),
        (np.broadcast_to(np.float32(1), 4), ValueError, "read-only"),
    ],
)
def test_a_wrong_out_is_refused_and_left_as_it_was(out, error, words):
    with pytest.raises(error, match=words):
        nt.interp.prefilter(np.zeros(4), out=out)
    assert (out == 1).all()


@pytest.mark.parametrize("source", ["host", "device", "strided", "array"])
def test_prefilter_keeps_axes_layers_and_channels_apart(source):
    data, colours = (unit_data((2, 3, 20, 50)) * 200).astype(np.uint8), (10, 200)
    expected = solved(data, {2: "wrap", 3: "border"}, np.reshape(colours, (2, 1, 1, 1)))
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
