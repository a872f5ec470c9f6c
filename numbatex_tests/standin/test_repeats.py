"""A repeat serves a call that is like an earlier one, and must notice whatever differs."""

import sys
import weakref
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.ndimage as theirs
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex import ndimage
from numbatex.ndimage import functions, splines
from numbatex.runtime.launching import Function, PackedLaunch, Parameter
from numbatex.runtime.repeat_code import Code
from numbatex.shaders import frameworks
from numbatex.shaders.shader import Shader
from numbatex_tests.standin.libraries import MAKERS, CupyArray, Tensor, settled

DATA = np.random.default_rng(0).random((6, 8), np.float32)
#: After these, the next call is a repeat.
ROUNDS = range(4)


def mixed(at, a, pair, small):
    return a[at] * pair[0] + pair[1] * small[1]


def reversed_rows(at, a):
    return a[at[0], 7 - at[1]]


def fetched(at, tex):
    return tex[at]


@pytest.fixture
def general(driver, monkeypatch):
    """It counts the calls that no repeat has served."""
    driver.push(0)
    counter = Mock()
    for owner, name in (Shader, "run"), (functions, "call_for"), (splines, "call_for"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *x, real=real: counter() and real(*x))
    return counter


@pytest.mark.parametrize("library", ["torch", "cupy", "numba"])
def test_a_shader_takes_new_arrays_numbers_and_streams(driver, general, library):
    shader, make = nt.shader(mixed), MAKERS[library]
    for turn in range(6):
        if turn == 4:
            general.reset_mock()
            driver.current.torch = driver.current.cupy = side = driver.stream()
        a, out = make(driver, DATA + turn), make(driver, DATA)
        assert shader(a, (0.5 * turn, turn), np.float32([9, turn]), out=out) is out
        assert turn < 4 or side.queue
        assert_allclose(settled(driver, out), (DATA + turn) * 0.5 * turn + turn**2, 1e-6)
    assert not general.called


@pytest.mark.parametrize("make", [Tensor, CupyArray])
def test_a_shader_notices_another_form(driver, general, make):
    shader, small = nt.shader(mixed), np.float32([0, 1])
    tall = make(driver, np.concatenate([DATA, DATA + 1]))
    for _ in ROUNDS:
        shader(tall[:6], (2.0, 1), small, shape=(6, 8))
    found = shader(tall[::2], (2.0, 1), small, shape=(6, 8))
    assert_allclose(settled(driver, found), tall.values[::2] * 2 + 1, 1e-6)
    with pytest.raises(IndexError):
        shader(tall[:5], (2.0, 1), small, shape=(6, 8))
    with pytest.raises(TypeError, match="must be an integer"):
        shader(tall[:6], (2.0, 1), small, shape=(6.0, 8))
    with pytest.raises(TypeError, match="cannot take a NoneType"):
        shader(tall[:6], (2.0, None), small, shape=(6, 8))
    with cuda.gpus[1], pytest.raises(ValueError, match="is on device 0"):
        shader(tall[:6], (2.0, 1), small, shape=(6, 8))


def test_a_shader_notices_an_overlap_and_counts_its_writes(driver, general):
    shader, a, out = nt.shader(reversed_rows), Tensor(driver, DATA), Tensor(driver, DATA)
    for _ in ROUNDS:
        shader(a, out=out)
    assert out.version == len(ROUNDS)
    for flips in range(1, 4):
        assert_array_equal(settled(driver, shader(a, out=a)), DATA[:, :: (-1) ** flips])


def test_a_shader_notices_a_global_a_gradient_and_determinism(driver, general, monkeypatch):
    gain, a = 2.0, Tensor(driver, DATA)
    shader = nt.shader(lambda at, a: a[at] * gain)
    for gain in (2.0, 2.0, 2.0, 3.0, 3.0, 3.0):
        assert_allclose(settled(driver, shader(a, shape=(6, 8))), DATA * gain)
    general.reset_mock()
    torch = sys.modules["torch"]
    with monkeypatch.context() as patch:
        patch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
        driver.runs_shaders = False
        shader(a, shape=(6, 8))
    assert general.called
    a.requires_grad = True
    monkeypatch.setattr(frameworks, "for_torch", Mock(side_effect=LookupError))
    with pytest.raises(LookupError):
        shader(a, shape=(6, 8))


