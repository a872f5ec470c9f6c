"""The GPU's shaders compile and assemble on a machine that has none."""

import numpy as np
import pytest
from numba import types

from numbatex.sampling.grids import BFLOAT16, Sampling
from numbatex.scatter import deposits, shaders
from numbatex.scatter.grid_passes import Options, Pass, PassSpace
from numbatex.scatter.tiles import Tiling
from numbatex_tests.shaders.support import COMPILES_SHADERS
from numbatex_tests.shaders.test_compiled import own_ptx

pytestmark = COMPILES_SHADERS
IMAGE, TEXELS = (types.Array(types.float32, rank, "C") for rank in (5, 4))
ARRAYS = {
    deposits.PLAIN: [TEXELS],
    deposits.COMPENSATED: [TEXELS, TEXELS, TEXELS.copy(types.int32)],
    deposits.IN_INTEGERS: [TEXELS.copy(types.int32), TEXELS.copy(types.int64), TEXELS, types.int64],
}


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("axes", "deposit", "tiling", "cc"),
    [
        (2, deposits.PLAIN, Tiling(False, False, False), (7, 5)),
        (2, deposits.COMPENSATED, Tiling(False, False, True), (9, 0)),
        (3, deposits.COMPENSATED, Tiling(True, True, False), (7, 5)),
        (3, deposits.COMPENSATED, Tiling(True, True, True), (9, 0)),
        (3, deposits.IN_INTEGERS, Tiling(False, False, False), (9, 0)),
    ],
)
def test_tiles_stay_in_registers_and_in_float32(axes, deposit, tiling, cc):
    plan = Sampling("bilinear", "zeros", axes, np.dtype("f4"), True)
    arguments = IMAGE, IMAGE, IMAGE, types.Tuple(ARRAYS[deposit]), IMAGE, types.int64
    ptx = own_ptx(shaders.by_tiles(plan, deposit, tiling), (1, 8, 64, 64), arguments, cc)
    assert "atom.shared" in ptx and ".f64" not in ptx and ".local" not in ptx
    assert "prefetch.global" in ptx and ("add.v4.f32" in ptx) == tiling.by_fours
    assert ptx.count("shfl.") == 5  # None has been copied into a branch.


def test_the_search_for_exponents_reads_past_the_cache():
    shader = shaders.exponents(
        Sampling("bicubic", "reflection", 2, np.dtype("f4"), True), False, True
    )
    arguments = IMAGE, IMAGE, IMAGE, TEXELS.copy(types.int32), types.int64
    assert "ld.global.cg" in own_ptx(shader, (1, 8, 64, 64), arguments)


def type_of(given):
    if isinstance(given, tuple):
        return types.BaseTuple.from_types(list(map(type_of, given)))
    if not isinstance(given, np.ndarray):
        return types.int64
    return types.Array(getattr(types, given.dtype.name), given.ndim, "A")


class Compiling(PassSpace):
    on_gpu = True

    def __init__(self, cc, *given):
        self.given, self.has_vector_atomics, self.cc, self.ptx = given, cc >= (9, 0), cc, ""

    def new_array(self, shape, dtype):
        return np.empty(shape, dtype)

    def run(self, shader, given, out, shape=None, channel_axis=None):
        self.ptx += own_ptx(shader, shape, type_of(given).types, self.cc)


def ptx_of(method, shape, samples, stored, options, cc=(9, 0)):
    grid = np.empty((shape[0], *samples, len(samples)), "f4")
    space = Compiling(cc, np.empty(shape, stored), grid, np.empty(shape[:2] + samples, stored))
    getattr(Pass(space, options), method)()
    return space.ptx


@pytest.mark.sampled(1)
@pytest.mark.parametrize("cc", [(7, 5), (9, 0)])
@pytest.mark.parametrize("samples", [(64, 64), (9000, 1), (900, 5)])
@pytest.mark.parametrize("channels", [3, 8])
def test_only_hopper_gets_vector_atomics(channels, samples, cc):
    options = Options("bilinear", "zeros", False)
    ptx = ptx_of("for_image", (1, channels, 64, 64), samples, "f4", options, cc)
    assert ("add.v4.f32" in ptx) == (
        channels == 8 and samples != (64, 64) and cc == (9, 0)
    ) and ".f64" not in ptx


def test_a_long_group_is_read_as_vectors_that_exist():
    image = np.moveaxis(np.empty((1, 9, 9, 8), "f2"), -1, 1)
    space = Compiling((7, 5), image, np.empty((1, 9, 9, 2), "f2"))
    Pass(space, Options("nearest", "zeros", False)).sample()
    assert "ld.global.nc.v4.b16" in space.ptx and ".v8" not in space.ptx


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("mode", "stored", "derivative"),
    [("bilinear", "f2", 1), ("bicubic", BFLOAT16, 6), ("nearest", "u1", 0), ("nearest", "i8", 0)],
)
def test_derivatives_and_narrow_inputs_stay_in_float32(mode, stored, derivative):
    options = Options(mode, "reflection", False, derivative=derivative)
    for method in ["sample", "for_image"][: 1 + bool(derivative)]:
        assert ".f64" not in ptx_of(method, (1, 5, 64, 64), (64, 64), stored, options)
