"""A GPU's reductions and sums: its plans on the stand-in, and its programs thread by thread."""

import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex.shaders import sums, sweeps
from numbatex.shaders.outputs import Options
from numbatex_tests.shaders import test_batches as batches
from numbatex_tests.shaders import test_reductions as reductions
from numbatex_tests.shaders import test_sums as adding
from numbatex_tests.shaders.support import function_from
from numbatex_tests.standin.libraries import MAKERS, CupyArray, Tensor, settled


@pytest.fixture
def place(driver, monkeypatch):
    monkeypatch.setattr(sweeps, "_FEWEST_BLOCKS", 1)  # Each thread then makes several elements.
    driver.push(0)
    driver.current.cupy = driver.stream()

    def make(data):
        array = CupyArray(driver, np.array(data.T if np.isfortran(data) else data, order="C"))
        array.values = array.values.T if np.isfortran(data) else array.values
        return array

    return make


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("shape", "axis", "operation", "dtype"), reductions.CASES)
def test_reductions(driver, place, shape, axis, operation, dtype):
    data = reductions.values(shape, dtype)
    array = place(data)
    found = reductions.element(array, shape=shape, reduce=operation, axis=axis)
    reductions.check(settled(driver, found), data, axis, operation)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("library", MAKERS)
def test_channels_in_any_library_on_a_named_stream(driver, library):
    driver.push(0)
    data = reductions.values((6, 7), "f4")
    array, side = MAKERS[library](driver, data), driver.stream()
    found = reductions.pair(array, shape=(6, 7), reduce="max", axis=0, stream=side)
    assert_array_equal(settled(driver, found).T, [data.max(0), -data.min(0)])


@pytest.mark.sampled(0)
def test_several_blocks_along_several_axes(driver, place, monkeypatch):
    monkeypatch.setattr(sweeps.on_gpu, "__defaults__", (12,))
    data = reductions.values((41, 2, 19, 70), "f4")
    array = place(data)
    found = reductions.element(array, shape=data.shape, reduce="sum", axis=(0, 2, 3))
    reductions.check(settled(driver, found), data, (0, 2, 3), "sum")


@pytest.mark.sampled(0)
def test_a_texture_and_no_elements(driver, place):
    data = reductions.values((6, 8), "f4")
    array = place(data)
    texture = nt.Texture(array)
    found = reductions.element(texture, shape=(6, 8), reduce="min")
    assert settled(driver, found) == data.min()
    found = reductions.element(array, shape=(0, 8), reduce="sum", axis=0)
    assert settled(driver, found).tolist() == [0] * 8


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("name", "order", "deterministic"), adding.VARIANTS)
def test_statements(driver, place, name, order, deterministic):
    adding.check_statement(name, place, partial(settled, driver), order, deterministic)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("name", ["read", "an adjoint", "a field"])
def test_terms_that_cannot_wait_are_not_lost(driver, place, name):
    adding.check_carried(name, place, partial(settled, driver), 300)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("bins", "options"), [(8, {}), (70, {"reduce": "sum"}), (8, {"deterministic": True})]
)
def test_a_joint_histogram(driver, place, bins, options):
    a, b = adding.pictures((20, 90), bins)
    given = place(a), place(b), nt.Output((bins, bins))
    own, counts = adding.joint_histogram.run(given, None, Options(a.shape, None, None, **options))
    assert_allclose(settled(driver, own), a.sum(dtype=float) if "reduce" in options else a, 1e-7)
    assert_allclose(settled(driver, counts), adding.joint_histogram_of(a, b, bins), 1e-6, 1e-5)


@pytest.mark.sampled(0)
def test_a_threads_float32_sum_is_compensated(driver, place):
    shader = nt.shader(function_from("for _ in range(10**5): a[0] += v[at]\n", "v, a"))
    term = place(np.full(1, 0.1, np.float32))
    assert_allclose(settled(driver, shader(term, nt.Output(1), shape=1)), 1e4, rtol=2e-7)


@pytest.mark.sampled(0)
def test_the_deterministic_mode_ignores_the_order_and_repeats_no_effect(driver, place, monkeypatch):
    monkeypatch.setattr(sums, "_MOST_ELEMENTS", 10)
    body = "a[k[at]] += v[at]\n visits[at] += 1\n return v[at] + 1"
    shader, (v, k), found = (
        nt.shader(function_from(body, "v, k, a, visits")),
        adding.inputs(),
        set(),
    )
    v = v * 10.0 ** (np.arange(len(v)) % 30 - 15)
    for order in (slice(None), slice(None, None, -1)):
        given = place(v[order]), place(k[order]), nt.Output(3000, "f8"), nt.Output(len(v), "i4")
        options = Options(None, None, None, deterministic=True)
        same, totals, visits = (settled(driver, x) for x in shader.run(given, given[0], options))
        assert (same == v[order] + 1).all() and (visits == 1).all()
        found.add(totals.tobytes())
    assert len(found) == 1
    assert (abs(totals[:40] - np.bincount(k, v)) <= 1e-14 * np.bincount(k, abs(v))).all()


@pytest.mark.sampled(0)
def test_bfloat16_is_read_summed_and_stored(driver):
    class Narrow(Tensor):
        dtype = "torch.bfloat16"

    driver.push(0)
    ones, total, out = (Narrow(driver, np.full(n, 0x3F80, np.int16)) for n in (1000, 1, ()))
    shader = nt.shader(function_from("b[0] += a[at]\n return 2 * a[at]", "a, b"))
    shader(ones, total, shape=1000, reduce="sum", out=out)
    found = [(settled(driver, x).astype("i4") << 16).view("f4").item() for x in (total, out)]
    assert found == [1000, 2000]  # The nearest to 1001 has only 8 bits.


@pytest.mark.sampled(0)
@pytest.mark.parametrize("reduce", [None, "sum"])
def test_a_hidden_batch_axis(driver, place, reduce):
    batches.check(place, partial(settled, driver), (2, 3, 4, 17), reduce)


@pytest.mark.sampled(0)
def test_the_first_of_two_runs_makes_no_swap(driver, place):
    adding.check_changes_in_any_order(place, partial(settled, driver))


def test_a_surface_is_filled_beside_a_sum(driver, place):
    data, surface = np.arange(12, dtype="f4").reshape(3, 4), nt.Surface(np.zeros((3, 4), "f4"))
    shader, array = nt.shader(function_from("b[0] += a[at]\n return a[at]", "a, b")), place(data)
    _, total = shader(array, nt.Output(1), out=surface)
    assert settled(driver, total) == 66
    assert_array_equal(surface.array.copy_to_host(), data)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_dropped_result_outlives_its_kernel_on_a_named_stream(driver, library):
    driver.push(0)
    array, side = MAKERS[library](driver, np.float32([1, 3, 2])), driver.stream()
    shader = nt.shader(function_from("b[at] = a[at]\n return a[at]", "a, b"))
    own, other = shader(array, nt.Output(3), shape=3, stream=side)
    own = weakref.ref(own)
    assert own() is not None
    assert settled(driver, other).tolist() == [1, 3, 2]


def test_a_host_array_that_is_too_large_to_pass_by_value(driver, place):
    with pytest.raises(TypeError, match=r'65 elements.*at most 64.*device="cuda"'):
        nt.shader(lambda at, a, b: a[at] + b[at])(place(np.ones(3)), np.ones(65), shape=3)
