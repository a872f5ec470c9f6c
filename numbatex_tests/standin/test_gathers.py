"""A GPU is tried once for the gathers that CUDA does not promise."""

import numba
import numpy as np
import pytest

import numbatex as nt
from numbatex.host.gpu import gathers
from numbatex.host.gpu.context import current_context
from numbatex_tests.standin.libraries import Tensor

PLANE = np.zeros((4, 8), "f4")


@pytest.fixture
def ampere(driver, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    driver.attributes |= {"COMPUTE_CAPABILITY_MAJOR": 8, "COMPUTE_CAPABILITY_MINOR": 6}
    driver.attributes |= {"MAXIMUM_TEXTURE2D_GATHER_WIDTH": 512}
    return driver


def may_gather(handle):
    return numba.typeof(handle).description.may_gather


def unpromised():
    yield nt.Texture(np.zeros((2, 513), "f4"))
    yield nt.Texture.from_pitched(nt.pitched_array(PLANE.shape, "f4"))
    yield nt.Texture(PLANE[None], layered=True)
    yield nt.Texture(PLANE[None], sliced=True)


@pytest.mark.parametrize("bad", [None, "unflagged", "pitched", "layered"])
def test_one_trial_decides_for_all_such_memory(ampere, bad):
    ampere.bad_gathers = [bad]
    assert may_gather(nt.Texture(PLANE)) and may_gather(nt.Texture(Tensor(ampere, PLANE[None])))
    assert ("trial",) not in ampere.launches
    assert list(map(may_gather, unpromised())) == [bad is None] * 4
    assert may_gather(nt.Texture(PLANE))
    context = current_context()  # A later process finds the answer on disk.
    assert gathers.work_anywhere(context, context.gpu) == (bad is None)
    assert ampere.launches.count(("trial",)) == 1


def test_hopper_needs_no_trial(driver):
    assert all(map(may_gather, unpromised())) and ("trial",) not in driver.launches


def test_a_set_gathers_only_if_every_member_can(ampere):
    ampere.bad_gathers = ["pitched"]
    flagged, wide = nt.Texture(PLANE), next(unpromised())
    assert may_gather(nt.TextureSet([flagged])) and not may_gather(nt.TextureSet([flagged, wide]))


@pytest.mark.parametrize("bad", [None, "pitched"])
def test_ndimage_makes_no_texture_that_it_could_not_gather_from(ampere, bad, monkeypatch):
    ampere.bad_gathers, ampere.runs_shaders = [bad], False
    monkeypatch.setattr("numbatex.ndimage.resampler._WORTH_A_TEXTURE", 1)
    monkeypatch.setattr("numbatex.ndimage.resampler._WORTH_SLICING", (1, 1))
    context, made = current_context(), []
    assert context.gathers_anywhere == (bad is None)
    make = context.texture
    monkeypatch.setattr(context, "texture", lambda *given: made.append(given) or make(*given))
    picture, volume = (Tensor(ampere, np.zeros(s, "f4")) for s in ((32, 128), (2, 32, 32)))
    for _ in range(3):  # The later calls play a plan.
        nt.ndimage.shift(picture, 0.5)
    nt.ndimage.affine_transform(volume, np.ones((3, 3)))
    nt.ndimage.prepare(volume)
    assert {sampler.sliced for _, sampler in made} == (set() if bad else {False, True})
