"""Each part of the language gives what Python gives, and compiles for a GPU too."""

import enum
import functools
import random
import re
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba import cuda
from numba.extending import overload, register_jitable
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex_tests.shaders.support import COMPILES_SHADERS, evaluated, function_from
from numbatex_tests.support import HAS_GPU, SIMULATED, on_host, placed, run_python

Ray = namedtuple("Ray", "start step count", defaults=[3])


class Mode(enum.IntEnum):
    NEAR = 1
    FAR = 2


class Side(enum.Enum):
    LEFT = -1.5
    RIGHT = 4


def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


def scaler(factor):
    return lambda x, shift=0.5, *more: x * factor + sum(more) + shift


@numba.njit
def doubled(x):
    return 2 * x


@numba.vectorize
def halved(x):
    return x / 2


def opaque(x, row):
    return x + row[1], 2


@overload(opaque)
def _opaque(x, row):
    return lambda x, row: (x + row[1], 2)


NAMES = {"Ray": Ray, "Mode": Mode, "power": power, "scaler": scaler, "doubled": doubled}
NAMES |= {
    "Side": Side,
    "halved": halved,
    "opaque": opaque,
    "settings": SimpleNamespace(gain=3, name="far"),
}
NAMES |= {"TABLE": np.arange(12.0).reshape(3, 4), "LONG": tuple(range(0, 300, 3)), "numba": numba}
MATRIX = np.float32([[1, -2, 3], [4.5, 5, -6], [7, 8, 0.25]])
STATEMENTS = [
    "t = 0\n for row in a:\n  for x in row:\n   if x < 0: continue\n   if x > 7: break\n"
    "   t += x\n return t",
    "for i in range(n):\n  if a[i, at[0]] < 0: break\n else: return -1\n return i",
    "k = 0\n while True:\n  k += 1\n  if k * k > n + at[0]: return k",
    "t = 0\n for i, (x, y) in enumerate(zip(a[0], reversed(a[at])), 1): t += i * x * y\n return t",
    "t = 0\n for i in reversed(range(n, -9, -2 - at[0])): t = 3 * t + i\n return t",
    "best = None\n for x in a[at]:\n  if best is None or x > best: best = x\n return +best",
    "for i in range(n):\n  if i: t = t + i * previous\n  else: t = 0\n  previous = a[i, 0]\n"
    " return t",
    "x, y = 0, 1\n for _ in range(n + at[0]): x, y = y, x + y\n return x",
    "row = a[0]\n for i in range(at[0]): row = a[:, i]\n return row[-1] + len(row)",
    "x, y, z = a[at]\n return (x, y, z)[::-1][at[0]] + (a[0], a[1])[at[0] % 2][0]",
    "a[::-1, 1:][at][0] + a.T[at[0], -1] + a[..., 1][0] + len(a[n:0:-2]) + a[-9:9, 0][2] + a.size",
    "sum(a[at]) + min(a[:, 0]) + max(a[at]) + any(a[0]) + all((n, at[0]))",
    "(at[0] in (0, 2)) + 2 * (n not in range(4)) + 4 * ((at[0], 1) < (1, 2)) + 8 * (at == (2,))",
    "(at[0] or 7) + (n and at[0]) + (0 < at[0] < 2) + (not at[0])",
    "ray = Ray(at[0], step=0.5)\n return ray.start + ray.step * ray[2]",
    "power(a[0, 1], 3) + scaler(n)(at[0], 1, 2) + scaler(2)(*at, shift=n)",
    "def inner(x: float, y: int | None = None) -> tuple[int]: return x + k\n k = at[0]\n"
    " k *= 2\n return inner(1)",
    "doubled(a[at][0]) + halved(n)",
    "x, k = opaque(u, a[at])\n return x * k",
    "settings.gain * (Mode.FAR == at[0]) + (settings.name == 'far') + isinstance(u, float)",
    "TABLE[at[0], -n] + TABLE.shape[1] + LONG[at[0] - 2] + sum(LONG)",
    "t = 0\n for x in numba.literal_unroll((a[0], (1, 2.5))): t += x[at[0] - 1]\n return t",
    "np.finfo(np.float32).eps * 2**23 + np.iinfo(np.uint8).max + a.dtype.itemsize // a.itemsize",
    "np.float32(u).view(np.int32) >> 23",
    "z = complex(u, at[0]) * 2j / (1 - n * 1j) ** 2\n return z.conjugate() + abs(z) + 2**z - z**-n",
    "t = 0\n for i, j in np.ndindex(2, n): t = 2 * t + a[j, i]\n return t + np.round(u * 7)",
    "a.sum() + a[at].prod() + a[:, 1].mean() + a.min() * a[at].max() + a[0, 0].item()",
    "side = Side.LEFT if at[0] else Side.RIGHT\n return side.value + (side is Side.LEFT)",
    "x = None if at[0] else u\n return (x == None) + 2 * (x != None) + Mode.FAR.value",
    "(TABLE if at[0] else TABLE.T)[1, 2] + np.fmod(-n * 2**30 - at[0], 7)",
    "if (v := a[at][1]) > 0: return v\n x = y = n + at[0]\n return x * y",
    "hit = lambda x: x if x > 1 else None\n t = hit(a[at][0])\n return hit(u) or t or 7.0",
    "t = u if at[0] else None\n if t is not None and n: return t\n return 0 if t is None else t",
    "isinstance(a, np.ndarray) + 2 * isinstance(u, np.ndarray) + 4 * bool(range(at[0]))",
    "isinstance(u, int | float) + 2 * isinstance(at[0], None | float)",
    "pairs = zip(a[0], a[1])\n t = 0\n for x, y in pairs: t += x * y\n return t",
    "i = 0\n while (i := i + 1) < n: y = (x := a[i, 0] + 1) * 2\n return x + y",
    "assert n > 0, f'{n} is too low'\n if at[0] > n: raise ValueError('no')\n return n",
]
OF_ONE = """
math.acos math.asin math.atan math.asinh math.atanh math.cos math.cosh math.sin math.sinh math.tan
math.tanh math.exp math.exp2 math.expm1 math.log math.log2 math.log10 math.log1p math.sqrt math.cbrt
math.erf math.erfc math.gamma math.lgamma math.fabs math.degrees math.radians math.floor math.ceil
math.trunc math.isnan math.isinf math.isfinite np.arccos np.arcsin np.arctan np.arcsinh np.arctanh
np.cos np.cosh np.sin np.sinh np.tan np.tanh np.exp np.exp2 np.expm1 np.log np.log2 np.log10
np.log1p np.sqrt np.cbrt np.fabs np.abs np.degrees np.radians np.deg2rad np.rad2deg np.floor np.ceil
np.trunc np.rint np.isnan np.isinf np.isfinite np.sign np.signbit np.square np.negative np.positive
np.real np.imag np.conj np.angle np.logical_not np.float16 abs float int bool round
"""
OF_TWO = """
math.atan2 math.copysign math.fmod math.hypot math.nextafter math.pow math.remainder math.log
np.arctan2 np.copysign np.fmod np.hypot np.nextafter np.power np.add np.subtract np.multiply
np.divide np.floor_divide np.mod np.minimum np.maximum np.fmin np.fmax np.less np.less_equal
np.greater np.greater_equal np.equal np.not_equal np.logical_and np.logical_or np.logical_xor
operator.add pow
"""
ON_INTEGERS = (
    "math.gcd np.gcd np.bitwise_and np.bitwise_or np.bitwise_xor np.left_shift np.right_shift"
)
ON_COMPLEX = """
cmath.exp cmath.log cmath.log10 cmath.sqrt cmath.phase cmath.sin cmath.cos cmath.tan cmath.sinh
cmath.cosh cmath.tanh cmath.asin cmath.acos cmath.atan cmath.asinh cmath.acosh cmath.atanh
cmath.isnan cmath.isinf cmath.isfinite np.exp np.log np.sqrt np.sin np.abs np.angle np.conj
"""
REAL_CALLS = [f"{f}(x)" for f in OF_ONE.split()] + [f"{f}(x, y)" for f in OF_TWO.split()]
REAL_CALLS += [f"{f}(at[0] + 12, 3)" for f in ON_INTEGERS.split()]
REAL_CALLS += [
    "math.acosh(y)",
    "np.arccosh(y)",
    "*math.frexp(y)",
    "*math.modf(y)",
    "np.invert(at[0])",
]
REAL_CALLS += [
    "math.ldexp(x, at[0])",
    "np.clip(y, 2, 3)",
    "np.where(x > 0.5, x, y)",
    "math.hypot(x, y, 1)",
]
COMPLEX_CALLS = [f"{f}(x)" for f in ON_COMPLEX.split()] + [
    "cmath.rect(*cmath.polar(x))",
    "x / y",
    "x**y",
]
REALS = np.array([0.03, 0.4, 0.9]), np.array([1.5, 2.75, 41])
COMPLEXES = np.array([0.3 + 0.4j, -2 + 1e-3j, 1.5 - 3j]), np.array([2 - 1j, 0.5j, 3])


