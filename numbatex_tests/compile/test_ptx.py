"""Everything else compiles, assembles, and has the instructions and types that it should."""

import itertools
import re

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.compile.support import (
    ARCHITECTURES,
    DIALECT,
    UNIT_INSTRUCTION,
    assemble,
    compile_ptx,
    set_type,
)
from numbatex_tests.support import DTYPES, GEOMETRIES, MLIR, MODES, cuda, define, types

pytestmark = pytest.mark.compiler
OUT = types.float32[::1]
IMAGE = nt.texture_type("2d", np.float32)
TILE = 16


def ptx_of(body, handle, cc=(9, 0), **options):
    kernel = define(f"def kernel(h, x, i, out): {body}", TILE=TILE)
    return compile_ptx(kernel, [handle, types.float32, types.int64, OUT], cc, **options)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("cc", ARCHITECTURES)
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_subscripts_and_attributes(geometry, cc):
    index = ", ".join(["i"] * len(GEOMETRIES[geometry][0]))
    body = f"h[{index}] = h[{index}] * 0.5 + h.shape[0] / h.itemsize"
    ptx = ptx_of(body, nt.surface_type(geometry, "u1", channels=3), cc)
    assert len(UNIT_INSTRUCTION.findall(ptx)) == 2
    assemble(ptx)
    for mode in MODES * ("cube" not in geometry):
        textures = set_type(nt.texture_type(geometry, "i2", address=mode, normalized_coords=True))
        assemble(ptx_of(f"out[0] = h[i][{index}] + h[0].shape[0] + len(h)", textures, cc))


@pytest.mark.parametrize("dtype", [*DTYPES, "int64", "uint64", "float64"])
def test_every_number_converts_to_every_format(dtype):
    sources = ["x", "i", "i > 0", *(f"np.{name}(x)" for name in [*DTYPES, "uint64", "float64"])]
    body = "; ".join(
        f"nt.surf1Dwrite({value}, h, np.uint8(i), dtype=np.{dtype})" for value in sources
    )
    body += f"; out[0] = nt.surf1Dread(h, np.uint32(i), dtype=np.{dtype})"
    assemble(ptx_of(body, nt.surface_type("1d", "u1")))


@pytest.mark.parametrize("cc", ARCHITECTURES)
@pytest.mark.parametrize(
    ("name", "geometry", "fetches"),
    [
        ("linear", "1d", 2),
        ("linear", "2d", 1),
        ("linear_and_gradient", "3d", 8),
        ("cubic", "3d", 64),
        ("cubic_and_gradient", "2d", 4),
        ("catmull_rom", "2d_layered", 4),
        ("cubic_fast", "3d", 8),
        ("cubic_fast", "1d_layered", 2),
    ],
)
def test_interpolation_takes_the_least_fetches_and_no_float64(name, geometry, fetches, cc):
    arguments = ", ".join(
        [f"out[{n}]" for n in range(int(geometry[0]))] + ["i"] * ("layered" in geometry)
    )
    value = f"nt.interp.{name}(h, {arguments})" + "[1]" * ("gradient" in name)
    tex = nt.texture_type(geometry, "f4", filter="linear", address="mirror", normalized_coords=True)
    ptx = ptx_of(f"out[0] = {value}", tex, cc)
    assert len(UNIT_INSTRUCTION.findall(ptx)) == fetches
    assert ".f64" not in ptx
    assert "0 bytes stack frame" in assemble(ptx)


@pytest.mark.parametrize(("name", "gathers"), [("linear", 2), ("cubic", 16)])
@pytest.mark.parametrize("mode", ["clamp", "border"])
def test_a_sliced_texture_takes_only_gathers(name, gathers, mode):
    tex = nt.texture_type("3d", "f4", sliced=True, address=mode)
    ptx = ptx_of(f"out[0] = nt.interp.{name}(h, out[1], out[2], out[3])", tex)
    # Where every tap is in the border, one fetch of its colour replaces the gathers.
    expected = ["tld4"] * gathers + ["tex."] * (mode == "border")
    assert [text[:4] for text in UNIT_INSTRUCTION.findall(ptx)] == expected
    assert "0 bytes stack frame" in assemble(ptx)


@pytest.mark.parametrize("cc", ARCHITECTURES)
@pytest.mark.parametrize("options", [{}, {"debug": True, "opt": False}])
def test_vector_atomics_only_where_the_gpu_has_them(cc, options):
    body = "nt.interp.cubic_adjoint(h, nt.interp.linear(h, x, x, address=('wrap', 'border')), x, x)"
    ptx = ptx_of(body, types.float32[:, ::1], cc, **options)
    assert ("red.global.add.v4.f32" in ptx) == (cc >= (9, 0))
    assert ".f64" not in ptx
    assemble(ptx)


@pytest.mark.parametrize(
    "dtype", ["boolean", "int8", "uint64", "float16", "complex64", "complex128"]
)
def test_plain_arrays_of_other_types(dtype):
    body = "v, dx = nt.interp.linear_and_gradient(h[:, i], x, border_color=i); out[0] = abs(v + dx)"
    body += "; nt.interp.linear_adjoint(h, v, i, x)" * (dtype[0] in "fc")
    assemble(ptx_of(body, types.Array(getattr(types, dtype), 2, "C")))


def test_shared_and_local_arrays_are_read_in_their_own_space():
    body = (
        "a = nt.shared_array(np.float32, (4, 4)); a[i, i] = x; out[0] = nt.interp.linear(a, x, x)"
    )
    assert "ld.shared" in ptx_of(body, IMAGE)
    local = "a = cuda.local.array(9, np.float32); nt.interp.linear_adjoint(a, x, x); out[0] = a[i]"
    assemble(ptx_of(local, IMAGE))


