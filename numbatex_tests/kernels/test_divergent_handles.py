"""Lanes of one warp may use different handles. CUDA 12's assembler gets a plain ``tex`` wrong."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.support import CUDA_NAMES, GEOMETRIES, cuda, random_texels, run_rows

pytestmark = pytest.mark.gpu
LANES = np.arange(64)
POINTS = dict(zip("xyz", np.random.default_rng(0).random((3, 64), np.float32) * 3))


def texture_accesses():
    for geometry, name in CUDA_NAMES.items():
        count = int(name[0]) if name[0].isdigit() else 3
        where = ["x + {0}", "y", "z"][:count] + ["1"] * ("Layered" in name)
        gradient = f"({', '.join('xyz'[:count])})"
        for form, extras in {"": [], "Lod": ["z"], "Grad": [gradient] * 2}.items():
            yield geometry, f"nt.tex{name}{form}(h, {', '.join(where + extras)})"
        if "Cube" not in name:
            for function in ("linear", "cubic", "cubic_fast"):
                yield geometry, f"nt.interp.{function}(h, {', '.join(where)})"
            yield geometry, f"h[{'1, ' * (len(GEOMETRIES[geometry][0]) - 1)}int(x) + {{0}}]"
    yield "2d", "nt.tex2Dgather(h, x + {0}, y).z"
    yield "3d", "h.shape[{0} % 3]"


def assert_lanes_agree(choice, access, handles, members, prefix=""):
    """Six accesses, since the fault needs several to be in flight."""
    statement = prefix + "; ".join(f"v{k} = {access.format(k)}" for k in range(6))
    outputs = [f"v{k}" for k in range(6)]
    mixed = run_rows(f"h = {choice}; {statement}", outputs, **handles, i=LANES, **POINTS)
    alone = [run_rows(statement, outputs, h=member, i=LANES, **POINTS) for member in members]
    assert_array_equal(mixed, np.where(LANES[:, None] & 1, alone[1], alone[0]))


@pytest.mark.parametrize(("geometry", "access"), list(texture_accesses()))
def test_members_of_a_set(geometry, access):
    shape, storage = GEOMETRIES[geometry]
    shapes = shape, shape if "cube" in geometry else np.add(shape, 1)
    members = [
        nt.Texture(random_texels(extents, "f4", seed), filter="linear", **storage)
        for seed, extents in enumerate(shapes)
    ]
    assert_lanes_agree("ts[i & 1]", access, {"ts": nt.TextureSet(members)}, members)


@pytest.mark.parametrize("function", ["linear", "cubic", "cubic_fast"])
def test_sliced_textures(function):
    data = [random_texels((3 + seed, 5, 7), "f4", seed) for seed in range(2)]
    members = [nt.Texture(v, filter="linear", address="border", sliced=True) for v in data]
    access = f"nt.interp.{function}(h, x + {{0}}, y, z)"
    assert_lanes_agree("ts[i & 1]", access, {"ts": nt.TextureSet(members)}, members)


def test_linear_memory():
    data = [cuda.to_device(random_texels(9, "f4", seed)) for seed in range(2)]
    a, b = map(nt.Texture.from_linear, data)
    assert_lanes_agree("b if i & 1 else a", "h[int(x) + {0}]", {"a": a, "b": b}, (a, b))


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("channels", [1, 4])
def test_surfaces(geometry, channels):
    shape, storage = GEOMETRIES[geometry]
    data = [random_texels((*shape, channels), "f4", seed) for seed in range(2)]
    a, b = (nt.Surface(values, channel_axis=-1, **storage) for values in data)
    outer = "1, " * (len(shape) - 1)
    access = f"h[{outer}int(x) + {{0}}]{'.w' * (channels > 1)} + h.shape[-1]"
    assert_lanes_agree("b if i & 1 else a", access, {"a": a, "b": b}, (a, b))
    value = "i" if channels == 1 else "(i, i, i, i)"
    run_rows(f"h = b if i & 1 else a; h[{outer}i >> 1] = {value}", a=a, b=b, i=LANES)
    for odd, surf in enumerate((a, b)):
        row = surf.array.copy_to_host()[(1,) * (len(shape) - 1)].reshape(shape[-1], -1)
        assert_array_equal(row[:, 0], 2 * np.arange(shape[-1]) + odd)
