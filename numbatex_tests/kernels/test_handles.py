"""Handles and texels wherever a kernel may put them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.support import MLIR, SIMULATED, cuda, each, run_python, run_rows, types

pytestmark = pytest.mark.backend
DATA = np.array([10, 20, 30], np.float32)


def copy(tex, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = nt.tex1D(tex, i + 0.5)


def launched(launch, *handles):
    out = cuda.to_device(np.zeros(3, np.float32))
    launch(*handles, out)
    return out.copy_to_host().tolist()


def rgba(*values, dtype=np.float32):
    return nt.Texture(np.array(values, dtype), channel_axis=1)


def test_device_functions_take_and_return_handles_and_texels():
    @cuda.jit(device=True)
    def choose(a, b, first):
        return a if first else b

    @cuda.jit(device=True)
    def doubled(tex):
        return tex[0] * 2

    @cuda.jit
    def kernel(a, b, out):
        i = cuda.grid(1)
        out[i] = doubled(choose(a, b, i == 1)).y

    assert launched(kernel[1, 3], rgba([1, 2]), rgba([3, 4])) == [8, 4, 8]


def test_tuples_of_handles():
    @cuda.jit
    def kernel(same, mixed, out):
        tex, surf = mixed
        out[0], out[1], out[2] = same[0][0], same[1][0], tex[1] + surf[2]

    same = nt.Texture(DATA), nt.Texture(DATA * 2)
    assert launched(kernel[1, 1], same, (nt.Texture(DATA), nt.Surface(DATA))) == [10, 20, 50]


def test_forall():
    assert launched(cuda.jit(copy).forall(3), nt.Texture(DATA)) == [10, 20, 30]


def test_one_kernel_serves_several_types():
    kernel = cuda.jit(copy)
    for data in (DATA, DATA.astype(np.uint8), DATA.astype(np.float16), DATA):
        assert launched(kernel[1, 3], nt.Texture(data)) == [10, 20, 30]


@pytest.mark.parametrize("form", [lambda signature: [signature], tuple], ids=["list", "bare"])
def test_explicit_signatures(form):
    kernel = cuda.jit(form((nt.texture_type("1d", np.float32), types.float32[::1])))(copy)
    assert launched(kernel[1, 3], nt.Texture(DATA)) == [10, 20, 30]
    if not SIMULATED:
        for wrong in (nt.Texture(DATA.astype(np.uint8)), nt.Surface(DATA), 1):
            with pytest.raises(TypeError, match=r"No matching definition|[Cc]ompilation disabled"):
                launched(kernel[1, 3], wrong)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{"debug": True, "opt": False}, {"lineinfo": True}])
def test_debug_information(options):
    assert launched(cuda.jit(**options)(copy)[1, 3], nt.Texture(DATA)) == [10, 20, 30]


@pytest.mark.gpu
def test_sizes_and_other_options_cause_no_recompile():
    kernel = cuda.jit(copy)
    launched(kernel[1, 3], nt.Texture(DATA))
    launched(kernel[1, 3], nt.Texture(np.ones(99, np.float32), border_color=3, lod_bias=1))
    assert len(kernel.overloads) == 1


@pytest.mark.gpu
def test_the_disk_cache_serves_only_its_own_version(tmp_path):
    script = tmp_path / "cached.py"
    script.write_text(f"""
import sys, numpy as np, numbatex as nt
from {"numba_cuda_mlir" if MLIR else "numba"} import cuda
if sys.argv[1] != "same":
    sys.modules["numbatex.compilers.dialect"].code_version = lambda: "other"
@cuda.jit(cache=True)
def kernel(tex, out):
    out[0] = (tex[0] * 2).y
