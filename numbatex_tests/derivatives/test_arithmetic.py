"""The slope of each function in the language, and the rules where there is none."""

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.derivatives.support import check, fetched, gradient, moved
from numbatex_tests.shaders.support import function_from

OF_ONE = "acos asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs gamma"
OF_ONE += " lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh"
REAL = [
    *(f"math.{name}(x)" for name in OF_ONE.split()),
    *(f"math.{name}(x, y)" for name in ("atan2", "hypot", "pow", "log", "fmod", "remainder")),
    *(f"x {symbol} y" for symbol in ("+", "-", "*", "/", "%", "**")),
    *(f"x ** {exponent}" for exponent in (2, 3, -1, -4, 0.5)),
    "math.acosh(x + 1)",
    "math.gamma(-x - 2) + math.lgamma(-y * 3) + math.lgamma(x * 90)",
    "math.copysign(x, -y) + abs(-y)",
    "math.modf(x * 7)[0] + 3 * math.modf(y * 7)[1]",
    "math.frexp(x * 5)[0] + math.ldexp(y, 3) + math.nextafter(x, y)",
    "min(x, y) + 2 * max(x, y, 0.5) + np.clip(x, 0.3, y)",
    "np.where(x > y, x * x, -y) + (x, y, 1.0)[at[0] % 3]",
    "round(x, 1) * y + x // 0.25 + math.floor(y * 5) * x + np.sign(y) * x",
    "cuda.fma(x, y, x) + (-x) ** 3 + (-y) ** (at[0] + 1)",
]
OF_COMPLEX = "exp log log10 sqrt phase sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
COMPLEX = [
    *(f"cmath.{name}(x)" for name in OF_COMPLEX.split()),
    *(f"x {symbol} y" for symbol in ("*", "/", "**")),
    "x**3 + x**-2 + abs(y) * np.conjugate(x) + cmath.rect(x.real, y.imag)",
]
X, Y = np.array([0.21, 0.57, 0.83]), np.array([0.65, 0.13, 0.37])


def together(expressions):
    """One shader for many, as compiling takes most of the time."""
    return function_from(f"x, y = xs[at], ys[at]\n return {', '.join(expressions)},", "xs, ys")


def test_real_functions(device):
    check(together(REAL), "xs ys", 3, xs=X, ys=Y)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("imaginary", [Y[::-1] - 0.4, 0 * Y], ids=["anywhere", "on the real axis"])
def test_complex_functions(imaginary, device):
    # The real axis is a branch cut of acosh.
    expressions = [text for text in COMPLEX if imaginary.any() or "acosh" not in text]
    check(together(expressions), "xs ys", 3, xs=X + 1j * imaginary, ys=np.array([2, 0.5j, -1 + 0j]))


def test_a_power_at_a_whole_exponent(device):
    check(together(["x ** y"]), "xs ys", 3, xs=X, ys=np.array([2.0, 0.0, -1.0]))


# Each has x, and the slopes by x that the manual gives.
KINKS = [
    ("math.sqrt(x) if x > 0 else 0.0", 0.0, 0),
    ("np.where(x > 0, np.sqrt(x), 0)", 0.0, 0),
    ("np.where(x > 0, np.sqrt(x), 0)", -1.0, 0),
    ("np.where(x == 0, x, math.log(x))", 0.0, 1),
    ("0 * math.sqrt(x) + x", 0.0, 1),
    ("abs(x)", 0.0, 0),
    ("abs(complex(x, x))", 0.0, 0),
    ("np.linalg.norm(np.array([x, 2 * x]))", 0.0, 0),
    ("min(x, 2 * x) + 10 * max(3 * x, x)", 0.0, 31),
    ("np.maximum(0, x) + 10 * np.minimum(x, 0)", 0.0, 10),
    ("max(0.0, nt.texel(x, x)).x + 10 * max(nt.texel(x, x), 0.0).y", 0.0, 10),
    ("max(math.nan, x) + min(x, math.nan)", 1.0, 2),
    ("np.clip(x, 0, 1) + 10 * np.clip(x, -1, 0)", 0.0, 11),
    ("x % 1", 2.0, 1),
    ("x**2 + x**1.0 + x**0 + x**3", 0.0, 1),
    ("(nt.texel(3, 3) ** x).x", 2.0, 9 * np.log(3)),
    ("x * nt.stop_gradient(x) + nt.stop_gradient((x, complex(x, 1)))[1].real", 3.0, 3),
    ("nt.stop_gradient(np.array([x, x]))[1] * x + nt.stop_gradient(xs)[0] + xs[-1] * 0", 3.0, 3),
]


def test_slopes_at_kinks_in_both_modes(device):
    lines = (f"x = xs[{i}]\n r{i} = {text}\n " for i, (text, _, _) in enumerate(KINKS))
    names = ", ".join(f"r{i}" for i in range(len(KINKS)))
    function = function_from(f"{''.join(lines)}return {names}", "xs")
    xs, expected = np.array([row[1:] for row in KINKS], np.float32).T.copy()
    ones = np.ones((1, len(xs)), np.float32)
    np.testing.assert_allclose(
        gradient(function, "xs", xs, cotangent=ones, shape=1), expected, 1e-6
    )
    forward = nt.jvp(nt.shader(function), "xs")(moved(xs), tangent=moved(ones[0]), shape=1)
    np.testing.assert_allclose(fetched(forward)[1][0], expected, 1e-6)


def test_a_zero_cotangent_hides_an_infinite_slope(device):
    x, cotangent = np.array([[0, 4, np.nan], [0, 1, 0]], np.float32)
    found = gradient(lambda at, x: np.sqrt(x[at]), "x", x, cotangent=cotangent)
    assert found.tolist() == [0, 0.25, 0]


def test_texel_arithmetic(device):
    def function(at, a):
        t = nt.texel(a[0], a[1], a[2])
        return t * t / (t + 1) - abs(-t) * t.y + min(t, 0.3) + t**2 + t**t.x

    a = X.astype(np.float32)
    found = gradient(function, "a", a, cotangent=np.array([[0, 0, 1]], np.float32), shape=1)
    x, y, z = X
    by_z = (z * z + 2 * z) / (z + 1) ** 2 - y + 2 * z + x * z ** (x - 1)
    np.testing.assert_allclose(found, [z**x * np.log(z), -z, by_z], 1e-5)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f2"])
def test_narrow_and_integer_data_has_float32_gradients(dtype, device):
    a, b = np.array([[5, 9, 2], [7, 3, 2]], dtype)

    def function(at, a, b):
        return (a[at] - b[at]) ** 2 + 0.5 * max(a[at], 4)

    found = gradient(function, "a", a, b, cotangent=np.ones(3, np.float32))
    assert (found.dtype, found.tolist()) == (np.float32, [-3.5, 12.5, 0])
