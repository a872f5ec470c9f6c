"""Vectors and matrices give what the same function gives as plain Python, with NumPy's arrays."""

import math
import re

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex_tests.shaders.support import COMPILES_SHADERS, evaluated, function_from
from numbatex_tests.support import HAS_GPU, SIMULATED, on_host, placed

RNG = np.random.default_rng(0)
POINTS, POSE = RNG.normal(size=(5, 3)).astype("f4"), RNG.normal(size=(3, 4)).astype("f4")


def nudged(v):
    v += 1
    return v


NAMES = {"nudged": nudged, "SHIFT": np.float32([1, 2, 4])}
#: ``p`` and ``q`` are views, ``v`` is a vector, and ``m`` is the pose.
START = "p, q, i = a[at], a[-1], at[0]\n v = p * 1\n "
EXPRESSIONS = [
    "m @ np.array([*p, 1]), m[:, :3] @ p + m[:, 3], p @ m, p @ q, m.T @ m, m @ m.T @ (1, 2, 3)",
    "p + q, 2 - p, p * SHIFT, p / (1, 2, 4), [1, 2, 3] * p, -p, +p, abs(p), p**2, 2**p, p // 0.3",
    "p % q, p[:, None] * 2, v[:, None] * q, v[None] + m.T, p > q, ~(p > 0) & (q < 0) | (p == q)",
    "np.zeros(3), np.ones((2, 2)), np.full(2, u), np.full((2, 3), p), np.eye(2), np.eye(2, 3, 1)",
    "np.array(at), np.array([[1, u], [i, 2]]), np.array([p, q]), np.array((v, v)), np.array(p)",
    "np.zeros(len(p)), np.ones(a.shape[1] + 1), np.eye(m.shape[0]), np.ones(p.shape, 'i4') // 2",
    "np.array(v * 9, np.int32), (v * 9).astype(int), np.float32((1, u)), np.array(at, float) / 2",
    "v[0], v[-1], v[i], v[-i - 1], v[::-1], v[1:], v[:-1], v[..., 1], v[: len(p) - 1], len(v)",
    "(m * 1)[1], (m * 1)[i], (m * 1)[:, i], (m * 1)[i, i + 1], (m * 1)[::2, 1:].T, (m * 1)[1][2]",
    "v.shape, v.ndim, (m * 1).size, v.T, v.copy(), p.copy(), (m * 1).reshape(-1), p.reshape(3, 1)",
    "np.dot(p, q), np.dot(m.T, p), np.dot(2, p), p.dot(q), np.matmul(p, m), np.outer(p, (1, u))",
    "np.cross(p, q), np.cross(m.T, p), np.cross(v, (0, 0, 1))",
    "np.linalg.norm(p), np.linalg.norm(m), np.linalg.norm(m, axis=0), np.linalg.norm(-u)",
    "np.linalg.norm(p, 1), np.linalg.norm(p, np.inf), np.linalg.norm(m, axis=1, keepdims=True)",
    "np.sum(p), np.mean(m), np.min(p), np.max(m), np.prod(p), np.sum(u), np.max((i, u, 1))",
    "np.sum(m, axis=0), np.mean(m, -1), m.min(axis=1), v.max(), v.sum(), np.sum(m, (0, 1))",
    "(p > 0).sum(), (p > 0).mean(), (p > 0).any(), np.all(m < 1, axis=0), all(v < 9), 1 in v",
    "np.where(p > 0, p, 0), np.where(i, p, q), np.clip(p, -0.5, q * q), v.clip(max=0)",
    "np.clip(p, a_min=None, a_max=q), np.minimum(p, q), np.maximum(p, 0), np.round(v, 1)",
    "np.concatenate((p, [1], v[3:])), np.concatenate([m, m]), np.concatenate((m, m), axis=1)",
    "np.stack([p, v]), np.stack((p, q), axis=-1), np.append(p, 1), np.append(m, m[:1], axis=0)",
    "np.flip(p), np.flip((i, u)), np.flip(m), np.flip(m, 0), np.flip(m * 1, axis=(-1,))",
    "p.std(), m.var(), v.std(), np.var(m, axis=0), m.std(axis=1), np.var(v * 1j + q), np.std(u)",
    "np.sqrt(abs(p)), np.exp(m), np.floor(p), np.arctan2(p, q), np.sign(p), np.sin((u, i))",
    "*np.modf(p), *divmod(p, 2), min(v), max(p * q), sum(v), sum(m * 1), np.isnan(p)",
    "(v * 1j + q).imag, abs(v + 1j), np.linalg.norm(v + 2j), ((v * 1j).conj()[i]).imag",
    "a[i : i + 2, 0] * 2, a[2 * i : 2 * (i + 1) - 1] + 0, m[1, ::-1] * 1, a[1:3] * 1, a.T[0] + 0",
    "*v, *p, tuple(p), isinstance(v, np.ndarray), math.hypot(*v), (v, p)[i % 2], (v, -v)[i % 2]",
]
STATEMENTS = [
    "return p",
    "k = np.int32(i)\n return a[k : k + 3, 1] @ m",
    "x, y, z = v\n rows = [[x, y], [z, 1]]\n return np.array(rows) @ [x, y]",
    "t = np.zeros(3)\n for row in a: t += row * u\n return t",
    "for k in range(i): p = p + q\n return p",
    "for k in range(i):\n  v, p = np.cross(v, p + q), v\n return v + p",
    "row = a[0]\n for k in range(i): row = m[:, k]\n return row * 2",
    "t = 0\n for k, (x, y) in enumerate(zip(v, reversed(v))): t += k * x * y\n return t",
    "t = 0\n for k in range(len(v)): t += v[k] * k\n for r in m * 2: t += r[0]\n return t",
    "if i == 1: return 0, 0, 1\n if i: return p\n return v / np.linalg.norm(v)",
    "top = None\n for row in a:\n  if top is None or row[0] > top[0]: top = row * 2\n return +top",
    "r = np.eye(3)\n for k in range(i): r @= m[:, 1:]\n return r[0]",
    "w = np.array((i, 1))\n w <<= 2\n w = w / 3\n w *= w\n return w",
    "w = v.copy()\n v += 1\n v -= w * 2\n return v + w",
    "v = nudged(v)\n return nudged(v * 2) + v",
    "for k in range(3):\n  before = v\n  v = v * 2\n  v += before\n return v + before",
    "w = v\n if i: w = v * 2\n else: return v\n w += 1\n return w + v",
    "w = np.full(2, 200, np.uint8)\n w += np.uint8(100)\n return w",
]


