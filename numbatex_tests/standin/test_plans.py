"""A repeated call of nt.ndimage plays a plan, which must miss nothing that differs."""

import gc
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_allclose

import numbatex as nt
from numbatex import ndimage
from numbatex.interp import frameworks
from numbatex.ndimage import direct
from numbatex.workspaces import textures
from numbatex_tests.standin.libraries import CupyArray, Tensor, settled

RNG = np.random.default_rng(0)
DATA = RNG.random((40, 48), np.float32)


@pytest.fixture(params=["torch", "cupy"])
def place(request, driver):
    """Makes one library's arrays. Its current stream is ``driver.side``."""
    driver.side, alive = driver.stream(), []
    setattr(driver.current, request.param, driver.side)

    def make(data):
        alive.append({"torch": Tensor, "cupy": CupyArray}[request.param](driver, data))
        return alive[-1]

    return make


@pytest.fixture
def general_calls(monkeypatch):
    """It gains an item for each call that plays no plan."""
    calls, general = [], direct.Call
    monkeypatch.setattr(direct, "Call", lambda *given: calls.append(None) or general(*given))
    return calls


@pytest.fixture
def with_textures(driver, monkeypatch):
    driver.attributes["TEXTURE_ALIGNMENT"] = 256
    monkeypatch.setattr("numbatex.ndimage.resampler._WORTH_A_TEXTURE", 1)


@pytest.mark.parametrize(("order", "dtype"), [(1, "f4"), (3, "f4"), (1, "c8")])
@pytest.mark.parametrize("how", ["new", "output", "prepared"])
def test_new_data_and_a_new_map_each_time(driver, place, general_calls, order, dtype, how):
    for angle in (10.0, 25.0, -70.0):
        data = RNG.random((40, 96), np.float32).view("c8")
        data = data if dtype == "c8" else data.real.copy()
        given = ndimage.prepare(place(data), order) if how == "prepared" else place(data)
        output = place(data * 0) if how == "output" else None
        found = ndimage.rotate(given, angle, reshape=False, output=output, order=order)
        del given
        gc.collect(0)
        assert driver.side.queue and (output is None or found is output)
        expected = theirs.rotate(data, angle, reshape=False, order=order)
        assert_allclose(settled(driver, found), expected, atol=2e-5)
    assert len(general_calls) == 1


def test_coordinates_and_a_dtype_for_the_result(driver, place, general_calls):
    for _ in range(3):
        points = RNG.random((2, 9, 7), np.float32) * 60 - 5
        found = ndimage.map_coordinates(place(DATA), place(points), np.float64, order=1)
        expected = theirs.map_coordinates(DATA, points, np.float64, order=1)
        assert found.dtype == np.float64
        assert_allclose(settled(driver, found), expected, atol=1e-6)
    assert len(general_calls) == 1


@pytest.mark.sampled(1)
def test_maps_of_one_form_that_need_different_kernels(driver, place):
    data = DATA.copy()
    data[3, 4] = np.nan  # It spreads along only the axes that move.
    for amounts in [(0.5, 0.5), (0.0, 0.5), (0.5, 0.0), (0.0, 0.0), (2.0**40, 0.5)] * 2:
        found = settled(driver, ndimage.shift(place(data), amounts, order=1))
        clean = ~np.isnan(expected := theirs.shift(data, amounts, order=1))
        assert_allclose(found[clean], expected[clean], atol=1e-6)


def test_options_that_compare_equal_are_told_apart(driver, place):
    for cval in (0.0, 0.0, -0.0, -0.0, np.nan, float("nan"), 7, np.array(8.0), np.array(9.0)):
        corner = settled(driver, ndimage.shift(place(DATA), 5.0, order=1, cval=cval))[0, 0]
        assert repr(float(corner)) == repr(float(cval))
    ndimage.shift(place(DATA), 5.0, order=1)
    with pytest.raises(TypeError):
        ndimage.shift(place(DATA), 5.0, order=1.0)
    prepared = ndimage.prepare(place(DATA), order=1)
    ndimage.shift(prepared, 5.0)
    with pytest.raises(ValueError, match="order=3 disagrees"):
        ndimage.shift(prepared, 5.0, order=3)
    prepared.close()
    with pytest.raises(nt.ClosedError):
        ndimage.shift(prepared, 5.0)