def calls_of(calls):
    return f"x, y = xs[at], ys[at]\n return {', '.join(calls)}"


@pytest.mark.sampled(len(STATEMENTS) if SIMULATED else 8)
@pytest.mark.parametrize("body", STATEMENTS)
def test_a_statement(body, device):
    function = function_from(body, "a, n, u", **NAMES)
    expected = [function((i,), MATRIX.astype("f8"), 3, 0.75) for i in range(3)]
    assert_allclose(evaluated(body, 3, names=NAMES, a=MATRIX, n=3, u=0.75), expected, rtol=3e-6)


@pytest.mark.parametrize(
    ("calls", "columns", "dtype"),
    [(REAL_CALLS, REALS, d) for d in ("f4", "f8")]
    + [(COMPLEX_CALLS, COMPLEXES, d) for d in ("c8", "c16")],
    ids=["f4", "f8", "c8", "c16"],
)
def test_the_functions(calls, columns, dtype, device):
    xs, ys = (column.astype(dtype) for column in columns)
    function = function_from(calls_of(calls), "xs, ys")
    expected = [function((i,), *(c.astype(columns[0].dtype) for c in (xs, ys))) for i in range(3)]
    result = evaluated(calls_of(calls), 3, xs=xs, ys=ys)
    assert result.dtype == dtype
    assert_allclose(result, np.array(expected, dtype), rtol=30 * np.finfo(dtype).eps)