def flattening(expressions):
    """One tuple of all the numbers."""
    return (
        f"{START}flat = ()\n for x in ({expressions},):\n"
        "  flat += tuple((np.array(x, float) + np.zeros(1)).reshape(-1))\n return flat"
    )


BODIES = [*map(flattening, EXPRESSIONS), *(START + body for body in STATEMENTS)]
IDS = [*EXPRESSIONS, *STATEMENTS]


@pytest.mark.sampled(len(BODIES) if SIMULATED else 5)
@pytest.mark.parametrize("body", BODIES, ids=IDS)
def test_it_agrees_with_numpy(body, device):
    function = function_from(body, "a, m, u", **NAMES)
    expected = [function((i,), POINTS.astype("f8"), POSE.astype("f8"), 0.75) for i in range(3)]
    result = evaluated(body, 3, names=NAMES, a=POINTS, m=POSE, u=0.75)
    assert result.dtype != np.float64
    assert_allclose(result, np.array(expected, "f8"), rtol=1e-5, atol=2e-6)


@pytest.mark.skipif(HAS_GPU or SIMULATED, reason="the test above does this wherever it uses cuda")
@pytest.mark.sampled(2)
@pytest.mark.parametrize("body", [pytest.param(b, marks=COMPILES_SHADERS) for b in BODIES], ids=IDS)
def test_it_compiles_for_a_gpu(body):
    from numbatex_tests.shaders.test_compiled import compiled

    matrix = numba.types.float32[:, ::1]
    arguments, shapes = (matrix, matrix, numba.types.float64), [POINTS.shape, POSE.shape]
    code = compiled(function_from(body, "a, m, u", **NAMES), arguments, (3,), shapes=shapes)
    assert code.cubin and ".local" not in code.ptx.partition("vprintf")[0]