out = cuda.device_array(1)
kernel[1, 1](nt.Texture(np.ones((1, 2), np.float32), channel_axis=1), out)
print(out.copy_to_host()[0], sum(kernel.stats.cache_hits.values()))
""")
    runs = [run_python(script, version) for version in ("same", "same", "other")]
    assert runs == ["2.0 0", "2.0 1", "2.0 0"]


@pytest.mark.parametrize("wrap", [lambda tex: tex, lambda tex: (tex,)])
def test_a_closed_handle_raises_at_the_launch(wrap):
    kernel, tex = cuda.jit(lambda tex, out: None), nt.Texture(DATA)
    launched(kernel[1, 1], wrap(tex))
    tex.close()
    with pytest.raises(nt.ClosedError, match="Texture is closed"):
        launched(kernel[1, 1], wrap(tex))


def test_texels_unpack_index_and_have_names():
    outputs = ["r", "g", "b", "c[0]", "c[-1]", "c.x", "c.y", "c.z", "len(c)"]
    result = run_rows("c = t[0]; r, g, b = c", outputs, t=rgba([1, 2, 3]))
    assert result.tolist() == [[1, 2, 3, 1, 3, 1, 2, 3, 3]]


def test_texels_can_be_looped_over_and_indexed_by_a_variable():
    result = run_rows(
        "c = t[0]; total = 0.0\n  for v in c: total += v",
        ["total", "c[k]"],
        t=rgba([1, 2, 4]),
        k=[2, 0],
    )
    assert result.tolist() == [[7, 4], [7, 1]]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_unsigned_texels_have_no_sign_wherever_they_are_used(dtype):
    value = 2 ** (8 * np.dtype(dtype).itemsize) - 56

    @cuda.jit
    def kernel(tex, table, out):
        v = tex[0]
        cuda.atomic.add(table, (v, 0), v)
        table[v, 1] = v
        out[0], out[1], out[2] = v > 127.5, table[v][0], table[v:][0, 1]

    table = cuda.to_device(np.zeros((value + 1, 2), np.float32))
    assert launched(kernel[1, 1], nt.Texture([value], dtype=dtype), table) == [1, value, value]


GREY = nt.texel(0.5, 0.25)


def test_a_texel_from_the_host_is_a_texel():
    @cuda.jit
    def kernel(tex, tint, out):
        total = GREY
        for i in range(2):
            total += tex[i] * tint
        c = tex[0] if out[0] == 0 else GREY * 2
        out[0], out[1], out[2] = total.x, total.y, c.x

    tex = rgba([200, 2], [3, 4], dtype=np.uint8)
    assert launched(kernel[1, 1], tex, nt.texel(1, 10)) == [203.5, 60.25, 200]


def test_front_to_back_blending():
    @cuda.jit
    def blend(tex, out):
        total = nt.texel(0, 0, 0, 0)
        for i in range(2):
            c = nt.tex1D(tex, i)
            total = total + c * (1 - total.w)
        out[0], out[1], out[2], out[3] = total

    out = cuda.device_array(4)
    blend[1, 1](rgba([0.5, 0, 0.25, 0.5], [1, 1, 0.5, 1]), out)
    assert out.copy_to_host().tolist() == [1, 0.5, 0.5, 1]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("c + c", [400, 16]),
        ("c - 201", [-1, -193]),
        ("1 - c", [-199, -7]),
        ("np.float32(0.5) * c", [100, 4]),
        ("c / 16", [12.5, 0.5]),
        ("100 / c", [0.5, 12.5]),
        ("c * (2, 0.5)", [400, 4]),
        ("(1, 2) + c", [201, 10]),
        ("-c", [-200, -8]),
        ("c / (c - c)", [np.inf, np.inf]),
    ],
)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_texel_arithmetic_is_the_same_on_every_back_end(expression, expected, dtype):
    result = run_rows(f"c = t[0]; d = {expression}", ["d.x", "d.y"], t=rgba([200, 8], dtype=dtype))
    assert_array_equal(result, [expected])


def test_a_sum_of_integer_texels_widens_in_a_loop():
    @cuda.jit
    def kernel(tex, out):
        total = tex[0]
        for i in range(1, 3):
            total += tex[i]
        out[0], out[1] = total

    assert launched(kernel[1, 1], rgba([200, 1], [200, 2], [200, 3], dtype=np.uint8)) == [600, 6, 0]


def test_each_thread_samples_its_own_member_of_a_set():
    members = [nt.Texture(np.full((1 + k % 7, 1 + k % 11), k, np.float32)) for k in range(1000)]
    textures = nt.TextureSet(members)
    members[3].close()
    del members
    nt.free_unused()
    k = np.arange(1000)
    result = each(
        "(nt.tex2D(ts[k], 0, 0), ts[k][9, 9], ts[k].shape[1], len(ts))", 4, ts=textures, k=k
    )
    assert_array_equal(result.T, [k, k, 1 + k % 11, np.full(1000, 1000)])


@pytest.mark.parametrize(
    ("make", "fetch"),
    [
        (lambda: nt.Texture(DATA, address="border", border_color=4), "nt.tex1D({}, 0)"),
        (lambda: nt.Texture.from_linear(cuda.to_device(DATA)), "{}[0]"),
        (
            lambda: nt.Texture(np.full((6, 1, 1), 10, np.uint8), cubemap=True),
            "nt.texCubemap({}, 1, 0, 0)",
        ),
    ],
)
def test_an_index_outside_a_set_reads_zero(make, fetch):
    result = each(fetch.format("ts[k]"), ts=nt.TextureSet([make()]), k=[0, 1, -1, 2**32, -(2**63)])
    assert result.tolist() == [10, 0, 0, 0, 0]


def test_a_kernel_takes_the_device_arrays_that_numbatex_makes():
    @cuda.jit
    def kernel(source, target):
        target[1, 2] = source[0]

    pitched = nt.pitched_array((2, 3), np.float32)
    kernel[1, 1](nt.interp.prefilter(np.full(2, 7.0)), pitched)
    assert each("t[1, 2]", t=nt.Texture.from_pitched(pitched)) == pytest.approx(7)
    assert pitched.copy_to_host()[1].tolist() == pytest.approx([0, 0, 7])


def test_a_kernel_of_handles_alone_serves_several_types():
    @cuda.jit
    def kernel(tex, surf):
        surf[0] = tex[1]

    for dtype in ("f4", "u1", "f2", "f4"):
        surf = nt.Surface(nt.CudaArray(1, dtype))
        kernel[1, 1](nt.Texture(DATA.astype(dtype)), surf)
        assert surf.array.copy_to_host() == 20
