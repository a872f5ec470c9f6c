"""Each snippet has one value or one refusal: simulated, under either compiler, and on the CPU."""

import re

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import numbatex as nt
from numbatex_tests.compile.support import assemble, compile_ptx, set_type
from numbatex_tests.kernels.snippets import HANDLES, NAMES, SHARED, TEXELS, WRONG_ROWS
from numbatex_tests.support import HAS_GPU, MLIR, SIMULATED, cuda, define, run_python, types

PARAMETERS = "tt, ut, ft, surf, image, textures"
IMAGE = np.arange(18, dtype=np.float32).reshape(2, 3, 3)


def arguments(device):
    texels = (
        np.uint8([200, 100, 50, 255]),
        np.int8([-7, 3, -128, 2]),
        np.float32([1.5, -2, 9, 0.25]),
    )
    return (
        *(nt.Texture(np.tile(t, (2, 3, 1)), channel_axis=2, device=device) for t in texels),
        nt.Surface(np.zeros((2, 3, 3), np.int16), channel_axis=2, device=device),
        IMAGE.copy() if device == "cpu" else cuda.to_device(IMAGE),
        nt.TextureSet(nt.Texture(np.full(n, n, np.float32), device=device) for n in (1, 2, 4)),
    )


def function_of(snippet, expected, is_shader=False):
    if MLIR and re.search(r"zip|enumerate|sum\(t\[", snippet):
        pytest.skip("numba-cuda-mlir has no zip, no enumerate, and no sum of a plain tuple")
    *steps, last = re.split(r"\n|; (?![^\n]*\n)", snippet)
    lines = ["t, u, f = tt[0, 0], ut[0, 0], ft[0, 0]", *steps, f"value = {last}"]
    count = len(expected) if isinstance(expected, tuple) else 0
    lines += [f"out[{k}] = value[{k}]" for k in range(count)] or ["pass"]
    lines += ["out[0] = value"] * isinstance(expected, int | float)
    head = f"def kernel({'at, ' * is_shader}out, {PARAMETERS}):"
    return define("\n ".join([head, *lines]), **NAMES)


def check(run, expected):
    if isinstance(expected, str):
        with pytest.raises(Exception, match=re.escape(expected)) as refusal:
            run()
        assert isinstance(refusal.value, TypeError) or "TypingError" in refusal.typename
    else:
        assert_allclose(run()[: np.size(expected)], expected, rtol=3e-7)


def launched(snippet, expected):
    out = cuda.device_array(4)
    cuda.jit(function_of(snippet, expected))[1, 1, 0, 64](out, *arguments("cuda"))
    return out.copy_to_host()


def compiled(snippet, expected):
    signature = (
        types.float64[::1],
        *(nt.texture_type("2d", dtype, channels=4) for dtype in ("u1", "i1", "f4")),
        nt.surface_type("2d", "i2", channels=3),
        types.float32[:, :, ::1],
        set_type(nt.texture_type("1d", "f4")),
    )
    return compile_ptx(function_of(snippet, expected), signature)


@pytest.mark.backend
@pytest.mark.parametrize(("snippet", "expected"), TEXELS + HANDLES + SHARED)
def test_in_a_kernel(snippet, expected):
    check(lambda: launched(snippet, expected), expected)


@pytest.mark.sampled(30)
@pytest.mark.compiler
@pytest.mark.skipif(HAS_GPU, reason="with a GPU, the snippets are run as well")
@pytest.mark.parametrize(("snippet", "expected"), TEXELS + HANDLES + SHARED)
def test_compiled_with_no_gpu(snippet, expected):
    if isinstance(expected, str):
        check(lambda: compiled(snippet, expected), expected)
    else:
        assert "Used" in assemble(compiled(snippet, expected))


