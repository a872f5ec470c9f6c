"""The functions of numbatex under ``numba.njit``."""

import gc
import threading
import weakref

import numba
import numpy as np
import pytest
from numba import cuda
from numba.core.errors import TypingError
from numba.typed import List
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import numbatex as nt
from numbatex_tests.support import CUDA_NAMES, DTYPES, GEOMETRIES, define, random_texels, run_python

nt.compilers.register_njit()  # The entry point does this too, if numbatex is installed.


def compiled(body, names, **options):
    return numba.njit(**options)(define(f"def f({names}): {body}", "f", prange=numba.prange))


def value(expression, **arguments):
    return compiled(f"return {expression}", ", ".join(arguments))(*arguments.values())


def texture(data, **options):
    return nt.Texture(np.asarray(data), device="cpu", **options)


def test_fetches_subscripts_and_texel_arithmetic():
    tex = texture(np.float32([[[0, 1], [10, 3]]]), channel_axis=-1, filter="linear")
    found = value(
        "nt.tex2D(t, 0.75, 0.5) * 2 + t[0, 1], -t[0, 9].y, t.shape, nt.tex2Dgather(t, 1, 0.5, 1)",
        t=tex,
    )
    assert found == ((15, 6), -3, (1, 2), (1, 3, 3, 1))
    assert found[0].x == 15


@pytest.mark.parametrize(("geometry", "dtype"), list(zip(GEOMETRIES, DTYPES[1:])))
def test_surfaces_of_each_geometry(geometry, dtype):
    shape, storage = GEOMETRIES[geometry]
    data = random_texels((*shape, 3), dtype)
    surf = nt.Surface(data, channel_axis=-1, device="cpu", **storage)
    zeros, name = ", 0" * (len(shape) - 1 - (len(shape) == 4)), CUDA_NAMES[geometry]
    body = f"""
        first = nt.surf{name}read(s, s.itemsize{zeros})
        nt.surf{name}write(first, s, 0{zeros})
        s[outside] = first
        return first, s[outside], s.shape
    """
    found = compiled(body, "s, outside")(surf, shape)
    assert found == (tuple(data.reshape(-1, 3)[1]), (0, 0, 0), shape)
    data.reshape(-1, 3)[0] = found[0]
    assert_array_equal(surf.array.copy_to_host(), data)


def test_a_surface_clamps_converts_and_reads_bytes():
    surf = nt.Surface(np.uint8([1, 2, 3, 4]), device="cpu")
    body = """
        s[0] = 300.0
        return nt.surf1Dread(s, 9, boundary="clamp"), nt.surf1Dread(s, 0, dtype=(np.uint16, 2))
    """
    assert compiled(body, "s")(surf) == (4, (0x02FF, 0x0403))


def test_float16_rounds_as_numpy_does():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float64)
    ties = (finite[1:] + finite[:-1]) / 2
    given = np.concatenate([finite, ties, np.nextafter(ties, 0), [65519.9, 65520, -np.inf, np.nan]])
    surf = nt.Surface(nt.CudaArray(1, np.float16, device="cpu"))
    body = "\n for i in range(len(a)):\n  s[0] = a[i]\n  a[i] = s[0]"
    compiled(body, "s, a")(surf, found := given.copy())
    with np.errstate(over="ignore"):
        assert_array_equal(found, given.astype(np.float16))