@pytest.mark.parametrize("cc", [pytest.param((8, 6), marks=COMPILES_SHADERS)])
def test_a_product_costs_what_its_numbers_cost(cc):
    from numbatex_tests.shaders.test_compiled import compiled

    def instructions(body):
        matrix, shapes = numba.types.float32[:, ::1], [(1000, 3), (3, 4)]
        code = compiled(function_from(body, "a, m"), (matrix, matrix), (1000,), cc, shapes=shapes)
        return sorted(re.findall(r"^\s+(?:@\S+ )?([a-z][\w.]+)\s", code.ptx, re.M))

    rows = (f"m[{r}, 0] * x + m[{r}, 1] * y + m[{r}, 2] * z + m[{r}, 3]" for r in range(3))
    by_hand = instructions(f"x, y, z = a[at]\n return {', '.join(rows)}")
    assert "fma.rn.f32" in by_hand
    assert instructions("m @ np.array([*a[at], 1])") == by_hand
    assert instructions("m[:, :3] @ a[at] + m[:, 3]") == by_hand


def test_floats_follow_the_rules_for_numbers(device):
    times = np.array([[1.7e9 + 3, 1.7e9 + 5]])
    result = evaluated("t[at] - (np.array([t0, t0 + 1]) + np.zeros(2))", t=times, t0=1.7e9 + 1)
    assert result.dtype == np.float64 and result.tolist() == [[2, 3]]
    result = evaluated("a[0] - a[1]", a=np.uint8([[100, 1], [200, 0]]))
    assert result.dtype == np.int64 and result.tolist() == [[-100, 1]]
    body = "np.linalg.norm(a[0] * 0), np.min(a[0] / 0 * 0), np.linalg.norm(a[0])"
    assert_allclose(evaluated(body, a=np.int64([[3 << 40, 4 << 40]])), [[0, math.nan, 5 << 40]])


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", ["u2", "f4", "f8", "c8"])
def test_the_spread_of_a_window_far_from_zero(dtype, device):
    noise = np.random.default_rng(0).integers(0, 20, (2, 5, 5, 5))
    a = (60000 + noise[0] + (1j * noise[1] if dtype == "c8" else 0)).astype(dtype)
    exact = a.astype(complex)
    result = evaluated("a.std(), np.var(a[1:4, 1:4, 1:4]), np.std(a[0, 0])", a=a)
    expected = exact.std(), exact[1:4, 1:4, 1:4].var(), exact[0, 0].std()
    assert_allclose(result, [expected], rtol=1e-12 if dtype == "f8" else 1e-5)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("spread", ["a[at].std()", "np.std(a[at])"])
def test_a_spread_has_a_slope_even_where_the_data_is_flat(spread, device):
    a = np.float32([[1, 2, 6], [5, 5, 5]])
    _, slope = nt.value_and_grad(nt.shader(function_from(spread, "a")), "a")(placed(a), shape=2)
    assert_allclose(on_host(slope), [(a[0] - 3) / (3 * a[0].std()), [0, 0, 0]], atol=1e-6)


def test_a_shader_is_compiled_for_each_length(device):
    whole = nt.shader(lambda at, a: np.sum(a[at] * a[at]))
    for columns in (3, 2, 3):
        rows = RNG.normal(size=(columns + 2, columns)).astype("f4")
        assert_allclose(on_host(whole(placed(rows), shape=4)), (rows**2).sum(1)[:4], rtol=1e-6)


def test_only_the_extents_that_it_loads_need_a_new_program():
    from numbatex.shaders.cpu_kernels import CpuKernels

    def function(at, a, b):
        return a[at] * b[0, :2].sum() + b[1, :3]

    kernels = CpuKernels(function, nt.shader(function)._settings)
    types = (numba.types.float32[:, ::1],) * 2
    first, other, again = (
        kernels.element(1, types, None, shapes)
        for shapes in ([(5, 3), (2, 9)], [(5, 1), (2, 9)], [(70, 3), (4, 100)])
    )
    assert first is again and first is not other


def test_stores(device):
    body = """p = a[at]
 b[at] = p[::-1] * 2
 b[at] -= a[0]
 b[at] *= 3
 c[at] = p * 1
 c[at][1, :2] = np.ones(1) * a[at[0], None, 0]
 d[at[0] % 2] += p > 0
 d[2] += (1, 2, 3)
 a[at] = a[at][::-1] * 1 if at[0] else a[at] * 1"""
    arrays = [POINTS.copy(), POINTS * 0, np.zeros((5, 2, 3), "f4"), np.zeros((3, 3), "i4")]
    given = {name: placed(array.copy()) for name, array in zip("abcd", arrays)}
    evaluated(body, 5, **given)
    for i in range(5):
        function_from(body, "a, b, c, d")((i,), *arrays)
    for result, expected in zip(given.values(), arrays):
        assert_allclose(on_host(result), expected, rtol=1e-6)


