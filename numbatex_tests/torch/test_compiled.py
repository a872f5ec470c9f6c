"""The GPU's shaders compile and assemble on a machine that has none."""

import numpy as np
import pytest
from numba import types

from numbatex.rules.interpolation.grids import Sampling
from numbatex.torch import deposits, kernels
from numbatex_tests.compile.support import ARCHITECTURES
from numbatex_tests.shaders.support import COMPILES_SHADERS
from numbatex_tests.shaders.test_compiled import own_ptx

pytestmark = COMPILES_SHADERS
IMAGE, TEXELS = (types.Array(types.float32, rank, "C") for rank in (5, 4))
ARRAYS = {
    deposits.PLAIN: [TEXELS],
    deposits.COMPENSATED: [TEXELS, TEXELS, TEXELS.copy(types.int32), types.float32[::1]],
    deposits.IN_INTEGERS: [TEXELS.copy(types.int32), TEXELS.copy(types.int64), TEXELS, types.int64],
}


@pytest.mark.parametrize("cc", ARCHITECTURES[:2])
@pytest.mark.parametrize(("axes", "deposit"), list(zip((2, 3, 3), ARRAYS)))
def test_tiles_stay_in_registers_and_in_float32(axes, deposit, cc):
    shader = kernels.by_tiles(
        Sampling("bilinear", "zeros", axes, np.dtype("f4"), True),
        deposit,
        deposit is deposits.COMPENSATED,
    )
    arguments = IMAGE, IMAGE, IMAGE, types.Tuple(ARRAYS[deposit]), types.int64
    ptx = own_ptx(shader, (1, 8, 64, 64), arguments, cc)
    assert "atom.shared" in ptx and ".f64" not in ptx and ".local" not in ptx
    assert ptx.count("shfl.") == 2 * axes * (5 + 3) + 5  # None has been copied into a branch.


def test_the_search_for_exponents_reads_past_the_cache():
    shader = kernels.exponents(
        Sampling("bicubic", "reflection", 2, np.dtype("f4"), True), False, True
    )
    arguments = IMAGE, IMAGE, IMAGE, TEXELS.copy(types.int32), types.int64
    assert "ld.global.cg" in own_ptx(shader, (1, 8, 64, 64), arguments)
