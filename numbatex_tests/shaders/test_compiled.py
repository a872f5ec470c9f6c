"""What a shader compiles to, which needs no GPU."""

import cmath
import functools
import math
import re

import numpy as np
import pytest
from numba.cuda import types

import numbatex as nt
from numbatex.ir.program import all_steps
from numbatex_tests.compile.support import ARCHITECTURES, UNIT_INSTRUCTION, pretend_device
from numbatex_tests.shaders.support import COMPILES_SHADERS, STATEMENTS, function_from, function_of
from numbatex_tests.support import define

pytestmark = COMPILES_SHADERS
BYTES = nt.texture_type("1d", "u1", channels=2)
ARGUMENTS = (types.float32, types.int64, BYTES, types.float32[::1])
PICTURE = types.float32[:, ::1]


class Compiled:
    """A shader's stages for one call, whose arguments have `shapes`, or one extent throughout."""

    def __init__(self, function, settings, arguments, shape, cc, extent=64, shapes=None):
        from numba.cuda.np.numpy_support import from_dtype

        from numbatex.compilers.numba_types import DIALECT
        from numbatex.shaders.kernels import ShaderKernels

        self.kernels, self.cc = ShaderKernels(function, settings), cc
        shapes = shapes or [
            (extent,)
            * (kind.ndim if isinstance(kind, types.Array) else kind.description.geometry.rank)
            for kind in DIALECT.leaf_types(arguments)
            if isinstance(kind, types.Array | DIALECT.HandleType)
        ]
        with pretend_device(cc):
            self.element = self.kernels.element(len(shape), tuple(arguments), None, shapes)
        self.result, self.frame = self.element.result, self.kernels.frame(self.element, shape)
        self.outs = ()
        if self.result:
            rank = len(shape) + bool(self.result.channels)
            self.outs = (types.Array(from_dtype(self.result.dtype), rank, "C"),)
        verdicts = self.kernels.verdicts(self.element, shape, shapes)
        self._call = self.element, verdicts, self.frame, self.outs, cc

    def lay_out(self, layout):
        self._call = *self._call[:2], self.frame._replace(layout=layout), *self._call[3:]

    @functools.cached_property
    def ptx(self):
        with pretend_device(self.cc):
            return self.kernels.ptx(*self._call)

    @property
    def cubin(self):
        with pretend_device(self.cc):
            return self.kernels.machine_code(*self._call).cubin


def compiled(function, arguments, shape=(64, 64), cc=(9, 0), extent=64, shapes=None, **options):
    return Compiled(
        function, nt.shader(function, **options)._settings, arguments, shape, cc, extent, shapes
    )


def own_ptx(shader, shape, arguments, cc=(9, 0)):
    """Of one of the library's own shaders, which is assembled too."""
    from numbatex.internals.numba_cuda import assembled

    function, settings = shader._arguments
    ptx = Compiled(function, settings._replace(cache=False), arguments, shape, cc).ptx
    with pretend_device(cc):
        assert assembled(ptx, cc)
    return ptx


@pytest.mark.sampled(10)
@pytest.mark.parametrize(("body", "expected"), STATEMENTS)
def test_types_and_no_float64(body, expected):
    code = compiled(function_of(body), ARGUMENTS)
    assert code.result.dtype == ("int64" if type(expected) is int else "float32")
    assert ".f64" not in code.ptx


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
    code = compiled(function_of(body), (*ARGUMENTS[:3], types.float64[::1]))
    assert code.result.dtype == "float64"
    assert "400921FB54442D18" in code.ptx or "4614256656552045848" in code.ptx


def test_double_precision_by_request():
    function = function_of("return at[0] / 3 + a[0] * 0.1")
    assert compiled(function, ARGUMENTS, precision=np.float64).result.dtype == "float64"


def test_complex_literals_are_weak_too():
    function = define(
        "def f(at, u): return cmath.exp(2j * math.pi * u)", "f", cmath=cmath, math=math
    )
    code = compiled(function, (types.float32,))
    assert code.result.dtype == "complex64" and ".f64" not in code.ptx