def test_the_manual_lists_every_function():
    from numbatex.lifting import cuda_names, language

    manual = (Path(__file__).parents[2] / "docs" / "shaders.md").read_text()
    words = set(re.findall(r"\w+", manual.partition("## The language")[2]))
    for function in language.LANGUAGE:
        assert function.__name__ in words or function.__module__ == "_operator", function
    assert not {name.rpartition(".")[2] for name in cuda_names.FUNCTIONS} - words


ATOMICS = {
    "add": lambda old, v: old + v,
    "sub": lambda old, v: old - v,
    "min": min,
    "max": max,
    "nanmin": min,
    "nanmax": max,
}
ON_BITS = {"and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor}


def atomics_of(names):
    calls = (f"cuda.atomic.{name}(c, ({i}, at[0] % 3), v[at])" for i, name in enumerate(names))
    return "\n ".join(calls)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i4", "u4", "i8", "u8"])
def test_atomics(dtype, device):
    functions = ATOMICS | (ON_BITS if dtype[0] != "f" else {})
    values = np.random.default_rng(0).integers(0, 7, 300).astype(dtype)
    expected = np.full((len(functions), 3), 5, dtype)
    totals = placed(expected.copy())
    with np.errstate(over="ignore"):
        for row, function in zip(expected, functions.values()):
            for i, value in enumerate(values):
                row[i % 3] = function(row[i % 3], value)
    evaluated(atomics_of(functions), 300, c=totals, v=values)
    assert_array_equal(on_host(totals), expected)


TICKETS = """own = cuda.local.array((2, 2), np.float32)
 own[1, at[0] % 2] += 2
 cuda.atomic.add(own, (1, 0), 1)
 won = cuda.atomic.cas(c, 1, 0, at[0] + 1) == 0
 cuda.atomic.inc(c, 2, 6), cuda.atomic.dec(c, 3, 6)
 return cuda.atomic.add(c, 0, 1), won, cuda.atomic.exch(f, 0, at[0]), own[1, 0] + own[0, 1]"""


def test_atomics_give_what_was_there(device):
    counters, last = placed(np.zeros(4, "u4")), placed(np.float32([-1]))
    tickets, winners, swapped, own = evaluated(TICKETS, 50, c=counters, f=last).T
    assert sorted(tickets) == list(range(50)) and own.tolist() == [3, 1] * 25
    assert on_host(counters).tolist() == [50, *np.flatnonzero(winners) + 1, 50 % 7, -50 % 7]
    assert sorted([*swapped, *on_host(last)]) == list(range(-1, 50))


def test_rows_and_records(device):
    matrix = placed(MATRIX.copy())
    evaluated("a[0] = a[2]\n a[1, 1:] = a[1, :-1]\n a[2, :2] = 9\n a[:, 2] = 1, 2, 3", a=matrix)
    assert on_host(matrix).tolist() == [[7, 8, 1], [4.5, 4.5, 2], [9, 9, 3]]
    fields = np.dtype([("k", "i4"), ("x", "f8"), ("p", "f4", 3), ("size", "u1")], align=True)
    records = np.array([(1, 2.5, (1, 2, 3), 9)], fields)
    body = "r[at].k += 2\n return r[0]['x'] * r.k[0], r[at].p[1], r.size, r[0].size, first['p'][2]"
    names = {"first": records[0].copy()}
    assert evaluated(body, r=records, names=names).tolist() == [[7.5, 2, 1, 9, 3]]


def test_rows_that_only_seem_to_overlap(device):
    body = """p, q = cuda.local.array(2, np.float32), cuda.local.array(2, np.float32)
 for k in range(2):
  p[:] = a[:2, k]
  p, q = q, p
 a[2, :1] = a[2, :1:-1]
 return p[1], q[1], a[2, 0]"""
    assert evaluated(body, a=MATRIX.copy()).tolist() == [[4.5, 5, 0.25]]


def test_a_global_or_an_argument_and_an_array_of_no_axes(device):
    body = "(TABLE[1] if at[0] else a)[1] * scale"
    result = evaluated(body, 2, names=NAMES, a=np.ones(2), scale=np.array(2.0))
    assert result.tolist() == [2, 10]


def test_numbas_vectors_are_texels(device):
    surface = nt.Surface(nt.Texture(np.zeros((1, 4), "u1"), channel_axis=1).array)
    body = "s[0] = cuda.uint8x4(1, 2.5, 300., at[0])\n return cuda.float2(s[0].y, s[0].z).y"
    assert evaluated(body, s=surface)[0] == 255


def test_an_empty_array_and_a_dtype(device):
    body = "a[at] + len(none) + (a.dtype == numba.float32)"
    assert evaluated(body, names=NAMES, a=np.float32([5]), none=np.zeros(0, "f4"))[0] == 6


@pytest.mark.compiler
def test_print(device):
    source = """
    import numpy as np, numbatex as nt
    from numbatex_tests.support import on_host, placed
    on_host(nt.shader(lambda at, a: print("at", at[0], a[at]) or 1)(placed(np.int8([7])), shape=1))
    """
    assert run_python(source) == "at 0 7"


def twice(x, y=0):
    h = x + x
    return h


@pytest.mark.parametrize(
    ("decorator", "call", "expected"),
    [
        (numba.njit("u1(u1, u1)"), "f(y=0, x=a[0])", 144),
        (numba.njit(["u1(u1, u1)", "f4(f4, f4)"]), "f(a[0], a[0])", 144),
        (numba.njit(locals={"h": numba.uint8}), "f(a[0], 0)", 144),
        (numba.vectorize(["u1(u1, u1)"]), "f(a[0], 0)", 144),
        (
            numba.njit("f8(f8, f8)"),
            "f(np.float32(a[0]) / 3, 0) * 3",
            6 * float(np.float32(200 / 3)),
        ),
        (lambda f: cuda.jit(f, device=True), "f(a[0])", 400),
    ],
)
def test_a_compiled_helper_keeps_the_types_that_it_declares(decorator, call, expected, device):
    helper = decorator(twice)
    run = functools.partial(evaluated, call, a=np.uint8([200]), names={"f": helper})
    is_for_the_cpu = getattr(helper, "locals", None) or len(getattr(helper, "signatures", ())) > 1
    if is_for_the_cpu and device == "cuda" and HAS_GPU:
        with pytest.raises(TypeError, match=r"only the CPU can keep|Numba cannot compile twice"):
            run()
    else:
        assert run()[0] == expected


def test_a_weak_argument_keeps_its_digits_in_any_helper(device):
    def unseen(x): ...

    overload(unseen)(lambda x: lambda x: x)
    names = {"unseen": unseen, "jitable": register_jitable(lambda x: x)}
    names["wrapped"] = functools.wraps(np.sinc)(lambda x: x)
    body, times = "t[0] - unseen(u), t[0] - jitable(u), t[0] - wrapped(u)", np.array([1.7e9 + 3])
    assert evaluated(body, t=times, u=1.7e9 + 1, names=names).tolist() == [[2, 2, 2]]
    assert evaluated("unseen(u)", u=0.5, names=names).dtype == np.float32


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_numbas_random_numbers(device):
    from numba.cuda import random as generator

    states = generator.create_xoroshiro128p_states(1000, seed=1)
    shader = nt.shader(lambda at, states: generator.xoroshiro128p_uniform_float32(states, at[0]))
    first, second = (on_host(shader(states, shape=1000)) for _ in range(2))
    assert 0.45 < first.mean() < 0.55 and not (first == second).any()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("np.kron(a[0], a[1])[0]", "np.kron is not in the language"),
        ("np.linalg.inv(a)", "np.linalg.inv is not in the language"),
        ("np.zeros_like(a[0])", "Use np.zeros(a.shape)"),
        ("np.flip(a[0], 1)", "axis=1 does not suit"),
        ("np.stack((a[0], u))", "np.stack cannot join"),
        ("np.random.random()", "random is not in the language"),
        ("random.random()", "random.random is not in the language"),
        ("np.random.normal()", "use nt.uniform"),
        ("np.logaddexp(u, u)", "np.logaddexp is not in the language"),
        ("sorted((u, 1))[0]", "sorted is not in the language"),
        ("np.sqrt('two')", "np.sqrt takes numbers, and got 'two'"),
        ("u @ 2", "@ does not apply to a float and 2"),
        ("a[u, 0]", "an index must be an integer, and is a float"),
        ("a[0, 0, 0]", "is given 3 indices"),
        ("a.ravel()", "cannot use an array's .ravel"),
        ("np.float32('abc')", "'abc' is not a number"),
        ("(u, u) * 2", "a plain tuple"),
        ("missing + 1", "the name missing is not defined"),
        ("math.sin(u, u)", "sin takes 1 argument, and got 2"),
        ("power(u, at[0])", "can call itself only to a depth"),
        ("sum(x for x in (u, u))", "cannot use a generator"),
        ("t = ()\n for i in range(3): t += (i,)\n return len(t)", "holds a tuple"),
        ("t = []\n for i in range(3): t.append(i)\n return len(t)", "has no attribute append"),
        ("try: return u\n except ValueError: return 0", "cannot use try"),
        ("b = cuda.local.array(3, 'f4') if u else a[0]\n b[0] += 1", "a local array on one path"),
        ("z = enumerate(a)\n for _ in z: break\n for _ in z: return 1", "looped over only once"),
        ("z = zip(a)\n for i in range(2):\n  for _ in z: pass", "looped over only once"),
        (
            "best = a[0]\n for x in a[1]:\n  b = cuda.local.array(3, 'f4')\n  if x > 0: best = b"
            "\n return best[0]",
            "lasts only for that round",
        ),
        ("if at[0]: return u", "nothing on every path"),
        ("np.uint64(at[0]) if u else -1", "no type holds both"),
        ("at[0] + 2**70", "does not fit in 64 bits"),
        ("TABLE[0, 0] = 1\n return 0", "a global array is compiled in"),
    ],
)
def test_a_refusal_names_the_line_in_a_few_words(body, message, device):
    with pytest.raises(TypeError, match=re.escape(message)) as caught:
        evaluated(body, names=NAMES | {"random": random}, a=MATRIX, u=0.5)
    assert caught.type.__name__ == "TypingError"
    assert re.search(r'In the shader shader:\n  File ".*", line \d+', str(caught.value))
    assert str(caught.value).count("\n") < 8


