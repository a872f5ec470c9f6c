"""A GPU's plans and programs for shaders with vectors, thread by thread."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numbatex as nt
from numbatex_tests.standin.libraries import CupyArray, settled


@nt.shader
def spread(at, values, sums):
    nt.interp.linear_adjoint(sums, values[at], 1.25, channel_axis=0)
    return values[at] * 2


@pytest.mark.sampled(0)
def test_each_count_of_channels_has_its_own_plan(driver):
    driver.push(0)
    for count in (3, 2, 3):
        values = np.random.default_rng(count).random((40, count), "f4")
        given = CupyArray(driver, values), nt.Output((count, 4))
        total, sums = (settled(driver, x) for x in spread(*given, shape=40, reduce="sum"))
        assert_allclose(total, 2 * values.sum(0), rtol=1e-6)
        assert_allclose(sums, np.outer(values.sum(0), [0.25, 0.75, 0, 0]), rtol=1e-6)