@pytest.mark.sampled(20)
@pytest.mark.skipif(SIMULATED or MLIR, reason="the CPU's code is the same under every compiler")
@pytest.mark.parametrize(("snippet", "expected"), TEXELS + HANDLES)
def test_under_njit(snippet, expected):
    def run():
        numba.njit(function_of(snippet, expected))(out := np.zeros(4), *arguments("cpu"))
        return out

    check(run, expected)


@pytest.mark.skipif(MLIR, reason="numba-cuda compiles shaders")
@pytest.mark.parametrize(
    ("snippet", "expected"),
    [row for row in TEXELS + HANDLES if re.search("sum|max|for tex|channels", row[0])],
)
def test_in_a_shader(snippet, expected, device):
    def run():
        out = np.zeros(4, np.float32) if device == "cpu" else cuda.device_array(4, np.float32)
        nt.shader(function_of(snippet, expected, True))(out, *arguments(device), shape=(1,))
        return out if device == "cpu" else out.copy_to_host()

    check(run, expected)


@pytest.mark.parametrize("snippet", WRONG_ROWS)
def test_four_channels_do_not_go_into_a_row_of_three(snippet):
    with pytest.raises(Exception, match=r"4 channels does not fit a row of 3|\(4,\) into .*\(3,\)"):
        (launched if SIMULATED else compiled)(snippet, 0)


ROW_STORES = ["image[0, 0] = f", "image[t.x - 200, 0, :] = f", "image[0, 0] = f[:2]"]


@pytest.mark.compiler
@pytest.mark.parametrize("store", ROW_STORES)
def test_the_length_of_an_arguments_row_is_checked_at_run_time(store):
    if MLIR and ":]" in store:
        pytest.skip("numba-cuda-mlir takes only integers there")
    ptx = compiled(f"{store}; 0", 0)
    assert "call __assertfail" in ptx
    assert "Used" in assemble(ptx)


@pytest.mark.gpu
@pytest.mark.parametrize("store", ["image[0, 0] = f", "surf[0, 0] = image[0, 0, :2]"])
def test_a_wrong_row_faults_with_a_message(store):
    source = f"""
    import os
    from numbatex_tests.kernels.test_snippets import launched
    print(launched("image[0, 0] = f[:3]; image[0, 0, 2]", 0)[0], flush=True)
    os.dup2(1, 2)
    try:
        launched("{store}; 0", 0)
    except Exception as error:
        print(error, flush=True)
    os._exit(0)
    """
    printed = run_python(source)
    assert printed.startswith("9.0") and "CUDA_ERROR_ASSERT" in printed
    assert "channels does not fit a row" in printed


@pytest.mark.simulator
@pytest.mark.parametrize("snippet", ["image[0, 0] = f; 0", "surf[0, 0] = image[0, 0, :2]; 0"])
def test_the_simulator_knows_every_rows_length(snippet):
    with pytest.raises(ValueError, match=r"\d channels does not fit a row of \d"):
        launched(snippet, 0)


def test_a_wrong_row_is_never_read_on_the_cpu():
    with pytest.raises(ValueError, match="3 channels does not fit a row"):
        store = numba.njit(function_of("surf[0, 0] = image[0, 0, :2]; 0", 0))
        store(np.zeros(4), *arguments("cpu"))


def test_pythons_own_max_does_not_order_texels():
    texel = arguments("cpu")[0][0, 0]
    with pytest.raises(TypeError, match="would order whole texels"):
        max(texel, texel + 1)
    assert texel < texel + 1


def brightest(texel):
    return max(texel, 60)


def test_in_a_function_that_a_shader_calls(device):
    shader = nt.shader(lambda at, tex: brightest(tex[0, 0]).z)
    result = shader(arguments(device)[0], shape=(1,))
    assert result[0] == 60


@pytest.mark.compiler
def test_alignment_reaches_the_ptx():
    snippet = "s = nt.shared_array(np.uint8, 5, 64); s[t.x & 3] = 3; cuda.syncthreads(); s[1]"
    assert ".shared .align 64" in compiled(snippet, 0)
