"""The GPU's shaders compile and assemble on a machine that has none."""

import numpy as np
import pytest
from numba import types

from numbatex.resamplers import grid_shaders
from numbatex.sampling.grids import BFLOAT16, Sampling
from numbatex.scatter import deposits, shaders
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


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("mode", "stored", "orders"),
    [
        ("bilinear", "f2", (1, 0)),
        ("bicubic", BFLOAT16, (2, 1)),
        ("nearest", "u1", ()),
        ("nearest", "i8", ()),
    ],
)
def test_derivatives_and_narrow_inputs_stay_in_float32(mode, stored, orders):
    plan = Sampling(mode, "reflection", 2, np.dtype("f4"), True, np.dtype(stored), orders)
    image = IMAGE.copy(getattr(types, np.dtype(stored).name))
    launches = [(grid_shaders.forward(plan, False), (image, IMAGE, types.int64, image))]
    if orders:
        arguments = image, IMAGE, image, types.Tuple([TEXELS]), types.int64
        launches.append((shaders.by_taps(plan, deposits.PLAIN), arguments))
    for shader, arguments in launches:
        assert ".f64" not in own_ptx(shader, (1, 8, 64, 64), arguments)