def test_a_float64_that_remains_is_named_by_its_line():
    def rough(at, u):
        v = u * 2
        return np.float32(math.sqrt(np.float64(v) + 0.1))

    code, line = compiled(rough, (types.float32,)), rough.__code__.co_firstlineno + 2
    (advice,) = code.kernels.advice(code.element, ())
    assert f"float64 at {__file__}:{line}," in advice and ".f64" in code.ptx
    assert not code.kernels.advice(code.element, (types.float64[::1],))


@pytest.mark.parametrize("cc", ARCHITECTURES)
def test_fetches_come_before_stores_and_no_index_is_tested_for_a_sign(cc):
    def copy(at, tex, scale):
        return nt.tex2D(tex, at[1] + 0.5, tex.shape[0] - 0.5 - at[0]) * scale[at]

    arguments = nt.texture_type("2d", "f4"), types.float32[:, ::1]
    code = compiled(copy, arguments, cc=cc)
    order = "".join(found[0] for found in re.findall(r"\btex\.2d|\bst\.global", code.ptx))
    assert code.frame.per_thread == 4 and "ttttssss" in order
    assert not re.search(r"shr\.s64\s+%rd\d+, %rd\d+, 63|\bcall\b|\.local|txq", code.ptx)
    assert code.cubin[:4] == b"\x7fELF"


@pytest.mark.parametrize("shape", [(2**31 + 5,), (70000, 3), (3, 40, 40), (2, 40, 40, 40)])
def test_other_frames(shape):
    tex = nt.texture_type("3d", "f4", sliced=True)
    function = define("def f(at, t): return nt.interp.cubic(t, at[0], at[-1], 1.5), 1", "f")
    code = compiled(function, (tex,), shape)
    assert (code.result.channels, code.frame.per_thread) == (2, 2)
    assert len(UNIT_INSTRUCTION.findall(code.ptx)) >= 16


def sampled_wrongly(tex):
    return nt.tex3D(tex, 0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    ("function", "first", "line"),
    [
        (lambda at, t: nt.tex2D(t, 1, 1), "tex2D: tex must be a 2d texture", "nt.tex2D(t, 1, 1)"),
        (lambda at, t: sampled_wrongly(t), "tex3D: tex must be a 3d", "return nt.tex3D(tex, 0.5"),
        (lambda at, t: t[at], "subscript: the subscript must be 1 integers", "t[at]"),
        (lambda at, t: t, "a shader returns a number, a texel, a vector", "at, t: t,"),
        (
            lambda at, t: at.size,
            "a tuple (an integer, an integer) has no attribute size",
            "at.size",
        ),
    ],
)
def test_a_typing_error_says_what_is_wrong_and_then_where(function, first, line):
    with pytest.raises(Exception, match=f"^{re.escape(first)}") as caught:
        compiled(function, (BYTES,))
    assert caught.type.__name__ == "TypingError"
    assert line in str(caught.value) and str(caught.value).count("\n") < 8


def test_arguments_are_compared_once_for_each_thread():
    def ramp(at, a, low, high):
        return (a[at] - low) / (high - low) if low < high and at[0] * low < 9 else 0

    code = compiled(ramp, (PICTURE, types.float64, types.float64))
    doubles = re.findall(r"\b(?:setp|sub|add|mul|div|fma|cvt)\.\S*f64", code.ptx)
    assert len(doubles) == 2 * 4  # Two round to float32, and a thread takes one of two paths.


def test_a_float_argument_beside_float32_brings_no_float64():
    code = compiled(lambda at, a, gain: a[at] * (gain / 2 + at[0]), (PICTURE, types.float64))
    assert ".f64" not in code.ptx and code.element.types[1] == types.float32


@pytest.mark.parametrize(
    ("statement", "is_atomic"),
    [
        ("a[at] += 1", False),
        ("a.T[at[0]][at[1]] += a[0, 0]", False),
        ("b = cuda.local.array(4, np.float32)\n b[n & 3] += 1\n a[at] = b[0]", False),
        ("a[2 * at[0] + 1, at[1]] += 1", False),
        ("a[at[0] - 1, at[1]] += 1", True),
        ("a[at] += 1\n a[at[0] + 1, at[1]] += 1", True),
        ("a[at[0], 0] += 1", True),
        ("a[at] += 1\n a[0, 0] = 1", True),
        ("a[at] += 1\n a[at[::-1]] += 1", True),
        ("a[::-1][at] += 1\n a[at] += 1", True),
    ],
)
def test_an_update_is_plain_only_where_one_element_owns_it(statement, is_atomic):
    code = compiled(function_from(statement + "\n", "a, n"), (PICTURE, types.int64), (20, 20))
    assert bool(re.search(r"\b(atom|red)\.", code.ptx)) == is_atomic


