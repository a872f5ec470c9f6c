"""Where a GPU may not gather from a texture, single fetches give the same bits."""

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex.host.backend import TextureObject
from numbatex_tests.kernels.interp_support import (
    interpolated,
    points,
    reference,
    texture,
    unit_data,
)
from numbatex_tests.support import HAS_GPU, MODES, cuda

pytestmark = pytest.mark.backend


@pytest.fixture
def forbid_gathers(monkeypatch):
    def forbid():
        monkeypatch.setattr(TextureObject, "may_gather", False)
        if HAS_GPU:
            from numbatex.host.gpu.context import current_context

            monkeypatch.setattr(current_context(), "gathers_anywhere", False)

    return forbid


@pytest.mark.sampled(6)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("name", "order"), [("linear", 1), ("cubic", 3)])
@pytest.mark.parametrize("shape", [(7, 9), (6, 7, 9)])
@pytest.mark.parametrize("filter", ["point", "linear"])
def test_interpolation(filter, shape, name, order, mode, forbid_gathers):
    normalized, data = mode in ("wrap", "mirror"), unit_data(shape)
    columns, indices = points(shape, normalized)
    gathering = texture(data, mode, normalized, filter, sliced=data.ndim == 3)
    forbid_gathers()
    fetching = texture(data, mode, normalized, filter, sliced=data.ndim == 3)
    assert not fetching._description.may_gather
    found = interpolated(name, fetching, columns)
    assert_allclose(found, reference(data, indices, mode, order), rtol=0, atol=2e-6)
    assert_array_equal(found, interpolated(name, gathering, columns))


@pytest.mark.gpu
@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("shape", [(1500, 1536), (130, 128, 131)])
def test_ndimage(shape, order, forbid_gathers):
    forbid_gathers()
    data = unit_data(shape)
    expected = scipy.ndimage.shift(data, 0.3, order=order)
    for given in (cuda.to_device(data), nt.ndimage.prepare(cuda.to_device(data), order)):
        found = nt.ndimage.shift(given, 0.3, order=order).copy_to_host()
        assert np.abs(found - expected).max() < 1e-5