def test_an_output_that_overlaps_only_in_a_later_call(driver, place):
    expected, both = theirs.shift(DATA, 1.5, order=1), place(np.concatenate([DATA, DATA]))
    for source, out in (both[:40], place(DATA)), (both[:40], both[40:]), (both[:40], both[3:43]):
        ndimage.shift(source, 1.5, out, order=1)
        assert_allclose(settled(driver, out), expected, atol=1e-6)


def test_a_promoted_dtype_warns_each_time(place):
    for _ in range(3):
        with pytest.warns(UserWarning, match="promoting"):
            ndimage.shift(place(DATA.astype("c8")), 1.5, np.float32, order=1)


def test_a_tensor_that_comes_to_need_a_gradient_goes_to_autograd(driver, monkeypatch):
    tensor = Tensor(driver, DATA)
    ndimage.shift(tensor, 1.5, order=1), ndimage.shift(tensor, 1.5, order=1)
    tensor.requires_grad = True
    monkeypatch.setattr(frameworks, "_for_torch", Mock(side_effect=LookupError))
    with pytest.raises(LookupError):
        ndimage.shift(tensor, 1.5, order=1)


def test_the_prefilter_gives_the_datas_own_kind_of_array(driver, place):
    given = place(DATA[0])
    result = nt.interp.prefilter(given, address="wrap")
    assert type(result) is type(given)
    expected = theirs.spline_filter(DATA[0], mode="grid-wrap")
    assert_allclose(settled(driver, result), expected, atol=1e-5)


def test_a_plan_reuses_its_temporaries(driver, place):
    given, peaks, allocate = place(RNG.random((30, 30, 30), np.float32)), [], driver.allocate
    driver.runs_shaders = False
    ndimage.shift(given, 0.5), driver.run_all(), nt.free_unused()
    before = driver.used
    driver.allocate = lambda *what: [allocate(*what), peaks.append(driver.used)][0]
    ndimage.shift(given, 0.5), driver.run_all()
    assert max(peaks) - before < 3.1 * given.values.nbytes  # It holds the result, and two more.
    assert driver.used == before


@pytest.mark.parametrize("order", [1, 3])
def test_a_plans_texture_follows_its_array(driver, place, with_textures, general_calls, order):
    for first in (0, 0, 8, 1, 8):  # No texture can start at row 1.
        data = RNG.random((48, 48), np.float32)
        found = ndimage.shift(place(data)[first : first + 40], 0.5, order=order)
        expected = theirs.shift(data[first : first + 40], 0.5, order=order)
        assert_allclose(settled(driver, found), expected, atol=2e-5)
    assert len(general_calls) == 1
    # A temporary may come back at the same address, and so need no new texture.
    assert driver.calls["cuTexObjectCreate"] >= (4 if order == 1 else 1)


@pytest.mark.parametrize("room", [1024, 0])
@pytest.mark.parametrize("order", [1, 3])
def test_a_graph_outlives_any_number_of_later_calls(
    driver, place, with_textures, monkeypatch, order, room
):
    monkeypatch.setattr(textures, "_MOST_IN_GRAPHS", room)
    monkeypatch.setattr(textures, "_in_graphs", {})
    given, out = place(DATA * 0), place(DATA * 0)
    for _ in range(2):
        ndimage.shift(given, 0.5, out, order=order, prefilter=False)
    driver.side.graph = graph = []
    ndimage.shift(given, 0.5, out, order=order, prefilter=False)
    driver.side.graph = None
    for _ in range(40):
        ndimage.shift(place(DATA), 0.5, order=order, prefilter=False)
    nt.free_unused()
    given.values[...] = DATA
    for work in graph:
        work()
    assert_allclose(out.values, theirs.shift(DATA, 0.5, order=order, prefilter=False), atol=1e-6)


def test_a_graph_owns_the_temporaries_that_cupys_pool_would_hand_out_again(driver):
    side = driver.current.cupy = driver.stream()
    given, out = CupyArray(driver, DATA), CupyArray(driver, DATA)
    for _ in range(2):
        ndimage.shift(given, 0.5, out)
    driver.run_all()
    out.values[...], side.graph = 0, []
    ndimage.shift(given, 0.5, out)
    assert not side.queue  # The pool would have queued its frees there.
    for work in side.graph:
        work()
    assert_allclose(out.values, theirs.shift(DATA, 0.5), atol=2e-5)