@pytest.mark.skipif(HAS_GPU or SIMULATED, reason="the tests above do this wherever they use cuda")
@pytest.mark.parametrize("cc", [(7, 5), (9, 0)])
@pytest.mark.parametrize(
    ("body", "parameters"),
    [
        *(pytest.param(body, "a, n, u", marks=COMPILES_SHADERS) for body in STATEMENTS),
        pytest.param(calls_of(REAL_CALLS), "xs, ys", marks=COMPILES_SHADERS, id="real"),
        pytest.param(
            calls_of(COMPLEX_CALLS), "xs, ys, complex_", marks=COMPILES_SHADERS, id="complex"
        ),
        pytest.param(
            atomics_of(ATOMICS | ON_BITS), "c, v, bytes_", marks=COMPILES_SHADERS, id="bytes"
        ),
        pytest.param(TICKETS, "c, f", marks=COMPILES_SHADERS, id="tickets"),
    ],
)
@pytest.mark.sampled(6)
def test_it_compiles_for_a_gpu(body, parameters, cc):
    from numbatex_tests.shaders.test_compiled import compiled

    f32, i64 = numba.types.float32, numba.types.int64
    arguments = {
        "a, n, u": (f32[:, ::1], i64, numba.types.float64),
        "xs, ys": (f32[::1], numba.types.float64[::1]),
        "xs, ys, complex_": (numba.types.complex64[::1], numba.types.complex128[::1], i64),
        "c, v, bytes_": (numba.types.int8[:, :], numba.types.int8[:], i64),
        "c, f": (numba.types.uint32[::1], f32[::1]),
    }[parameters]
    function = function_from(body, parameters, **NAMES)
    assert compiled(function, arguments, (3,), cc, extent=3 if "a," in parameters else 64).cubin


def test_a_long_loop_over_a_tuple_is_unrolled_too(device):
    body = "t = ()\n for x in (1, 2.5):\n" + "  x += w * 2\n" * 50 + "  t += (x,)\n return t"
    assert evaluated(body, w=1).tolist() == [[101, 102.5]]
