"""CUDA 12's fault with fetches of different widths (NVIDIA/warp#1920), seen in machine code.

Before sm_90, a fetch may take its handle in a pair of uniform registers. When the assembler turns
the branches around such fetches into predicates, it predicates the moves into that pair, but not
the shift that fills half of it. A later fetch that reuses the pair then reads no texture.
"""

import re

import pytest

import numbatex as nt
from numbatex_tests.compile.support import compile_ptx, machine_code, set_type
from numbatex_tests.support import cuda, types

pytestmark = pytest.mark.compiler
PREDICATED_MOVE_THEN_BARE_SHIFT = re.compile(
    r"@!?P\d R2UR (UR\d+),(?:.*\n)+?.*\*/ +USHF\.R\.U32\.HI UR\d+, URZ, 0x14, \1 ;"
)


@cuda.jit(device=True)
def chosen_channel(tex, choice):
    if choice == 1:
        return nt.tex1D(tex, 0.5).y
    if choice == 2:
        return nt.tex1D(tex, 1.5).z
    return nt.tex1D(tex, 2.5).x


def kernel(textures, choices, out):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        tex = textures[choices[2]]
        out[i] = chosen_channel(tex, choices[0]) + chosen_channel(tex, choices[1])


@pytest.mark.parametrize("cc", [(7, 5), (8, 6)])
def test_our_form_of_a_fetch_avoids_the_fault(cc):
    textures = set_type(nt.texture_type("1d", "f4", channels=4))
    ours = compile_ptx(kernel, (textures, types.int32[::1], types.float32[::1]), cc)
    plain = re.sub(r"\{ \.reg \.pred p; setp\.ne\.u64 [^@]*@p (tex[^;]*;) \}", r"\1", ours)
    assert plain != ours
    if not PREDICATED_MOVE_THEN_BARE_SHIFT.search(machine_code(plain)):
        pytest.skip("this assembler does not have the fault")
    assert not PREDICATED_MOVE_THEN_BARE_SHIFT.search(machine_code(ours))
