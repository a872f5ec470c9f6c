"""`TextureUnit` on cases worked out by hand, and what it promises beyond the GPU's bits."""

import math

import numpy as np
import pytest

from numbatex.model.texture import TextureUnit
from numbatex_tests.hardware.cases import all_cases, case
from numbatex_tests.hardware.inputs import WILD, random_levels
from numbatex_tests.support import run_python

from .exactness import texture_unit

PLAIN = {
    "axes": 2,
    "layered": False,
    "cubemap": False,
    "dtype": np.dtype("uint8"),
    "channels": 1,
    "filter": "point",
    "address": ("clamp",) * 3,
    "normalized_coords": False,
    "read": "element",
    "srgb": False,
    "border_color": (0,) * 4,
    "mip_filter": "point",
    "lod_bias": 0.0,
    "lod_range": (0, 0),
    "max_anisotropy": 1,
    "seamless": False,
}


def line(values, **options):
    return texture_unit(case("", "1d", **options), [np.float32(values)[:, None]])


def chain(**options):
    """16 x 16 with five levels, of which level k holds k."""
    levels = [np.full((16 >> k, 16 >> k, 1), k, np.float32) for k in range(5)]
    return texture_unit(case("", "2d", levels=5, **options), levels)


def test_weights_are_whole_256ths():
    unit = line([0, 256])
    assert [unit.sample(x, 0, 0, 0)[0] for x in (0.5, 0.8, 1.0, 1.5)] == [0, 77, 128, 256]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("clamp", [1, 1, 4]), ("border", [9, 9, 9]), ("wrap", [3, 4, 1]), ("mirror", [2, 1, 4])],
)
def test_address_modes(mode, expected):
    more = {"normalized_coords": True, "border_color": [9] * 4}
    unit = line([1, 2, 3, 4], filter="point", address=mode, **more)
    assert [unit.sample((i + 0.5) / 4, 0, 0, 0)[0] for i in (-2, -1, 4)] == expected


def test_a_coordinate_is_rounded_to_float32_first():
    assert line([1, 2], filter="point").sample(1 - 1e-12, 0, 0, 0)[0] == 2


@pytest.mark.parametrize(("lod", "expected"), [(2, 2), (1.5, 1.5), (-1, 0), (1e9, 4)])
def test_lod(lod, expected):
    assert chain(mip_filter="linear").sample_lod(0.5, 0.5, 0, 0, lod)[0] == expected


@pytest.mark.parametrize(("max_anisotropy", "expected"), [(1, 3), (2, 2), (16, 1)])
def test_anisotropy_lowers_the_level_to_the_minor_axis(max_anisotropy, expected):
    unit = chain(max_anisotropy=max_anisotropy)
    assert unit.sample_grad(0.5, 0.5, 0, 0, 8 / 16, 0, 0, 0, 2 / 16, 0)[0] == expected


def test_a_seamless_edge_is_the_mean_of_two_faces():
    faces = np.arange(6, dtype=np.float32).repeat(16).reshape(6, 4, 4, 1)
    for seamless, expected in ((False, 4), (True, 2)):
        unit = texture_unit(case("", "cubemap", seamless=seamless), [faces])
        assert unit.sample(1, 0, 1, 0)[0] == expected


def test_memory_is_live_and_may_have_an_offset_and_a_pitch():
    memory = np.zeros(32, np.uint8)
    unit = TextureUnit(memory, [(3, 10, 2, 3, 1)], **PLAIN)
    memory[:] = range(32)
    assert unit.fetch(1, 2, 0, 0) == (24, 0, 0, 0)
    assert unit.gather(1, 1, 0) == (13, 14, 4, 3)


def test_a_layer_saturates_in_a_sample_but_not_in_a_fetch():
    unit = TextureUnit(np.uint8([5, 6, 7]), [(0, 1, 1, 1, 3)], **{**PLAIN, "layered": True})
    assert [unit.sample(0, 0, 0, layer)[0] for layer in (-1, 1, 3)] == [7, 6, 7]
    assert [unit.fetch(0, 0, 0, layer)[0] for layer in (-1, 1, 3)] == [0, 6, 0]


def test_what_would_read_outside_the_memory_is_refused():
    memory = np.zeros(8, np.uint8)
    with pytest.raises(ValueError, match="does not lie within"):
        TextureUnit(memory, [(1, 4, 4, 2, 1)], **PLAIN)
    with pytest.raises(TypeError, match="contiguous"):
        TextureUnit(memory[::2], [(0, 2, 2, 2, 1)], **PLAIN)
    with pytest.raises(ValueError, match="component 1"):
        TextureUnit(memory, [(0, 4, 4, 2, 1)], **PLAIN).gather(0, 0, 1)


def fetch_wildly():
    rng = np.random.default_rng(0)
    numbers = [*WILD, 1e300, 0.3, 0.7, 0.999, math.pi, 12.5]
    for options in all_cases():
        if options["group"] == "large":
            continue
        unit = texture_unit(options, random_levels(options, rng))
        for row in (rng.choice(numbers, (3, 10)) * rng.choice([-1, 1], (3, 10))).tolist():
            x, y, z, layer = rng.choice([-(2**31), -1, 0, 1, 3, 2**31 - 1], 4).tolist()
            unit.fetch(x, y, z, layer)
            unit.gather(row[0], row[1], 0)
            unit.sample_lod(*row[:3], layer, row[3])
            unit.sample_grad(*row[:3], layer, *row[4:])


@pytest.mark.sampled(0)
def test_no_operand_reads_out_of_bounds():
    # Uncompiled, the model checks every index.
    code = "from numbatex_tests.model.test_texture_unit import fetch_wildly; fetch_wildly()"
    run_python(code, NUMBA_DISABLE_JIT="1")
