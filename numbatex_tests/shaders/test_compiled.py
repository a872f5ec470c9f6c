"""What a shader compiles to, which needs no GPU."""

import cmath
import math
import re

import numpy as np
import pytest
from numba.cuda import types

import numbatex as nt
from numbatex_tests.compile.support import ARCHITECTURES, UNIT_INSTRUCTION, pretend_device
from numbatex_tests.shaders.support import COMPILES_SHADERS, STATEMENTS, function_of
from numbatex_tests.support import define

pytestmark = COMPILES_SHADERS
BYTES = nt.texture_type("1d", "u1", channels=2)
ARGUMENTS = (types.float32, types.int64, BYTES, types.float32[::1])


def kernels_of(function, **options):
    from numbatex.shaders.kernels import ShaderKernels

    return ShaderKernels(function, nt.shader(function, **options)._settings)


def compiled(function, arguments, shape=(64, 64), cc=(9, 0), **options):
    """The result, the frame, the PTX and the machine code."""
    from numbatex.shaders import frames

    kernels = kernels_of(function, **options)
    with pretend_device(cc):
        result, reads = kernels.result(len(shape), arguments)
        frame = frames.choose(shape, reads, result is not None, None)
        rank = len(shape) + bool(result and result.channels)
        out = result and types.Array(getattr(types, result.dtype.name, types.boolean), rank, "C")
        return result, frame, kernels.ptx(frame, out, arguments, cc), kernels


def own_ptx(shader, shape, arguments, cc=(9, 0)):
    """Of one of the library's own shaders, which is assembled too."""
    from numbatex.shaders.kernels import ShaderKernels

    function, settings = shader._arguments
    kernels = ShaderKernels(function, settings._replace(cache=False))
    with pretend_device(cc):
        result, reads = kernels.result(len(shape), arguments)
        frame = kernels.frame(shape, reads, result is not None, arguments)
        rank = len(shape) + bool(result and result.channels)
        out = result and types.Array(getattr(types, result.dtype.name), rank, "C")
        assert kernels.machine_code(frame, out, arguments, cc).cubin
        return kernels.ptx(frame, out, arguments, cc)


@pytest.mark.sampled(10)
@pytest.mark.parametrize(("body", "expected"), STATEMENTS)
def test_types_and_no_float64(body, expected):
    result, _, ptx, _ = compiled(function_of(body), ARGUMENTS)
    assert result.dtype == ("int64" if type(expected) is int else "float32")
    assert ".f64" not in ptx


@pytest.mark.parametrize(
    "body",
    [
        "return math.pi * a[0]",
        "return np.float64(math.pi)",
        "k = 2 * math.pi / 2; return a[0] + k",
        "return scaled(a[0], math.pi)",
        "return (math.pi if w else 0.1) * a[0]",
    ],
)
def test_a_literal_keeps_its_digits_beside_a_float64(body):
    result, _, ptx, _ = compiled(function_of(body), (*ARGUMENTS[:3], types.float64[::1]))
    assert result.dtype == "float64"
    assert "400921FB54442D18" in ptx or "4614256656552045848" in ptx


def test_double_precision_by_request():
    function = function_of("return at[0] / 3 + a[0] * 0.1")
    assert compiled(function, ARGUMENTS, precision=np.float64)[0].dtype == "float64"


def test_complex_literals_are_weak_too():
    function = define(
        "def f(at, u): return cmath.exp(2j * math.pi * u)", "f", cmath=cmath, math=math
    )
    result, _, ptx, _ = compiled(function, (types.float32,))
    assert result.dtype == "complex64" and ".f64" not in ptx


def test_a_float64_that_remains_is_named_by_its_line():
    def rough(at, u):
        v = u * 2
        return np.float32(math.sqrt(np.float64(v) + 0.1))

    _, _, ptx, kernels = compiled(rough, (types.float32,))
    line = rough.__code__.co_firstlineno + 2
    assert f"float64 at {__file__}:{line}," in kernels.advice(ptx, (types.float32,))
    assert not kernels.advice(ptx, (types.float32, types.float64[::1]))


@pytest.mark.parametrize("cc", ARCHITECTURES)
def test_fetches_come_before_stores_and_no_index_is_tested_for_a_sign(cc):
    def copy(at, tex, scale):
        return nt.tex2D(tex, at[1] + 0.5, tex.shape[0] - 0.5 - at[0]) * scale[at]

    arguments = nt.texture_type("2d", "f4"), types.float32[:, ::1]
    _, frame, ptx, kernels = compiled(copy, arguments, cc=cc)
    order = "".join(found[0] for found in re.findall(r"\btex\.2d|\bst\.global", ptx))
    assert frame.per_thread == 4 and "ttttssss" in order
    assert not re.search(r"shr\.s64\s+%rd\d+, %rd\d+, 63|\bcall\b|\.local|txq", ptx)
    with pretend_device(cc):
        assert kernels.machine_code(frame, arguments[1], arguments, cc).cubin[:4] == b"\x7fELF"


@pytest.mark.parametrize("shape", [(2**31 + 5,), (70000, 3), (3, 40, 40), (2, 40, 40, 40)])
def test_other_frames(shape):
    tex = nt.texture_type("3d", "f4", sliced=True)
    function = define("def f(at, t): return nt.interp.cubic(t, at[0], at[-1], 1.5), 1", "f")
    result, frame, ptx, _ = compiled(function, (tex,), shape)
    assert (result.channels, frame.per_thread) == (2, 2)
    assert len(UNIT_INSTRUCTION.findall(ptx)) >= 16


def sampled_wrongly(tex):
    return nt.tex3D(tex, 0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    ("function", "first", "line"),
    [
        (lambda at, t: nt.tex2D(t, 1, 1), "tex2D: tex must be a 2d texture", "nt.tex2D(t, 1, 1)"),
        (lambda at, t: sampled_wrongly(t), "tex3D: tex must be a 3d", "return nt.tex3D(tex, 0.5"),
        (lambda at, t: t[at], "subscript: the subscript must be 1 integers", "t[at]"),
        (lambda at, t: t, "a shader returns a number, a texel or a tuple", "at, t: t,"),
        (lambda at, t: at.size, "Unknown attribute 'size'", "at.size"),
    ],
)
def test_a_typing_error_says_what_is_wrong_and_then_where(function, first, line):
    with pytest.raises(Exception, match=f"^{re.escape(first)}") as caught:
        compiled(function, (BYTES,))
    assert caught.type.__name__ == "TypingError"
    assert line in str(caught.value).partition("does not compile")[0]


def test_the_disk_cache_knows_closures_and_the_functions_that_are_called(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))

    def kernels(value):
        def inner():
            return value

        return kernels_of(lambda at: inner(), cache=True)

    with pretend_device((9, 0)):
        dtypes = [kernels(value).result(1, ())[0].dtype for value in (1, 0.5)]
        monkeypatch.setattr("numbatex.shaders.compilation.Compilation.result_of", None)
        assert (
            [kernels(value).result(1, ())[0].dtype for value in (1, 0.5)] == dtypes == ["i8", "f4"]
        )


def test_a_ufunc_that_a_gpu_lacks_is_named():
    with pytest.raises(TypeError, match=r"np\.remainder does not compile for a GPU"):
        compiled(function_of("return np.mod(u, 2)"), ARGUMENTS)
