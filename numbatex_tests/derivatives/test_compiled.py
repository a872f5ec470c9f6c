"""What derivatives compile to for a GPU, which needs no GPU."""

import math
import re
from functools import partial

import numpy as np
import pytest
from numba.cuda import types

import numbatex as nt
from numbatex.derivatives import elements, preparing
from numbatex.derivatives.request import Gradients, Request, Seed, Tangents
from numbatex.derivatives.steps import steps_in_loops
from numbatex.ir.printer import printed
from numbatex.shaders.settings import Settings
from numbatex.shaders.sources import Derived
from numbatex_tests.compile.support import ARCHITECTURES
from numbatex_tests.derivatives import test_loops
from numbatex_tests.derivatives.support import check
from numbatex_tests.shaders.support import COMPILES_SHADERS
from numbatex_tests.shaders.test_compiled import Compiled

pytestmark = COMPILES_SHADERS
LINE, PICTURE, VOLUME = (types.Array(types.float32, ndim, "C") for ndim in (1, 2, 3))


def compiled(function, stage, arguments, shapes, cc=(9, 0)):
    """The last of the arguments are the derivative's own."""
    names = tuple(map(str, range(len(arguments))))
    request = Request(function.__code__.co_argcount - 1, (), (), None, (stage,))
    source = Derived(function, names, partial(elements.derived, request, names, None))
    return Compiled(
        source, Settings(False, None, False, False), arguments, (64,), cc, shapes=shapes
    )


def gradient_of_first(function, arguments, shapes, **options):
    further = LINE, types.float64, arguments[0]
    stage = Gradients((0,), Seed((0,)))
    return compiled(function, stage, (*arguments, *further), [*shapes, (64,), shapes[0]], **options)


def render(at, volume, rays, steps):
    colour, light = 0.0, 1.0
    for i in range(steps):
        density = nt.interp.linear(volume, rays[at] * (i + 0.5) / steps, address="border")
        through = math.exp(-density)
        colour += light * (1 - through) * density
        light *= through
        if light < 1e-3:
            break
    return colour


@pytest.mark.sampled(1)
@pytest.mark.parametrize("cc", ARCHITECTURES)
def test_a_march_assembles_in_float32_with_a_small_stack(cc):
    code = gradient_of_first(render, (VOLUME, PICTURE, types.int64), [(9, 9, 9), (64, 3)], cc=cc)
    assert code.cubin
    assert ".f64" not in code.ptx
    assert 0 < sum(map(int, re.findall(r"\.local .*depot\d*\[(\d+)\]", code.ptx))) <= 1024


@pytest.mark.sampled(0)
@pytest.mark.parametrize("read", [nt.tex2D, nt.tex2Dgather, nt.interp.cubic])
@pytest.mark.parametrize("is_forward", [False, True])
def test_derivatives_of_textures_assemble(read, is_forward):
    def function(at, tex, x):
        return sum(read(tex, x[at], 0.5)) if read is nt.tex2Dgather else read(tex, x[at], 0.5)

    tex = nt.texture_type("2d", "f4", filter="linear", address="wrap", normalized_coords=True)
    stage, further = Gradients((0,), Seed((0,))), (LINE, types.float64, PICTURE)
    shapes = [(9, 9), (64,), (64,), (9, 9)]
    if is_forward:
        stage, further, shapes = Tangents((0,)), (PICTURE,), [(9, 9), (64,), (9, 9)]
    assert compiled(function, stage, (tex, LINE, *further), shapes).cubin


def test_an_element_that_is_read_at_its_own_index_gets_a_plain_store():
    def function(at, field, image):
        return nt.interp.linear(image, field[0, at[0]], field[1, at[0]]) ** 2

    code = gradient_of_first(function, (PICTURE, PICTURE), [(2, 64), (9, 9)])
    assert not re.search(r"\b(atom|red)\.", code.ptx)
    assert [use.reads for use in code.element.uses] == [True, True, True, False]


def test_what_a_loop_adds_to_an_elements_own_place_is_summed_in_registers():
    def function(at, rays, volume, steps):
        return render(at, volume, rays, steps)

    code = gradient_of_first(function, (PICTURE, VOLUME, types.int64), [(64, 3), (9, 9, 9)])
    looped = steps_in_loops(code.element.program.steps)
    assert looped and not any(step.opcode == "add_into" for step in looped)
    assert not re.search(r"\b(atom|red)\.", code.ptx)


def test_a_loop_that_only_sums_keeps_nothing_and_computes_only_what_is_asked():
    def function(at, a, b, n):
        total = 0.0
        for i in range(n):
            total += a[i] * math.sin(b[i])
        return total

    text = printed(
        gradient_of_first(function, (LINE, LINE, types.int64), [(9,), (9,)]).element.program
    )
    assert not re.search("local_array|cos", text)
    assert text.count("array_load") == 2  # They are of the cotangent and of b.


def test_what_ends_a_loop_cannot_be_fused_in_two_ways():
    program = gradient_of_first(
        render, (VOLUME, PICTURE, types.int64), [(9, 9, 9), (64, 3)]
    ).element.program
    products = re.findall(r"float32 = (plain mul|mul) ", printed(program).partition("\nprogram")[0])
    assert (
        products.count("mul") >= 3 * 4
    )  # The first run, the way to a checkpoint, and the reverse.


@pytest.mark.sampled(0)
@pytest.mark.parametrize("function", [test_loops.until_dark, test_loops.with_a_helper])
def test_fixing_the_rounding_keeps_the_derivative(function, monkeypatch):
    normalised = preparing.normalised
    monkeypatch.setattr(
        preparing, "normalised", lambda p: preparing.with_fixed_rounding(normalised(p))
    )
    monkeypatch.setenv("NUMBATEX_DEVICE", "cpu")
    check(function, "a b", 4, a=np.linspace(0.1, 1, 8), b=0.6)
