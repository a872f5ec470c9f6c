"""The tests of host arrays in a shader's call, on the stand-in."""

from functools import partial

import numpy as np
import pytest

from numbatex_tests.shaders import test_host_arrays as shared
from numbatex_tests.standin.libraries import numbas, settled

globals().update({name: test for name, test in vars(shared).items() if name.startswith("test_")})


@pytest.fixture
def gpu(driver):
    driver.push(0)
    driver.current.cupy = driver.stream()
    return partial(numbas, driver), partial(settled, driver)


def test_a_graph_can_capture_values_but_no_transfer(driver, gpu):
    array, out, stream = gpu[0](shared.DATA), gpu[0](shared.DATA), driver.stream()
    stream.graph = []
    shared.scaled((np.ones((2, 2)),), array, out=out, stream=stream)
    with pytest.raises(ValueError, match="graph"):
        shared.twice(array, out=np.zeros((9, 10)), stream=stream)
    assert len(stream.graph) == 1
