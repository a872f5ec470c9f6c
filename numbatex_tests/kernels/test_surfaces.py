import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.support import (
    CUDA_NAMES,
    DTYPES,
    GEOMETRIES,
    all_indices,
    each,
    random_texels,
    run_rows,
)

pytestmark = pytest.mark.backend


def cuda_arguments(shape, indices):
    """NumPy indices of float32 texels as CUDA's arguments: bytes first, and the layer last."""
    if len(shape) == 4:
        indices = [6 * indices[0] + indices[1], *indices[2:]]
    return dict(zip("xyz", [4 * indices[-1], *indices[-2::-1]]))


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_functions_and_subscripts_reach_the_same_texel(geometry):
    shape, storage = GEOMETRIES[geometry]
    data, indices = random_texels(shape, "float32"), all_indices(shape)
    where, named = cuda_arguments(shape, indices), dict(zip("ijkl", indices))
    call, subscript = f"nt.surf{CUDA_NAMES[geometry]}", f"s[{', '.join(named)}]"
    for write, columns in (
        (f"{call}write(v, s, {', '.join(where)})", where),
        (f"{subscript} = v", named),
    ):
        surf = nt.Surface(nt.CudaArray(shape, np.float32, **storage))
        run_rows(write, s=surf, v=data.ravel(), **columns)
        assert_array_equal(surf.array.copy_to_host(), data)
    both = each(f"({call}read(s, {', '.join(where)}), {subscript})", 2, s=surf, **where, **named)
    assert_array_equal(both.T, [data.ravel()] * 2)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_outside_a_subscript_reads_zero_and_writes_nothing(geometry):
    shape, storage = GEOMETRIES[geometry]
    surf = nt.Surface(np.ones(shape, np.float32), **storage)
    rows = [
        [far if a == axis else 0 for a in range(len(shape))]
        for axis, extent in enumerate(shape)
        for far in (-1, extent, 2**16, 2**30, 2**32, -(2**32), 2**62)
    ]
    named = dict(zip("ijkl", np.array(rows).T))
    subscript = f"s[{', '.join(named)}]"
    assert not run_rows(f"{subscript} = 5", [subscript], s=surf, **named).any()
    assert (surf.array.copy_to_host() == 1).all()


@pytest.mark.parametrize("geometry", list(GEOMETRIES)[:6])
def test_boundary_modes(geometry):
    shape, storage = GEOMETRIES[geometry]
    data = random_texels(shape, "float32")
    indices = all_indices(shape, margin=2)
    where = cuda_arguments(shape, indices)
    call = f"nt.surf{CUDA_NAMES[geometry]}read(s, {', '.join(where)}"
    result = each(
        f"({call}, 'zero'), {call}, boundary='clamp'))", 2, s=nt.Surface(data, **storage), **where
    )
    assert_array_equal(result[:, 0], np.pad(data, 2).ravel())
    clamped = np.pad(data, 2, "edge")
    if storage:  # Recorded from the hardware: a negative layer clamps to the last.
        clamped[:2] = clamped[-1]
    assert_array_equal(result[:, 1], clamped.ravel())


def test_the_length_is_the_first_extent():
    tex, surf = (
        nt.Texture(np.ones((3, 5), "f4")),
        nt.Surface(np.ones((2, 4, 4), "f4"), layered=True),
    )
    assert each("(len(t), len(s), i)", 3, t=tex, s=surf, i=np.zeros(1)).tolist() == [[3, 2, 0]]
    assert (len(tex), len(surf)) == (3, 2)


def test_writes_outside_clamp_or_vanish():
    surf = nt.Surface(nt.CudaArray((2, 2), np.int32))
    run_rows(
        "nt.surf2Dwrite(7, s, 400, -3, 'clamp'); nt.surf2Dwrite(9, s, 2**32, 0, 'zero')", s=surf
    )
    assert surf.array.copy_to_host().tolist() == [[0, 7], [0, 0]]


@pytest.mark.parametrize("dtype", DTYPES[:6])
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_floats_truncate_and_saturate(dtype, source):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([1e20, -1e20, np.nan, np.inf, 100.9, -1.9, 300.0], source)
    surf = nt.Surface(np.ones(7, dtype))
    run_rows("s[i] = v", s=surf, i=np.arange(7), v=values)
    assert surf.array.copy_to_host().tolist() == [
        high,
        low,
        0,
        high,
        100,
        max(low, -1),
        min(high, 300),
    ]


@pytest.mark.parametrize(
    ("dtype", "value", "stored"),
    [
        ("uint8", "259", 3),
        ("int8", "-129", 127),
        ("uint8", "True", 1),
        ("float16", "0.1", np.float16(0.1)),
        ("float16", "70000", np.inf),
        ("uint32", "4294967295", 4294967295),
        ("int32", "16777217", 16777217),
    ],
)
def test_a_write_changes_one_texel_whatever_the_value(dtype, value, stored):
    surf = nt.Surface(np.full(9, 7, dtype))
    assert run_rows(f"s[0] = {value}", ["s[0]"], s=surf) == stored
    assert surf.array.copy_to_host().tolist() == [stored] + [7] * 8


def test_dtype_moves_the_bytes_as_another_type():
    data = floats = np.array([1.0, -2.0, 3.0, 4.0], np.float32)
    surf = nt.Surface(data)
    assert each("nt.surf1Dread(s, 4, dtype=np.uint32)", s=surf) == 0xC0000000
    assert each("nt.surf1Dread(s, 0, dtype=(np.uint8, 4))", 4, s=surf).tolist() == [
        [0, 0, 0x80, 0x3F]
    ]
    assert_array_equal(each("nt.surf1Dread(s, 0, 'trap', (np.float32, 4))", 4, s=surf), [floats])
    run_rows("nt.surf1Dwrite(2.5, s, 8, dtype=np.float64)", s=surf)
    run_rows("nt.surf1Dwrite((1, 2), s, 0, dtype=(np.int16, 2))", s=surf)
    assert (
        surf.array.copy_to_host().tobytes()
        == b"\1\0\2\0" + data[1].tobytes() + np.float64(2.5).tobytes()
    )


@pytest.mark.parametrize(
    "value", ["(1, 2.5, np.uint8(3))", "nt.texel(1, 2, 3)", "cuda.float32x3(1, 2, 3)"]
)
def test_three_channels_take_any_triple_and_count_four_in_bytes(value):
    surf = nt.Surface(nt.CudaArray((3,), np.uint16, channels=3))
    run_rows(f"nt.surf1Dwrite({value}, s, s.itemsize)", s=surf)
    assert surf.array.copy_to_host().tolist() == [[0, 0, 0], [1, 2, 3], [0, 0, 0]]


def test_a_read_sees_this_threads_write():
    surf = nt.Surface(np.ones(1, np.float32))
    assert run_rows("a = s[0]; s[0] = 5; b = s[0]", ["a", "b"], s=surf).tolist() == [[1, 5]]


def test_the_next_kernel_samples_what_a_surface_wrote():
    surf = nt.Surface(nt.CudaArray((2,), np.float32))
    tex = nt.Texture(surf.array, filter="linear")
    assert each("nt.tex1D(t, 1)", t=tex) == 0
    run_rows("s[i] = 10 * i + 10", s=surf, i=[0, 1])
    assert each("nt.tex1D(t, 1)", t=tex) == 15
