"""``nt.interp`` on plain arrays, and its adjoints."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numbatex as nt
from numbatex_tests.kernels.interp_support import (
    BORDER,
    SHAPES,
    points,
    reference,
    unit_data,
)
from numbatex_tests.support import MLIR, MODES, SIMULATED, cuda, define, each, run_rows

pytestmark = pytest.mark.backend
BASES = ["linear", "cubic", "catmull_rom"]
WILD = [np.nan, np.inf, -np.inf, 3e38, -1e12, 2.0**31, -(2.0**31), 2.0**32 + 1]


def sampled(name, data, columns, mode, colour=BORDER, outputs=("v",)):
    call = f"nt.interp.{name}(a, {', '.join(columns)}, address={mode!r}, border_color=c)"
    return run_rows(f"v = {call}", outputs, a=cuda.to_device(data), c=colour, **columns).squeeze()


def scattered(name, array, values, columns, mode):
    call = f"nt.interp.{name}_adjoint(a, v, {', '.join(columns)}, address={mode!r})"
    run_rows(call, a=array, v=values, **columns)
    return array.copy_to_host()


def extents_and_spans(shape):
    """Tiny arrays, and points both far outside a larger one and well inside it."""
    tiny = [(extents[: len(shape)], (-1.2, 2.2)) for extents in [(1, 2, 3), (2, 3, 1), (3, 1, 2)]]
    return [*tiny, (shape, (-1.2, 2.2)), (shape, (-0.1, 1.1)), (shape, (0.3, 0.7))]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("name", "order"), [("linear", 1), ("cubic", 3)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-6), ("f8", 1e-12)])
def test_against_scipy_inside_and_outside(shape, mode, name, order, dtype, tolerance):
    for extents, span in extents_and_spans(shape):
        data = np.random.default_rng(0).random(extents).astype(dtype)
        columns, indices = points(extents, False, *span, count=20)
        expected = reference(data, indices, mode, order)
        assert_allclose(sampled(name, data, columns, mode), expected, rtol=0, atol=tolerance)


def test_a_mode_for_each_axis_in_numpy_order():
    data, (columns, indices) = unit_data((4, 5)), points((4, 5), False)
    expected = reference(np.tile(data, (5, 1)), indices + np.array([[8], [0]]), "border", 1)
    assert_allclose(sampled("linear", data, columns, ("wrap", "border")), expected, atol=2e-6)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2"])
def test_every_real_dtype(dtype):
    top = 1 if dtype == "?" else 1000 if dtype == "f2" else np.iinfo(dtype).max
    data = np.array([0 if dtype[0] in "?u" else -top, top, top], dtype)
    precision = np.float64 if dtype[-1] == "8" else np.float32
    result = sampled("linear", data, {"x": np.float32([0.5, 1.25, 1.5])}, "clamp")
    low, high = data[:2].astype(precision).astype(float)
    assert_allclose(result, [low, low / 4 + high * 0.75, high], rtol=np.finfo(precision).eps)


@pytest.mark.parametrize(("dtype", "tolerance"), [("c8", 2e-6), ("c16", 1e-12)])
def test_complex_values_and_gradients(dtype, tolerance):
    parts, (columns, indices) = unit_data((2, 7, 9)), points((7, 9), False, -0.2, 1.2)
    data = (parts[0] + 1j * parts[1]).astype(dtype)
    outputs = ["v[0].real", "v[0].imag", "v[2].imag"]
    result = sampled("cubic_and_gradient", data, columns, "border", BORDER * (1 + 1j), outputs)
    expected = [reference(part, indices, "border", 3) for part in parts]
    assert_allclose(result.T[:2], expected, rtol=0, atol=tolerance)
    step = np.array([[1e-6], [0]])
    above, below = (reference(parts[1], indices + d, "border", 3) for d in (step, -step))
    assert_allclose(result[:, 2], (above - below) / 2e-6, rtol=0, atol=2e-6)


def test_a_strided_argument():
    data, (columns, indices) = unit_data((7, 12)), points((3, 4), False)
    result = each("nt.interp.linear(a, x, y)", a=cuda.to_device(data)[1::2, ::3], **columns)
    assert_allclose(result, reference(data[1::2, ::3], indices, "clamp", 1), rtol=0, atol=2e-6)


def test_catmull_rom_reproduces_a_quadratic():
    y, x = np.indices((7, 9)) + 0.5
    columns, _ = points((7, 9), False, 0.25, 0.75)
    u, v = (columns[name].astype(float) for name in "xy")
    result = sampled("catmull_rom", x * x - 2 * x * y, columns, "clamp")
    assert_allclose(result, u * u - 2 * u * v, rtol=0, atol=1e-12)


@pytest.mark.parametrize("view", ["[1]", "[:, :, 2]", "[::-1, 1, ::2]", "[1:, ::-2, 0]"])
def test_views_and_fortran_order(view):
    if MLIR and "::" in view:
        pytest.skip("numba-cuda-mlir 0.6.1 gets a slice with a step wrong in a kernel")
    data = unit_data((5, 6, 7))
    part = eval(f"data{view}")
    columns, indices = points(part.shape, False, -0.3, 1.3)
    for order in "CF":
        array = cuda.to_device(np.asarray(data, order=order))
        result = each(f"nt.interp.cubic(a{view}, x, y, address='mirror')", a=array, **columns)
        assert_allclose(result, reference(part, indices, "mirror", 3), rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    "memory", ["nt.shared_array(np.float32, 12)", "cuda.local.array(12, np.float32)"]
)
def test_shared_and_local_arrays(memory):
    source = f"""
    def kernel(out):
        a = {memory}
        for i in range(12):
            a[i] = i
        nt.interp.linear_adjoint(a, 8, 5.75)
        out[0], out[1], out[2] = a[5], a[6], nt.interp.linear(a, 0.25, address="wrap")
    """
    out = cuda.device_array(3)
    cuda.jit(define(source))[1, 1](out)
    assert out.copy_to_host().tolist() == [5 + 6, 6 + 2, 11 / 4]


@pytest.mark.parametrize("shape", [(19,), (5, 17), (5, 6, 16)])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", BASES)
def test_the_adjoint_is_the_transpose(shape, mode, name):
    precisions = [("f4", 1e-5), ("f8", 1e-12)][: 1 if name == "catmull_rom" else 2]
    for (extents, span), (dtype, tolerance) in itertools.product(
        extents_and_spans(shape), precisions
    ):
        u, (columns, _) = unit_data(extents).astype(dtype), points(extents, False, *span, count=12)
        v = unit_data(12, 2).astype(dtype)
        back = scattered(name, cuda.to_device(np.zeros_like(u)), v, columns, mode)
        forward = sampled(name, u, columns, mode, 0.0)
        assert np.vdot(u.astype(float), back) == pytest.approx(forward @ v, rel=tolerance)


@pytest.mark.parametrize("name", ["linear", "cubic"])
@pytest.mark.parametrize("dtype", ["f4", "c8", "c16", "f2"])
def test_each_alignment_of_a_row_gets_its_own_weights(name, dtype):
    """The rows of the first view take vector atomics where there are any, and the second's none."""
    weights = {"linear": [0, 0.5, 0.5, 0], "cubic": np.array([1, 23, 23, 1]) / 48}[name]
    value, rows = 48 * (1 - 2j if "c" in dtype else 1), np.arange(20)
    expected = np.zeros((20, 23), dtype)
    for row in rows:
        expected[row, row : 4 + row] = np.multiply(weights, value)
    for view, part in (("[i, 1:24]", np.s_[:, 1:24]), ("[i, 2:48:2]", np.s_[:, 2:48:2])):
        array = cuda.to_device(np.zeros((20, 52), dtype))
        run_rows(f"nt.interp.{name}_adjoint(a{view}, v, i + 2)", a=array, v=value, i=rows)
        result = array.copy_to_host()
        assert_allclose(result[part], expected, rtol=1e-3 if dtype == "f2" else 1e-6)
        result[part] = 0
        assert not result.any()