def test_adding_a_vector_is_atomic(device):
    count, totals = 300 if SIMULATED else 200_000, placed(np.zeros((2, 3), "i8"))
    evaluated("t[at[0] % 2] += np.array([1, 2, 3])\n return", count, t=totals)
    assert_array_equal(on_host(totals), np.outer([1, 1], [1, 2, 3]) * count // 2)


def test_a_view_is_loaded_each_time_that_it_is_used(device):
    body = "p = a[0]\n before = p * 1\n a[0, 1] = 7\n return p - before"
    assert evaluated(body, a=np.float32([[1, 2]])).tolist() == [[0, 5]]


def test_texels_and_vectors(device):
    data = np.float32([[1, 4, 9, 16], [2, 3, 5, 7]])
    tex = nt.Texture(data, channel_axis=1)
    surface, rows = nt.Surface(nt.Texture(data * 0, channel_axis=1).array), placed(data.copy())
    body = """s[0] = a[1] * 2
 s[1] = s[1] + np.ones(4)
 a[0] += t[1]
 return np.sqrt(t[0]) + t[1] * a[1] + np.concatenate((t[0][:3] * a[1, :3], [a[1] @ t[0]]))"""
    expected = np.sqrt(data[0]) + data[1] ** 2 + [2, 12, 45, 171]
    assert_array_equal(evaluated(body, t=tex, s=surface, a=rows), [expected])
    assert_array_equal(surface.array.copy_to_host(), [2 * data[1], [1] * 4])
    assert_array_equal(on_host(rows), [data.sum(0), data[1]])


@pytest.mark.simulator
def test_a_shader_that_prints_has_them_too(capsys):
    body = """p = a[at]
 print(p * 2)
 t = nt.tex1D(tex, np.array([0.5]))
 b[at] += p
 return np.array([0.5, 1, 2]) * np.linalg.norm(p) - p @ np.eye(3) + (p * t[:3] + np.sqrt(t)[1:])"""
    tex, totals = nt.Texture(np.float32([[1, 4, 9, 16]]), channel_axis=1), placed(POINTS.copy())
    result = evaluated(body, 5, a=POINTS, b=totals, tex=tex)
    expected = (
        np.outer(np.linalg.norm(POINTS, axis=1), [0.5, 1, 2]) + POINTS * [0, 3, 8] + [2, 3, 4]
    )
    assert result.dtype == np.float32 and str(POINTS[0] * 2) in capsys.readouterr().out
    assert_allclose(result, expected, rtol=1e-5)
    assert_array_equal(on_host(totals), 2 * POINTS)


ALIASED, OF_A_VIEW = "used later under another name", "in-place operator on a view"
STALE = "is written after a view of it was loaded"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return p + m[0]", "+ got the shapes (3,) and (4,)"),
        ("return np.maximum(m, v)", "np.maximum got the shapes (3, 4) and (3,)"),
        ("return m @ p", "@ got the shapes (3, 4) and (3,)"),
        ("return np.dot(p, m[0])", "np.dot got the shapes (3,) and (4,)"),
        ("return np.cross(p, m[0])", "np.cross got the shapes (3,) and (4,)"),
        ("return np.concatenate((m, v))", "the shapes (3, 4) and (3,)"),
        ("return np.array([p, m[0]])", "different shapes (3,) and (4,)"),
        ("m[0] = v", "shape (3,) cannot be stored in a view of shape (4,)"),
        ("m[0] += v", "shape (3,) cannot be stored in a view of shape (4,)"),
        ("return v if i else m[0] * 1", "the shape (3,) on one path, and (4,) on another"),
        ("t = 0.0\n for row in a: t += row\n return t", "starts from np.zeros"),
        ("v += m.T", "the shape (4, 3) in an array of shape (3,)"),
        ("x, y = v", "has 3 items, and is unpacked into 2"),
        ("return np.sum(big[0] * 2)", "the shape (65,), of 65 elements"),
        ("return (*big[0],)", "a view of 65 items is unpacked"),
        ("return np.eye(9)", "the shape (9, 9), of 81 elements"),
        ("return np.zeros((2, 2, 2))", "one or two axes"),
        ("return np.zeros(i)", "must be a constant integer"),
        ("return v[:i]", "must be a constant integer"),
        ("return a[0, :i] * 2", "known only as the shader runs"),
        ("return np.sum(v, axis=1)", "axis=1 does not suit an array of shape (3,)"),
        ("return np.linalg.norm(m, 2)", "got ord=2"),
        ("return m * 2", "must be a vector, and is a matrix of shape (3, 4)"),
        ("return a[np.array([0, 1])]", "an index must be an integer, and is a vector"),
        ("return 1 if v > 0 else 0", "Use its .any() or .all()"),
        ("return math.sin(v)", "needs a real number, and got a vector of shape (3,)"),
        ("return v[[1, 0]]", "an index must be an integer, and is a list"),
        ("np.add(v, 1, v)", "np.add takes no `out`"),
        ("v[0] = 1", "cannot assign to an element of a vector"),
        ("v[1:] += 1", "cannot assign to an element of a vector"),
        ("w = np.array(at)\n w += 0.5", "store floats in an array of integers"),
        ("return v[True]", "takes for a mask"),
        ("return p[i > 0]", "takes for a mask"),
        ("big[0, 1:] += big[0, :-1] * 1\n big[0] += big[0, ::-1]", "the shape (65,)"),
        ("w = m[0].reshape(2, 2)\n m[0, 0] = 0\n return w[0, 0]", STALE),
        ("w = p[None].T\n a[i] += 1\n return w[0]", STALE),
        ("w = p if i else v\n cuda.atomic.add(a, (0, 0), 1)\n return w", STALE),
        ("w = p[:, None]\n for k in range(i): p[0] = w[1, 0]", STALE),
        ("w = p[None]\n w += 1", OF_A_VIEW),
        ("w = p if i else v\n w += 1", OF_A_VIEW),
        ("w = v\n v += 1\n return w", ALIASED),
        ("w = v[::-1]\n w *= 2\n return v[0]", ALIASED),
        ("r = m * 1\n row = r.T[i]\n row += 1\n return r[0]", ALIASED),
        ("pair = v, 1\n v += 1\n return pair[0]", ALIASED),
        ("return nudged(v) + v", ALIASED),
        ("def read(): return w\n w = v\n v += 1\n return read()", ALIASED),
        ("w = v if i else -v\n w += 1\n return v", ALIASED),
        ("w = v\n for k in range(i): v += 1\n return w", ALIASED),
        ("w = -v\n for k in range(i):\n  v += 1\n  a[0] = w\n  w = v", ALIASED),
        ("for x in v: v += x", ALIASED),
    ],
)
def test_a_refusal_names_the_line(body, message, device):
    with pytest.raises(TypeError, match=re.escape(message)) as caught:
        evaluated(START + body, names=NAMES, a=POINTS, m=POSE, big=np.ones((2, 65), "f4"))
    assert re.search(r'In the shader shader:\n  File ".*", line \d+', str(caught.value))


@pytest.mark.sampled(3 if SIMULATED else 1)
@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("return v[i]", IndexError, "outside a small array of shape"),
        ("return a[i + 1 : i + 3, 0] * 2", ValueError, "taken to have 2 items"),
        ("return np.sum(m[0] if i else p)", ValueError, "taken to have . items"),
    ],
)
def test_what_only_the_run_shows(body, error, message, device):
    if device == "cuda" and HAS_GPU:
        pytest.skip("a failed check ends a GPU's context")
    with pytest.raises(error, match=message):
        evaluated(START + body, 4, a=POINTS, m=POSE)


def test_a_reshaped_view_is_not_written_through_a_second_argument(device):
    @nt.shader
    def shader(at, a, b):
        square = a[at].reshape(2, 2)
        b[at][0] = 7
        return square[0, 0]

    rows, others = placed(np.ones((3, 4), np.float32)), placed(np.ones((3, 4), np.float32))
    assert_array_equal(on_host(shader(rows, others, shape=3)), 1)
    with pytest.raises(ValueError, match="writes b and reads a, which share memory"):
        shader(rows, rows, shape=3)
