"""``nt.ndimage`` and the prefilter under JAX. PyTorch's tests try every order and mode."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage as theirs
from jax import grad, jit, vmap
from jax.interpreters import mlir
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex import ndimage
from numbatex.jax import splines
from numbatex.resamplers import prefilter, smooth_shaders
from numbatex_tests.jax.standin import Xla
from numbatex_tests.ndimage.slopes import FUNCTIONS, differences, random, transposed
from numbatex_tests.support import HAS_GPU

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LINE, POINTS, WEIGHTS = random(18), random(1, 40, low=-25, high=45), random(40, low=-1)
PICTURE = random(4, 5)


def check_map_coordinates(line, mode, transform=jit):
    ours = partial(ndimage.map_coordinates, mode=mode, cval=0.7)
    expected = partial(theirs.map_coordinates, mode=mode, cval=0.7, output=np.float64)
    with_slopes = jax.value_and_grad(lambda a, x: (ours(a, x) * WEIGHTS).sum(), (0, 1))
    total, (by_line, by_points) = transform(with_slopes)(line, POINTS)
    assert_allclose(total, expected(line, POINTS) @ WEIGHTS, atol=1e-5)
    of_line = partial(expected, coordinates=POINTS)
    assert_allclose(by_line, transposed(of_line, line.shape, WEIGHTS), atol=3e-5)
    assert_allclose(by_points, differences(partial(expected, line), POINTS, WEIGHTS), atol=3e-5)


def test_both_gradients_of_map_coordinates(place):
    for mode in "constant", "grid-constant", "nearest":
        check_map_coordinates(LINE, mode)
    check_map_coordinates(LINE, "nearest", transform=lambda function: function)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_has_scipys_transpose_and_its_own_usual_values(place, name):
    function = partial(FUNCTIONS[name], mode="grid-wrap")
    result, back = jax.vjp(jit(partial(function, ndimage)), PICTURE)
    assert_array_equal(result, function(ndimage, jnp.asarray(PICTURE)))
    cotangent = random(*result.shape)
    expected = transposed(partial(function, theirs), PICTURE.shape, cotangent)
    assert_allclose(back(cotangent)[0], expected, atol=3e-5)


def test_a_map_made_of_traced_numbers(place):
    def total(module, line, x):
        return module.affine_transform(line, [[1 + x]], x, order=1, mode="mirror").sum()

    found = jit(vmap(grad(partial(total, ndimage, LINE))))(jnp.array([0.113, 0.237]))
    expected = partial(total, theirs, np.float64(LINE))
    assert_allclose(found, [differences(expected, x, 1.0) for x in (0.113, 0.237)], atol=1e-4)


def test_the_prefilter_in_both_modes_and_under_a_map(place):
    inverse = np.linalg.inv((4 * np.eye(18) + np.eye(18, k=1) + np.eye(18, k=-1)) / 6)
    function, line = partial(nt.interp.prefilter, address="border", border_color=2), jnp.array(LINE)
    plain = function(line)
    assert isinstance(plain, jax.Array)
    assert_array_equal(jit(function)(line), plain)
    assert_allclose(jax.jacfwd(function)(line), inverse, atol=1e-5)
    curvature = jit(jax.hessian(lambda a: (function(a) ** 2).sum()))(line)
    assert_allclose(curvature, 2 * inverse.T @ inverse, atol=1e-4)


def test_results_have_canonical_dtypes():
    assert jax.eval_shape(ndimage.spline_filter, LINE).dtype == np.float32
    shifted = partial(ndimage.shift, shift=1, order=0)
    assert jax.eval_shape(shifted, LINE.astype(jnp.bfloat16)).dtype == jnp.bfloat16
    with jax.enable_x64(True):
        assert jax.eval_shape(ndimage.spline_filter, LINE).dtype == np.float64


def test_what_a_trace_cannot_do():
    calls = {
        "plain number": lambda x: ndimage.rotate(PICTURE, x[0]),
        "written in place": lambda x: ndimage.shift(x, 1, np.empty(18)),
        "made whole": lambda x: ndimage.zoom(x, 2, max_memory=2**20),
        "chooses the stream": lambda x: nt.interp.prefilter(x, stream=0),
    }
    for message, call in calls.items():
        with pytest.raises((TypeError, ValueError), match=message):
            jit(call)(LINE)


@pytest.mark.skipif(HAS_GPU, reason="the other tests use the real handler")
def test_the_gpus_own_programs_thread_by_thread(driver, monkeypatch):
    """The line is long enough for runs of the prefilter that read four samples at once."""

    def lower_for(on_gpu):
        lowering = mlir.lower_fun(partial(splines._passes, on_gpu), multiple_results=False)
        mlir.register_lowering(splines.prefilter_p, lowering, "cpu")

    # A shader's plans belong to one stand-in.
    monkeypatch.setattr(prefilter, "shader", prefilter.shader.__wrapped__)
    monkeypatch.setattr(smooth_shaders, "resampler", smooth_shaders.resampler.__wrapped__)
    lower_for(on_gpu=True)
    try:
        with Xla(driver, monkeypatch):
            check_map_coordinates(random(44), "mirror")
    finally:
        lower_for(on_gpu=False)
    assert driver.launches.count(("prefilter",)) == 2