@pytest.mark.parametrize("name", BASES)
def test_a_nan_reaches_only_the_taps_that_have_weight(name):
    array, columns = cuda.to_device(np.zeros((9, 16), "f4")), {"x": [7.5], "y": [4.5]}
    touched = np.isnan(scattered(name, array, np.float32([np.nan]), columns, "clamp"))
    reach = int(name == "cubic")
    assert touched[4 - reach : 5 + reach, 7 - reach : 8 + reach].all()
    assert touched.sum() == (1 + 2 * reach) ** 2


def test_many_threads_lose_no_update():
    @cuda.jit
    def kernel(array):
        for _ in range(8):
            nt.interp.linear_adjoint(array, 4, 8.25)

    array, blocks = cuda.to_device(np.zeros(16, "f4")), 2 if SIMULATED else 512
    kernel[blocks, 32](array)
    assert array.copy_to_host()[7:9].tolist() == [blocks * 256, blocks * 768]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_no_coordinate_reaches_outside_a_view(mode, precision):
    pairs = itertools.product([*WILD, -0.6, 0.2, 2.4, 6.5, 11.7], repeat=2)
    (x, y), guarded = np.array(list(pairs), precision).T, np.full((9, 24), np.nan, np.float32)
    guarded[2:7, 6:18] = 1
    call = f"(a[2:7, 6:18], {{}}x, y, address={mode!r}{{}})"
    read = "nt.interp.cubic" + call.format("", ", border_color=1")
    assert (each(read, a=cuda.to_device(guarded), x=x, y=y) == 1).all()
    array = cuda.to_device(np.zeros_like(guarded))
    run_rows("nt.interp.cubic_adjoint" + call.format("1, ", ""), a=array, x=x, y=y)
    result = array.copy_to_host()
    assert not result[np.isnan(guarded)].any()
    assert 0 < result.sum() < len(x) if mode == "border" else result.sum() == pytest.approx(len(x))


