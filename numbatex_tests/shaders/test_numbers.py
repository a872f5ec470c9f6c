"""The types and the precision of a shader's numbers."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.shaders.support import evaluated

pytestmark = pytest.mark.usefixtures("device")
T0 = 1.7e9 + 1
TIMES = np.array([T0, 1.7e9 + 30.5])
NAN = math.nan


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t[at] - t0", [0, 29.5]),
        ("t[at] - pair[1]", [0, 29.5]),
        ("t[at] - (1.7e9 + 1 + at[0] * 0.5)", [0, 29]),
        ("t[at] - (t0 + t.shape[0] / 4 if at[0] else t0)", [0, 29]),
        (
            "now = t0\n for i in range(at[0] + 2): now += i * 0.25\n return t[at] - now",
            [-0.25, 28.75],
        ),
        ("t[at] - math.floor(t0 + 0.5)", [0, 29.5]),
        ("t[at] - max(t0, 3)", [0, 29.5]),
        ("t[at] * np.sqrt(2)", TIMES * math.sqrt(2)),
        ("np.float64(t0 + at[0]) - 1.7e9", [1, 2]),
        ("(t[at] - (t0 + 0j)).real", [0, 29.5]),
        ("now = t0 + at[0]\n return t[at] - now if now > 1.7e9 + 1.5 else -1", [-1, 28.5]),
    ],
)
def test_a_weak_float_that_meets_a_float64_has_all_its_digits(body, expected):
    result = evaluated(body, 2, t=TIMES, t0=TIMES[0], pair=(1, T0))
    assert result.dtype == np.float64
    assert_array_equal(result, expected)


def test_a_weak_float_takes_the_precision_of_what_it_is_stored_in():
    body = "(at[0] + 16777217) * 1.0 - 16777216.0"
    assert (evaluated(body)[0], evaluated(body, dtype="f8")[0]) == (0, 1)
    assert evaluated("a[0] = u / 3\n return a[0]", a=np.zeros(1), u=T0)[0] == T0 / 3


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t1 > t0, t0 == t1, t0 + 0.75 < t1, t0 + n > t1", [1, 0, 0, 1]),
        ("t0 > 1.7e9, t1 - 1700000001, t1 - t0 > 0.25, max(t0, t1) - t0", [1, 0.5, 1, 0.5]),
        ("a[0] / (t1 - t0) if t1 != t0 else 0, int(t1 - t0 + at[0] + 0.5)", [6, 1]),
        ("np.array((t1, t0)) - t0", [0.5, 0]),
    ],
)
def test_float_arguments_are_compared_and_subtracted_with_all_their_digits(body, expected):
    assert evaluated(body, a=np.float32([3]), t0=T0, t1=T0 + 0.5, n=1).tolist() == [expected]


def test_one_argument_serves_both_precisions():
    single = np.float32(3) * (np.float32(0.1) * np.float32(7))
    result = evaluated("a[0] * (u * 7), t[0] * u", a=np.float32([3]), t=np.ones(1), u=0.1)
    assert result.tolist() == [[single, 0.1]]


def test_a_coordinate_of_a_double_precision_source():
    result = evaluated("nt.interp.linear(a, 0.5 + u * at[0])", 2, a=np.array([0, 1e12]), u=0.1)
    assert result[1] == pytest.approx(1e11, rel=1e-14)


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8"])
@pytest.mark.parametrize(
    ("body", "expected", "kind"),
    [
        ("t[at] > 1.7e9", True, "?"),
        ("int(t[at] / 2)", 850000015, "i8"),
        ("round((t[at] + 2) * u)", 850000016, "i8"),
        ("t[at] - 1.7e9", 30, "f4"),
        ("math.sqrt(t[at] - 5) ** 2 > 1700000024.5", True, "?"),
        ("t[at] - np.float32(1.7e9)", 0, "f4"),
    ],
)
@pytest.mark.sampled(8)
def test_integers_out_of_an_array_are_wide(body, expected, kind, dtype):
    result = evaluated(body, t=np.array([1700000030], dtype), u=0.5)
    assert (result[0], result.dtype) == (expected, kind)


def test_wide_texels_and_a_wide_store():
    surface = nt.Surface(nt.Texture(np.int32([1700000030])).array)
    assert evaluated("s[0] = s[0] * 0.5\n return s[0]", s=surface)[0] == 850000015


def test_a_surfaces_far_layer_does_not_wrap_round():
    surface, k = nt.Surface(np.float32([[1], [2]]), layered=True), np.int32([2**16])
    body = "nt.surf1DLayeredread(s, 0, k[0], 'zero'), nt.surf1DLayeredread(s, 0, k[0], 'clamp')"
    assert evaluated(body, s=surface, k=k).tolist() == [[0, 2]]


def test_signed_and_unsigned_compare_exactly():
    unsigned, signed = np.uint64([1, 2**64 - 1, 5]), np.int64([-1, -1, 7])
    tests = evaluated(
        "u[at] > s[at], s[at] == u[at], u[at] >= -1, s[at] < u[at]", 3, u=unsigned, s=signed
    )
    assert tests.T.tolist() == [[1, 1, 0], [0, 0, 0], [1, 1, 1], [1, 1, 0]]
    assert evaluated("max(u[at], -1)", 3, u=unsigned).tolist() == unsigned.tolist()
    assert evaluated("min(u[at], s[at])", 3, u=unsigned, s=signed).tolist() == [-1, -1, 5]


def test_unpacking_a_texel_is_not_a_sum():
    rgb = nt.Texture(np.float32([[1, 2, 3]]), channel_axis=1)
    assert evaluated("max(5., 6., 7., *t[0])", t=rgb)[0] == 7
    assert evaluated("(.5, .5, .5, *t[0])", t=rgb).tolist() == [[0.5, 0.5, 0.5, 1, 2, 3]]
    assert evaluated("(*t[0], *t[0], 1.0)", t=rgb).tolist() == [[1, 2, 3, 1, 2, 3, 1]]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_division_and_rounding_give_pythons_results(dtype):
    random = np.random.default_rng(0)
    a = np.r_[1e9, -1e9, 1, -1, 0.3, 6, -0.0, 2.675, 2.5, 123456, random.normal(0, 1e4, 90)].astype(
        dtype
    )
    b = np.r_[7, 7, 0.1, np.inf, 0.1, -3, 2, -1e-3, 1e30, 1e-4, random.normal(0, 1, 90)].astype(
        dtype
    )
    digits = 0, 1, 2, -2, 15
    rounded = "".join(f", round(a[at], {n})" for n in digits)
    result = evaluated(f"*divmod(a[at], b[at]){rounded}", 100, a=a, b=b)
    expected = [
        (*divmod(x, y), *(round(x, n) for n in digits)) for x, y in zip(a.tolist(), b.tolist())
    ]
    assert_array_equal(result, np.array(expected, dtype))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_whole_power_is_rounded_once(dtype):
    from fractions import Fraction

    x = np.r_[3, 10, -2, 7, np.random.default_rng(0).uniform(0.5, 4, 36)].astype(dtype)
    k = np.r_[1, 10, -9, 8, np.arange(-18, 18)]
    body = "math.pow(x[at], k[at]), x[at] ** float(k[at]), x[at] ** 3, x[at] ** -2, x[at] ** 17.0"
    exact = [
        [float(Fraction(a) ** n) for n in (e, e, 3, -2, 17)] for a, e in zip(x.tolist(), k.tolist())
    ]
    assert_array_equal(evaluated(body, 40, x=x, k=k.astype("i2")), np.array(exact, dtype))
    assert evaluated("int(math.pow(n, 1))", n=3, options={"precision": np.float64})[0] == 3


def test_integer_division_shifts_and_powers():
    a, b = np.int64([7, -7, 7, -7, -(2**63), 5, 3]), np.int64([2, 2, -2, -2, -1, 0, 70])
    result = evaluated(
        "a[at] // b[at], a[at] % b[at], a[at] >> abs(b[at]), a[at] // 4", 7, a=a, b=b
    )
    quotients, rests = [3, -4, -4, 3, -(2**63), 0, 0], [1, 1, -1, -1, 0, 0, 3]
    assert result.T.tolist() == [
        quotients,
        rests,
        [1, -2, 1, -2, -(2**62), 5, 0],
        (a // 4).tolist(),
    ]
    assert evaluated("n ** at[0], round(n * 55, -1), 1 << 64 - at[0]", 3, n=-3)[2].tolist() == [
        9,
        -160,
        2**62,
    ]


def test_a_nan_loses_in_pythons_min_and_max_and_wins_in_numpys():
    body = "max(a[0], 0.), max(0., a[0]), min(a[0], 1, 2), max(math.nan, 0.), np.fmax(a[0], 1)"
    assert evaluated(body, a=np.float32([NAN])).tolist() == [[0, 0, 1, 0, 1]]
    body = "np.maximum(a[0], 0.), np.minimum(0, a[0]), np.clip(a[0], 0, 1)"
    assert np.isnan(evaluated(body, a=np.float32([NAN]))).all()


@pytest.mark.parametrize("source", ["f2", "f4", "f8"])
def test_a_float_saturates_on_its_way_to_an_integer(source):
    a = np.array([-5, 300.75, NAN, np.inf, -np.inf, -0.9], source)
    body = (
        "b[at] = a[at]\n return np.uint8(a[at]), np.int8(a[at]), b[at], int(a[at]), np.uint8(-5.)"
    )
    assert evaluated(body, 6, a=a, b=np.zeros(6, "u2")).T.tolist() == [
        [0, 255, 0, 255, 0, 0],
        [-5, 127, 0, 127, -128, 0],
        [0, 300, 0, 65535, 0, 0],
        [-5, 300, 0, 2**63 - 1, -(2**63), 0],
        [0] * 6,
    ]


#: Each adds up all of ``a``, which has ``n`` elements.
LONG_SUMS = [
    "t = 0.0\n for i in range(n): t = a[i] + t\n return t",
    "t = 0.0\n for i in range(len(a) - 1, -1, -1): t -= a[i]\n return -t",
    "t = 0j\n for i, x in zip(range(2 * n), a): t += x * 1j\n return t.imag",
    "t = np.zeros(2)\n for i, x in enumerate(a): t += x\n return t[1]",
    "t = 0.0\n for i in range(n + 9):\n  if i == n: return t\n  if a[i]: t += a[i]\n return 0",
    "t = 0.0\n for i in range(100):\n  for j in range(200): t += a[j]\n return t",
    "t = u = 0.0\n for i in range(n):\n  t += a[i]\n  if i == n // 2 - 1: u = t\n return 2 * u",
    "t = 0.0\n for j in range(2):\n  t *= 0\n  for x in a: t += x\n return t",
]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("body", LONG_SUMS)
def test_a_long_loop_keeps_the_digits_of_its_sums(device, body):
    """A plain float32 sum of these is off by 1e-4."""
    found = evaluated(body, a=np.full(20_000, 0.1, "f4"), n=20_000)
    assert found[0] == pytest.approx(2000, rel=2e-5)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("first", [np.inf, np.nan])
def test_a_long_sum_keeps_what_is_not_finite(device, first):
    found = evaluated(LONG_SUMS[0], a=np.float32([first, *[1] * 3000]), n=3001)
    assert found[0] == pytest.approx(first, nan_ok=True)