@pytest.mark.parametrize(("name", "order"), [("linear", 1), ("cubic", 3)])
def test_a_parallel_loop_over_a_numpy_array_against_scipy(name, order):
    rng = np.random.default_rng(0)
    data, points = rng.random((6, 7)), rng.uniform(-3, 10, (2, 500))
    body = f"""
        for i in prange(len(out)):
            out[i] = nt.interp.{name}(a, p[1, i] + 0.5, p[0, i] + 0.5, address="wrap")
    """
    compiled(body, "a, p, out", parallel=True)(data, points, out := np.zeros(500))
    expected = ndimage.map_coordinates(data, points, order=order, mode="grid-wrap", prefilter=False)
    assert_allclose(out, expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_an_adjoint_loses_no_update(dtype):
    body = "\n for i in prange(2**20): nt.interp.linear_adjoint(a, 4, 0.75)"
    compiled(body, "a", parallel=True)(total := np.zeros(2, dtype))
    assert total.tolist() == [3 * 2**20, 2**20]


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("wrong", [0, 999])
def test_a_trap_raises_and_the_next_call_does_not(parallel, wrong):
    surf = nt.Surface(np.zeros(1000, np.float32), device="cpu")
    body = "\n for i in prange(1000): nt.surf1Dwrite(1.0, s[0], 4 * i + 8000 * (i == wrong))"
    fill = compiled(body, "s, wrong", parallel=parallel)
    with pytest.raises(IndexError, match='out of bounds under boundary="trap"'):
        fill((surf,), wrong)
    fill((surf,), -1)
    assert surf.array.copy_to_host().all()


def test_a_set():
    textures = nt.TextureSet([texture(np.float32([k] * (k + 1))) for k in range(3)])
    assert value("len(s), s[2][0], s[1].shape, s[-1][0]", s=textures) == (3, 2, (2,), 0)


def test_a_typed_list_keeps_the_memory_and_then_lets_it_go():
    tex = texture(np.float32([7]))
    resource, textures = weakref.ref(tex._resource), List([tex])
    tex.close()
    gc.collect()
    assert value("t[0][0]", t=textures) == 7
    with pytest.raises(TypeError, match="cannot hand a texture back to Python"):
        textures[0]
    del textures
    gc.collect()
    assert resource() is None


def test_only_compiled_callers_can_be_handed_a_handle():
    member = compiled("return s[0]", "s")
    textures = nt.TextureSet([texture(np.float32([7]))])
    assert numba.njit(lambda s: member(s)[0])(textures) == 7
    with pytest.raises(TypeError, match="cannot hand a texture back to Python"):
        member(textures)


def test_closing_while_another_thread_samples():
    body = """
        total = 0.0
        for i in range(count):
            progress[0] = 1
            total += t[i % 1000, i // 1000 % 1000]
        return total
    """
    add_up, totals = compiled(body, "t, progress, count", nogil=True), []
    tex, progress = texture(np.ones((3000, 3000), np.float32)), np.zeros(1)
    add_up(tex, progress, 0)
    thread = threading.Thread(target=lambda: totals.append(add_up(tex, progress, 3 * 10**6)))
    thread.start()
    while not progress[0]:
        thread.join(0.001)
    tex.close()
    thread.join()
    assert totals == [3 * 10**6]
    with pytest.raises(nt.ClosedError):
        add_up(tex, progress, 1)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("nt.tex2D(t, 1, 1)", "tex must be a 2d texture, got a 1d texture"),
        ("nt.shared_array(np.float32, 4)", "shared memory belongs to a GPU's blocks"),
    ],
)
def test_refusals(expression, words):
    with pytest.raises(TypingError, match=words):
        value(expression, t=texture(np.float32([1])))


def test_a_captured_handle_is_refused():
    tex = texture(np.float32([1]))
    with pytest.raises(TypingError, match="pass it to the kernel as an argument"):
        numba.njit(lambda: tex[0])()


@pytest.mark.backend
def test_a_handle_on_the_wrong_device():
    with pytest.raises(TypingError, match=r't is a handle on a GPU.*device="cpu"'):
        value("t[0]", t=nt.Texture(np.float32([1])))
    kernel = cuda.jit(lambda tex: None)
    for launch in (kernel, nt.launcher(kernel)):
        with pytest.raises(TypeError, match="Texture is on the CPU"):
            launch[1, 1](texture(np.float32([1])))


@pytest.mark.sampled(0)
def test_the_disk_cache_in_a_later_process(tmp_path):
    (script := tmp_path / "cached.py").write_text("""
import numba, numpy as np, numbatex as nt

@numba.njit(cache=True)
def fetch(tex):
    return nt.tex1DGrad(tex, 0.5, 1.0, 0.0) + nt.interp.linear(tex, 0.5)

tex = nt.Texture(np.float32([2, 4]), levels=2, normalized_coords=True, device="cpu")
print(fetch(tex), sum(fetch.stats.cache_hits.values()))
""")
    assert [run_python(script) for _ in range(2)] == ["6.0 0", "6.0 1"]


def test_plain_python_can_sample_on_the_cpu():
    tex = texture(np.float32([10, 20]), filter="linear")
    assert (tex[1], nt.tex1D(tex, 1.0), nt.interp.linear(np.float32([0, 4]), 0.75)) == (20, 15, 1)
