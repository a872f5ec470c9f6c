"""complex64 textures and surfaces."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.support import cuda, each, run_rows

pytestmark = pytest.mark.backend
DATA = np.array([[1 + 2j, 3 - 4j], [5j, 7]], np.complex64)


def value(expression, statement="pass", **arguments):
    parts = run_rows(f"{statement}; v = {expression}", ["v.real", "v.imag"], **arguments)
    return complex(*parts[0])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("t[0, 1]", 3 - 4j),
        ("t[0, -1]", 9 - 1j),
        ("nt.tex2D(t, 1.0, 0.5) * 1j", (2 - 1j) * 1j),
        ("nt.tex2Dgather(t, 1, 1).z", 3 - 4j),
        ("nt.interp.linear(t, 1, 1)", 2.75 + 0.75j),
        ("nt.interp.linear_and_gradient(t, 0.5, 1)[2]", -1 + 3j),
        ("nt.interp.cubic_fast(t, -9, 1)", 9 - 1j),
    ],
)
def test_fetches(expression, expected):
    tex = nt.Texture(DATA, filter="linear", address="border", border_color=9 - 1j)
    assert value(expression, t=copy.copy(tex)) == expected


def test_surfaces():
    surf = nt.Surface(DATA)
    writes = "s[0, 0] = s[0, 1] * 2j; s[1, 0] = 6; nt.surf2Dwrite(1 - 1j, s, 8, 1)"
    assert value("nt.surf2Dread(s, 8, 0)", writes, s=surf) == 3 - 4j
    assert surf.array.copy_to_host().tolist() == [[8 + 6j, 3 - 4j], [6, 1 - 1j]]
    assert each("nt.surf2Dread(s, 4, 0, dtype=np.float32)", s=surf) == 6


@pytest.mark.parametrize("place", [np.copy, cuda.to_device])
def test_copies(place):
    array = nt.to_cuda_array(place(DATA.T.astype(complex)), dtype=np.complex64, levels=2)
    assert (array.dtype, array.channels, array.itemsize, array.shape) == (DATA.dtype, 1, 8, (2, 2))
    assert_array_equal(array.copy_to_host(), DATA.T, strict=True)
    assert array.level(1).copy_to_host() == DATA.mean()
    out = array.copy_to(place(np.zeros((2, 2), complex)))
    assert_array_equal(out if isinstance(out, np.ndarray) else out.copy_to_host(), DATA.T)
    for real in (place(DATA.real.copy()), nt.to_cuda_array(DATA.real)):
        array.copy_from(DATA)
        array.copy_from(real)
        assert_array_equal(array.copy_to_host(), DATA.real)
    with pytest.raises(TypeError, match="lose its imaginary part"):
        array.copy_to(place(DATA.real.copy()))


def test_memory_that_is_read_in_place_and_sets():
    pitched = nt.pitched_array((2, 2), np.complex64)
    pitched.copy_to_device(DATA)
    textures = copy.copy(nt.TextureSet([nt.Texture.from_pitched(pitched)]))
    linear = copy.copy(nt.Texture.from_linear(cuda.to_device(DATA.ravel())))
    assert value("ts[0][1, 0] + ts[1][0, 0] + t[1]", ts=textures, t=linear) == 3 + 1j


def test_a_sliced_volume():
    tex = nt.Texture(np.stack([DATA, -3 * DATA]), sliced=True)
    assert value("nt.interp.linear(t, 0.5, 0.5, 1.0)", t=tex) == -1 - 2j