@pytest.mark.parametrize("mode", MODES)
def test_an_empty_array_is_never_touched(mode):
    array, view = cuda.to_device(np.ones((4, 4), "f4")), f"a[2:2], {{}}x, x, address={mode!r}"
    statement = f"nt.interp.cubic_adjoint({view.format('1, ')})"
    read = f"nt.interp.linear({view.format('')}, border_color=7)"
    assert (run_rows(statement, [read], a=array, x=[0, 0.5, 1.0, np.nan]) == 7).all()
    assert (array.copy_to_host() == 1).all()


@pytest.mark.gpu
def test_an_array_of_over_two_billion_elements():
    if cuda.current_context().get_memory_info().free < 12 * 2**30:
        pytest.skip("needs 12 GiB of device memory")
    flat = cuda.device_array(2049 * 2**20, np.float32)
    flat[-8:].copy_to_device(np.arange(8, dtype="f4"))
    statement = "nt.interp.linear_adjoint(b, 8, 1019.0, 1023.5, 2048.5)"
    reads = ["nt.interp.linear(a, a.size - 5.0)", "nt.interp.linear(b, 1023, 2000, 3000)"]
    result = run_rows(statement, reads, a=flat, b=flat.reshape(2049, 1024, 1024))
    assert result.tolist() == [[2.5 + 4, 6.5]]


@pytest.mark.simulator
def test_the_sanitizer_knows_that_an_adjoint_is_atomic_and_a_sample_is_a_read():
    @cuda.jit
    def kernel(out, barrier):
        tile = nt.shared_array(np.float32, 16)
        tile[cuda.threadIdx.x :: 2] = 0
        cuda.syncthreads()
        nt.interp.cubic_adjoint(tile, 3, 8.5)
        if barrier:
            cuda.syncthreads()
        out[0] = nt.interp.linear(tile, 8.5)

    out = cuda.device_array(1)
    with nt.sanitize():
        kernel[1, 2](out, True)
        assert out.copy_to_host()[0] == pytest.approx(4)
        with pytest.raises(nt.SanitizerError, match=r"data race.*atomically updates"):
            kernel[1, 2](out, False)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_threads_that_add_to_the_same_texels(dtype):
    """Some threads sit out, and some take a view that starts at the same element."""
    rng, count = np.random.default_rng(0), 500
    x, y = rng.uniform(6, 9, count).astype("f4"), rng.uniform(0.5, 2, count).astype("f4")
    values, steps = rng.random(2 * count, np.float32).view(dtype)[:count], rng.integers(0, 3, count)
    array, expected = cuda.to_device(np.zeros((6, 16), dtype)), np.zeros((6, 16), complex)
    statement = "if step: nt.interp.linear_adjoint(a[::step], v, x, y)"
    run_rows(statement, a=array, v=values, x=x, y=y, step=steps)
    for value, step, u, v in zip(values[steps > 0], steps[steps > 0], x[steps > 0], y[steps > 0]):
        down, across = (
            np.maximum(1 - abs(np.arange(n) + 0.5 - c), 0) for n, c in ((6 // step, v), (16, u))
        )
        expected[::step] += value * np.outer(down, across)
    assert_allclose(array.copy_to_host(), expected, 1e-5, 1e-5)