@pytest.mark.parametrize("options", [{"debug": True, "opt": False}, {"lineinfo": True}])
def test_debug_information_keeps_the_instruction_inline(options):
    ptx = ptx_of(
        "c = nt.tex2D(h, x, x); out[0] = (c * 2).y",
        nt.texture_type("2d", "f4", channels=2),
        **options,
    )
    entry = re.search(r"\.entry.*?\n}", ptx, re.S)[0]
    assert len(UNIT_INSTRUCTION.findall(entry)) == 1
    assemble(ptx)


def test_a_surface_read_after_a_write_is_kept():
    ptx = ptx_of("a = h[i]; h[i] = x; out[0] = a + h[i]", nt.surface_type("1d", "f4"))
    assert [text[:4] for text in UNIT_INSTRUCTION.findall(ptx)] == ["suld", "sust", "suld"]


@pytest.mark.parametrize(
    "use",
    [
        "out[0, 1] = v",
        "out[i, i] = v",
        "out[v, 0] = out[v][1] + out[v:][0, 0]",
        "out[0, 0] = v > out[0, 1]",
        "cuda.atomic.add(out, (v, 0), v)",
        "c = h[0] if i else h[1] * 0.5; out[0, 0] = c.x",
        "c = h[0]\n for k in range(i): c = c * 0.5\n out[0, 0] = c.x",
    ],
)
def test_an_unsigned_texel_is_never_given_a_sign(use):
    kernel = define(f"def kernel(h, i, out):\n v = h[0].x\n {use}")
    ptx = compile_ptx(
        kernel, [nt.texture_type("1d", "u1", channels=2), types.int64, types.float64[:, ::1]]
    )
    assert UNIT_INSTRUCTION.search(ptx)
    assert not re.search(r"cvt\S*\.s8\b", ptx)


def test_a_signature_may_hold_a_tuple_of_handles():
    ptx = ptx_of("out[0] = h[i][0, 0]", types.UniTuple(IMAGE, 2))
    assert len(UNIT_INSTRUCTION.findall(ptx)) == 1


def test_an_unused_fetch_is_dropped():
    assert not UNIT_INSTRUCTION.search(ptx_of("nt.tex2D(h, x, x)", IMAGE))


@pytest.mark.parametrize("cc", ARCHITECTURES)
def test_a_folded_shape_is_static(cc):
    use = "a[i, i] = x; cuda.syncthreads(); out[0] = a[0, i]"
    assert "1152 bytes smem" in assemble(
        ptx_of(f"a = nt.shared_array(np.float32, (TILE + 2, TILE)); {use}", IMAGE, cc)
    )
    dynamic = ptx_of(f"a = nt.dynamic_shared_array(np.float32, (i, TILE), 4 * i); {use}", IMAGE, cc)
    assert "bytes smem" not in assemble(dynamic)
    assert ".extern .shared" in dynamic


def test_static_memory_is_added_up_across_device_functions():
    @cuda.jit(device=True, inline="never")
    def inner(i):
        return nt.shared_array(np.uint8, 30_000)[i]

    def twice(i, out):
        out[0] = inner(i) + inner(i + 1)

    def too_much(i, out):
        out[0] = inner(i) + nt.shared_array(np.uint8, 30_000)[i]

    assemble(compile_ptx(twice, [types.int64, OUT]))
    with pytest.raises(Exception, match="60000 bytes together"):
        compile_ptx(too_much, [types.int64, OUT])


@pytest.mark.sampled(1)
@pytest.mark.skipif(MLIR, reason="the library's own kernels are compiled by numba-cuda")
@pytest.mark.parametrize("cc", ARCHITECTURES)
def test_the_librarys_own_kernels(cc):
    from numbatex.kernels import conversions, copies, gathers, mipmaps
    from numbatex.kernels.memory import Element

    odd, half, byte = Element(np.dtype(">f8"), False), Element(np.dtype("f2")), np.dtype("u1")
    sources = [
        gathers.trial(),
        copies.strided(odd, half, None),
        copies.strided(half, odd, None),
        copies.strided(half, half, byte),
        copies.strided(Element(np.dtype(bool)), Element(byte), None),
        *(
            conversions.converting(conversions.of_bytes(g, writes))
            for g, writes in zip(GEOMETRIES, itertools.cycle([True, False]))
        ),
        *(mipmaps.downsample(g, np.dtype(d), 3, False, 0) for g, d in zip(GEOMETRIES, DTYPES)),
        *(
            conversions.converting(conversions.Conversion("3d", *plan, (2, 1, 0)))
            for writes in (True, False)
            for plan in [
                (byte, 3, writes, Element(byte), 3, 4, "channel", 4),
                (half.dtype, 1, writes, Element(np.dtype("f4")), 1, 8, "texel", 4),
                (half.dtype, 2, writes, odd, 2, 1, "", 1),
            ]
        ),
        mipmaps.downsample("2d", byte, 4, True, 3),
    ]
    for function, signature in sources:
        assert "0 bytes stack frame" in assemble(compile_ptx(function, signature, cc))


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", ["linear", "cubic", "catmull_rom", "cubic_and_gradient"])
@pytest.mark.parametrize("geometry", ["2d", "2d_layered", "3d"])
def test_interpolation_gathers_only_where_it_may(geometry, name):
    kind = nt.texture_type(geometry, "f4", sliced=geometry == "3d").description
    third = {"2d": "", "2d_layered": ", i", "3d": ", x"}[geometry]
    body = f"out[0] = nt.interp.{name}(h, x, x{third}){'[1]' if 'gradient' in name else ''}"
    for may_gather in (True, False):
        ptx = ptx_of(body, DIALECT.handle_type(kind._replace(may_gather=may_gather)))
        assert ("tld4" in ptx) == may_gather
