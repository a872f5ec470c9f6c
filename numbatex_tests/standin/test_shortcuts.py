"""A GPU's own ways through the resampler and the prefilter, with its code run on the CPU."""

import numpy as np
import pytest
import scipy.ndimage as theirs
from numpy.testing import assert_allclose

import numbatex as nt
from numbatex.ndimage.resampler import Method
from numbatex.resamplers import prefilter
from numbatex.sampling.boundaries import MODES
from numbatex.sampling.prefilter import Extension
from numbatex.workspaces.cpu import Workspace
from numbatex_tests.ndimage.test_against_scipy import noise
from numbatex_tests.ndimage.test_shortcuts import CASES, compare_at_ties_and_edges
from numbatex_tests.shaders import threads


@pytest.mark.sampled(2)
@CASES
def test_ties_and_edges(driver, monkeypatch, name, order, dtype, shape):
    compare_at_ties_and_edges(monkeypatch, name, order, dtype, shape)


@pytest.mark.sampled(0)
def test_a_prepared_texture_whose_axes_all_stay(driver):
    data = noise((32, 32), "f4")
    assert (nt.ndimage.shift(nt.ndimage.prepare(data, 1, device="cuda"), 0) == data).all()


def plain(item):
    return tuple(map(plain, item)) if isinstance(item, tuple) else item


class Threads(Workspace):
    on_gpu = True

    def run(self, shader, given, out, shape):
        threads.launch(*shader._arguments, shape, out, *plain(given))


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("shape", "mode"), [((9, 40), "nearest"), ((34, 230), "grid-wrap")])
def test_the_prefilter_along_two_axes_at_once(monkeypatch, shape, mode):
    monkeypatch.setattr(prefilter, "_WORTH_TILES", 1)
    data, method = noise(shape, "f4"), Method(3, mode, 0.0, True)
    found = method.coefficients(Threads(), data, 0, (0, 1), data.dtype)
    padded = np.pad(data, method.padding(0, data.dtype), "edge")
    assert_allclose(found, theirs.spline_filter(padded, mode=mode), 0, 1e-5)


def test_a_gradients_prefilter_is_the_transpose(monkeypatch):
    monkeypatch.setattr(prefilter, "_WORTH_TILES", 1)
    extensions = dict.fromkeys((0, 1), Extension(MODES["mirror"], is_transposed=True))
    data, found = noise((9, 40), "f4"), np.empty((9, 40), "f4")
    prefilter.fill(Threads(), data, found, prefilter.Prefilter(3, data.dtype, extensions))
    down, along = (theirs.spline_filter1d(np.eye(n), axis=0) for n in data.shape)
    assert_allclose(found, down.T @ data @ along, 0, 1e-5)
