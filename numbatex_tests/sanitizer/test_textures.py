"""Texture coherence, and surface accesses that a GPU would fault on."""

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.support import cuda, each, run_python, run_rows

simulator = pytest.mark.simulator
COHERENCE = r"texture read of memory that the same launch writes: element \[{}\]"


def pair(**sampling):
    surf = nt.Surface(np.ones(8, np.float32))
    return {"s": surf, "t": nt.Texture(surf.array, **sampling)}


@simulator
@pytest.mark.parametrize(
    "statement", ["s[3] = 2; t[3]", "t[3]; s[3] = 2", "nt.tex1D(t, 3.0); s[3] = 1"]
)
def test_reading_what_a_surface_writes(statement):
    where = ": thread .* reads it at <string>:3, and thread .* writes it at <string>:3"
    with nt.sanitize(), pytest.raises(nt.SanitizerError, match=COHERENCE.format(3) + where):
        run_rows(statement, **pair(filter="linear"))


@simulator
def test_reading_through_a_set():
    handles = pair()
    with nt.sanitize(), pytest.raises(nt.SanitizerError, match=COHERENCE.format(3)):
        run_rows("s[3] = ts[0][3]", s=handles["s"], ts=nt.TextureSet([handles["t"]]))


@simulator
def test_other_texels_other_levels_and_later_launches_are_fine():
    handles, chain = pair(), nt.to_cuda_array(np.ones(4, np.float32), levels=2)
    with nt.sanitize():
        run_rows("s[i + 4] = t[i] + s[i + 4]", i=[0, 1, 2, 3], **handles)
        assert each("t[7]", **handles) == 2
        run_rows("s[0] = 3 * t[0]", s=nt.Surface(chain.level(1)), t=nt.Texture(chain.level(0)))
    assert chain.level(1).copy_to_host().tolist() == [3, 1]


@simulator
@pytest.mark.parametrize(
    "write", ["a[2] = 0", "a[1:][1] = 5", "a.fill(3)", "cuda.atomic.add(a, 2, 1)"]
)
def test_writing_under_a_linear_texture(write):
    array = cuda.to_device(np.zeros(4, np.float32))
    with nt.sanitize(), pytest.raises(nt.SanitizerError, match=COHERENCE.format(2)):
        run_rows(f"t[2]; {write}", a=array, t=nt.Texture.from_linear(array))


@simulator
def test_writing_under_a_pitched_texture():
    array = nt.pitched_array((3, 3), np.float32)
    with nt.sanitize(), pytest.raises(nt.SanitizerError, match=COHERENCE.format("1, 2")):
        run_rows("a[1, 2] = t[1, 9]", a=array, t=nt.Texture.from_pitched(array))


@simulator
@pytest.mark.parametrize("access", ["nt.surf1Dread(s, 6)", "nt.surf1Dwrite(0, s, 6, 'zero')"])
def test_a_misaligned_surface_access(access):
    with nt.sanitize(), pytest.raises(nt.SanitizerError, match=r"misaligned.*x=6.*<string>:3"):
        run_rows(access, **pair())


@simulator
@pytest.mark.parametrize("access", ["nt.surf1Dread(s, 32)", "nt.surf1Dwrite(0, s, -4)"])
def test_a_trap_raises_even_outside_the_sanitizer(access):
    with pytest.raises(nt.SanitizerError, match="surface access out of bounds"):
        run_rows(access, **pair())


@pytest.mark.sampled(0)
@pytest.mark.compiler
def test_it_never_passes_while_checking_nothing():
    with pytest.raises(RuntimeError, match=r"NUMBA_ENABLE_CUDASIM=1.*compute-sanitizer"):
        nt.sanitize()
    with pytest.raises(AssertionError, match="NUMBATEX_SANITIZE=1 checks simulated launches"):
        run_python("import numbatex", NUMBATEX_SANITIZE="1")
