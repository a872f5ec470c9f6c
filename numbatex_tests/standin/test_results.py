"""A shader's new arrays on a GPU: their library, their stream and their zeros."""

import numpy as np
import pytest
from numba.cuda.cudadrv.devicearray import DeviceNDArray
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.shaders.support import function_from
from numbatex_tests.shaders.test_outputs import DATA, twice, twice_and_odd
from numbatex_tests.standin.libraries import MAKERS, CupyArray, Tensor, settled

KINDS = {"torch": Tensor, "cupy": CupyArray, "numba": DeviceNDArray, "interface": DeviceNDArray}


@pytest.mark.parametrize("library", MAKERS)
@pytest.mark.parametrize("how", ["default", "current", "named"])
def test_new_arrays_are_of_the_arguments_library(driver, library, how):
    driver.push(0)
    side = driver.stream()
    if how == "current":
        driver.current.torch = driver.current.cupy = side
    array, stream = MAKERS[library](driver, DATA), side if how == "named" else None
    for _ in range(2):
        doubled, odd = twice_and_odd(array, nt.Output((3, 4)), shape=(3, 4), stream=stream)
        assert type(doubled) is type(odd) is KINDS[library]
        assert bool(side.queue) == (how != "default")
        assert_array_equal(settled(driver, doubled), 2 * DATA)
        assert_array_equal(settled(driver, odd), DATA * (DATA % 2))


def test_a_repeated_call_still_checks_overlaps_and_counts_writes(driver):
    driver.push(0)
    shader = nt.shader(
        function_from("o[0][at] = a[at] * z.imag\n b[at] = 1\n o[1][at] = 2", "z, a, o, b")
    )
    a, b, outputs = Tensor(driver, DATA), Tensor(driver, DATA), (nt.Output((4, 4)),) * 2
    for count in range(1, 4):
        first, second = shader(count * 1j, a, outputs, b, shape=(3, 4))
        assert b.version == count and a.version == 0
        assert_array_equal(settled(driver, first), [*(count * DATA), [0] * 4])
        assert settled(driver, second).sum() == 24
    whole = Tensor(driver, np.zeros((7, 4), np.float32))
    shader(1j, whole[:3], outputs, whole[4:], shape=(3, 4))
    with pytest.raises(ValueError, match="share memory"):
        shader(1j, whole[:3], outputs, whole[1:4], shape=(3, 4))


@pytest.mark.parametrize("library", ["torch", "cupy", "numba"])
def test_a_texture_counts_as_the_array_that_it_was_made_from(driver, library):
    driver.push(0)
    texture = nt.Texture(MAKERS[library](driver, DATA))
    doubled = twice(texture, shape=(3, 4), dtype=np.float64)
    assert type(doubled) is KINDS[library]
    assert_array_equal(settled(driver, doubled), 2 * DATA)