@pytest.mark.parametrize(
    ("body", "is_checked"),
    [
        ("a[at[0] - 1, at[1] // 2]", False),
        (
            "y, x = at\n return a[y, x + 1] if 0 < x < a.shape[1] - 1 else a[y, min(x + 1, 63)]",
            False,
        ),
        (
            "t = 0\n for x in range(max(n, 0), min(at[1] + 3, 64)): t += a[0, x]\n return t",
            False,
        ),
        ("inside = lambda i: 0 <= i and i < len(a)\n return a[n, 0] if inside(n) else 0", False),
        ("a[n % 64, np.uint8(n) >> 2]", False),
        ("assert a.shape == (64, 64)\n return 1", False),
        ("a[at[0] + n, 0]", True),
        ("a[int(a[at]), 0]", True),
    ],
)
def test_the_shapes_prove_most_checks(body, is_checked):
    code = compiled(function_from(body, "a, n"), (PICTURE, types.int64))
    assert ("__assertfail" in code.ptx) == is_checked


def test_checked_reads_have_no_branch_between_them():
    code = compiled(lambda at, a, i: a[i[at], 0], (PICTURE, types.int32[:, ::1]))
    order = "".join(
        found[0] for found in re.findall(r"\bld\.global|\bst\.global|\bbra\b", code.ptx)
    )
    assert "l" * 8 + "ssss" in order


def test_a_program_can_be_printed():
    from numbatex.ir.printer import printed

    def total(at, a):
        t = 0.0
        for x in a[at]:
            t += x * 0.5
        return t

    text = printed(compiled(total, (PICTURE,), (64,)).element.program)
    assert text.startswith("program total#0((v0: int64), v1: float32[:, :])\n")
    line = total.__code__.co_firstlineno + 3
    assert re.search(rf"\n +v\d+: float32 = plain mul v\d+, float32\(0\.5\)  # line {line}\n", text)
    assert re.search(r"\n +loop label\d", text)


def test_what_only_numba_cuda_can_compile():
    arguments = types.uint32[::1], types.float16[::1]
    body = "cuda.threadfence()\n return cuda.clz(a[at]) + cuda.libdevice.j0f(np.float32(a[at]))"
    assert "clz.b32" in compiled(function_from(body, "a, h"), arguments, (64,)).ptx
    with pytest.raises(TypeError, match=r"fp16\.hadd is not in the language"):
        compiled(function_from("cuda.fp16.hadd(h[at], h[at])", "a, h"), arguments, (64,))


def test_an_overload_for_numba_cuda_alone():
    from numba.cuda.extending import overload

    def stub(x): ...

    overload(stub)(lambda x: lambda x: x * 12345)
    assert "12345" in compiled(lambda at: stub(at[0]), (), (64,)).ptx


@pytest.mark.parametrize(
    ("rest", "is_moved"),
    [
        ("return v + b[at]", True),
        ("return v + b[int(v)]", False),
        ("a[at] = v\n return b[at]", False),
        ("return b[at] if v > 0 else 0", False),
        ("if v > 0: return b[at]\n return 0", False),
    ],
)
def test_a_read_goes_before_an_interpolation_only_if_it_can(rest, is_moved):
    from numbatex.lifting.passes.hoisting import with_reads_first

    function = function_from(f"v = nt.interp.linear(a, 0.3 * at[0])\n {rest}", "a, b")
    program = with_reads_first(compiled(function, (ARGUMENTS[3],) * 2, (64,)).element.program)
    opcodes = [step.opcode for step in all_steps(program.steps)]
    assert ("array_load" in opcodes[: opcodes.index("call")]) == is_moved