def test_a_shader_takes_a_new_texture_and_refuses_a_closed_one(driver, general):
    shader = nt.shader(fetched)
    for turn in range(5):
        general.reset_mock()
        with nt.Texture(CupyArray(driver, DATA + turn)) as tex:
            assert_array_equal(settled(driver, shader(tex, shape=(6, 8))), DATA + turn)
    assert not general.called
    with pytest.raises(nt.ClosedError):
        shader(tex, shape=(6, 8))
    assert type(shader(nt.Texture(Tensor(driver, DATA)), shape=(6, 8))) is Tensor


CALLS = {
    "shift": ([1.5, -0.5],),
    "affine_transform": (np.array([[0.9, 0.1, 1], [0, 1.1, -1]]),),
    "map_coordinates": ((DATA * 5, DATA[::-1] * 7),),
    "spline_filter1d": (),
}


@pytest.mark.parametrize("make", [Tensor, CupyArray])
@pytest.mark.parametrize("name", CALLS)
def test_ndimage_takes_new_arrays(driver, general, name, make):
    options = {"output": "float32"} if name == "spline_filter1d" else {"order": 1}
    for turn in range(5):
        general.reset_mock()
        given = CALLS[name]
        if name == "map_coordinates":
            given = ([make(driver, axis) for axis in given[0]],)
        found = getattr(ndimage, name)(data := make(driver, DATA + turn), *given, **options)
        expected = getattr(theirs, name)(data.values, *CALLS[name], **options)
        assert_allclose(settled(driver, found), expected, atol=1e-5)
    assert not general.called


@pytest.mark.parametrize("name", ["shift", "rotate"])
def test_ndimage_takes_a_new_amount_each_time(driver, general, name):
    data, options = CupyArray(driver, DATA), {"order": 1, "mode": "grid-wrap"}
    options |= {"reshape": False} if name == "rotate" else {}

    def check(number):
        amount = (number, 0.25) if name == "shift" else number
        found = getattr(ndimage, name)(data, amount, **options)
        expected = getattr(theirs, name)(DATA, amount, **options)
        assert_allclose(settled(driver, found), expected, atol=1e-5)

    for turn in range(5):
        general.reset_mock()
        check(1.3 + turn)
    assert not general.called
    for needs_another_plan in 0.0, 1e9 + 0.5, 2:
        check(needs_another_plan)
    with pytest.raises(ValueError, match="no rotation"):
        ndimage.rotate(data, np.nan, **options)


def test_ndimage_notices_a_change_to_any_other_argument(driver):
    data, matrix = CupyArray(driver, DATA), np.eye(2)

    def check(matrix, on_host, **options):
        for _ in ROUNDS:
            found = settled(driver, ndimage.affine_transform(data, matrix, order=1, **options))
            expected = theirs.affine_transform(DATA, on_host, order=1, **options)
            assert_allclose(found, expected, atol=1e-6)
            assert_array_equal(np.signbit(found), np.signbit(expected))

    check(matrix, matrix, offset=2.5, cval=0.0)
    check(matrix, matrix, offset=2.5, cval=-0.0)
    check(matrix, matrix, offset=1.5, cval=-0.0)
    check(matrix, matrix, offset=1.5, cval=-0.0, mode="nearest")
    matrix[0, 0] = 0.5
    check(matrix, matrix, offset=1.5, cval=-0.0, mode="nearest")
    on_gpu = CupyArray(driver, matrix)
    on_gpu.get = on_gpu.values.copy
    for on_gpu.values[1, 1] in 0.7, 0.8:
        check(on_gpu, on_gpu.values, offset=0.5)


def test_ndimage_notices_an_overlap_and_still_warns(driver):
    both = Tensor(driver, np.concatenate([DATA, DATA]))
    for start in 6, 6, 6, 6, 6, 2:
        ndimage.shift(both[:6], 1.5, out := both[start : start + 6], order=1)
        assert_allclose(settled(driver, out), theirs.shift(DATA, 1.5, order=1), atol=1e-6)
        assert out.version
    for _ in range(5):
        with pytest.warns(UserWarning, match="recommended"):
            ndimage.zoom(both, 1.5, order=1, grid_mode=True)


def test_a_repeat_keeps_its_kernel_when_its_plan_has_gone():
    function, code = Function(None, None), Code()
    PackedLaunch(function, [Parameter("q")]).write_run(code, (1,) * 6, "0", ["out"])
    repeat, kernel = code.function(), weakref.ref(function)
    del function, code
    assert kernel()
    del repeat
    assert not kernel()
