"""What has no derivative is refused with its line, and only if the result depends on it."""

import math

import numba
import numpy as np
import pytest

import numbatex as nt
from numbatex.lifting.elements import TypingError
from numbatex_tests.shaders.support import function_from

A = np.array([1, 2, 3], np.float32)


@numba.njit(["f4(f4)", "f8(f8)"])
def hidden(x):
    return 2 * x


@numba.njit(["f4(f4[:])", "f4(f8[:])"])
def draw(state):
    state[0] += 1
    return state[0]


@numba.njit(locals={"x": numba.float32})
def noise():
    x = np.random.random()
    return x


def gradient(body, wrt="a", **others):
    function = function_from(body, ", ".join(["a", *others]), hidden=hidden, draw=draw, noise=noise)
    outputs = sum(isinstance(given, nt.Output) for given in others.values())
    back = nt.vjp(nt.shader(function), wrt)
    return back(A, *others.values(), cotangent=(A,) * (outputs + 1), shape=3)


def texture(shape, **options):
    return nt.Texture(np.ones(shape, np.float32), device="cpu", **options)


MIPMAPPED = {"filter": "linear", "normalized_coords": True, "levels": 2}
REFUSED = [
    ("hidden(a[at])", {}, "hidden, which numbatex cannot see into"),
    ("a[at] * noise()", {}, "use nt.uniform"),
    ("a[at] * draw(s)", {"s": A.copy()}, "use nt.uniform"),
    ("a[at] * cuda.atomic.add(s, 0, 1)", {"s": A.copy()}, "what an atomic operation gives"),
    ("s[at] = 1\n return a[at] if s[at] else 0", {"s": A.copy()}, "memory that the shader writes"),
    ("(a[at].view(np.int32) + 1 >> 1) * 1.0", {}, "a number's bits"),
    ("o[0] = a[at]\n return 0.0", {"o": nt.Output(3)}, "no two elements store"),
    ("o[at] *= a[at]\n return 0.0", {"o": nt.Output(3)}, "memory that the shader writes"),
    ("s[at] = a[at]\n return s[at]", {"s": A.copy()}, "memory that the shader writes"),
    (
        "nt.texCubemap(t, a[at], 1, 1)",
        {"t": lambda: texture((6, 2, 2), cubemap=True)},
        "texCubemap",
    ),
    ("nt.tex1DLod(t, 0.5, a[at])", {"t": lambda: texture(4, **MIPMAPPED)}, "tex1DLod"),
    ("nt.tex1D(t, a[at])", {"t": lambda: texture(4, **MIPMAPPED, lod_range=(1, 1))}, "a mipmap"),
    ("nt.tex1D(t[0], a[at])", {"t": lambda: nt.TextureSet([texture(4, filter="linear")])}, "tex1D"),
]


@pytest.mark.sampled(5)
@pytest.mark.compiler
@pytest.mark.parametrize(("body", "others", "reason"), REFUSED)
def test_what_is_refused(body, others, reason):
    others = {name: given() if callable(given) else given for name, given in others.items()}
    with pytest.raises(TypingError, match=rf"(?s){reason}.*line \d"):
        gradient(body, **others)


@pytest.mark.sampled(0)
@pytest.mark.compiler
def test_nothing_is_refused_that_the_gradient_does_not_need():
    body = """s[0] = draw(s) + hidden(a[at]) + cuda.atomic.add(s, 1, 1)
 c = hidden(nt.stop_gradient(a[at])) + nt.texCubemap(t, 1, 1, b)
 return a[at] * c if hidden(a[at]) < 5 else 0"""
    found = gradient(body, s=A.copy(), t=texture((6, 2, 2), cubemap=True), b=0.5)
    assert found.tolist() == [3, 10, 0]


@pytest.mark.sampled(1)
@pytest.mark.compiler
@pytest.mark.parametrize(
    "body",
    ["nt.tex1D(t, a[at])", "int(a[at]) * 1.0", "np.sign(a[at])", "1.0 if a[at] > 2 else 0.0"],
)
def test_a_gradient_that_is_truly_zero_warns_of_its_line(body):
    with pytest.warns(UserWarning, match="derivative by a is zero") as caught:
        assert not gradient(f"x = 1\n return {body}", t=texture(4)).any()
    assert caught[0].lineno == 3


@pytest.mark.compiler
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("body", ["nt.stop_gradient(a[at]) + len(a)", "a[at] + int(a[at])"])
def test_no_warning_where_a_zero_is_meant_or_there_is_a_slope(body):
    assert gradient(body).tolist() == ([0, 0, 0] if "stop" in body else [1, 2, 3])


def test_a_result_that_is_stored_as_integers_warns():
    with pytest.warns(UserWarning, match="derivative by a is zero"):
        nt.vjp(plain, "a")(A, 2, cotangent=A, dtype=np.uint8)


def test_an_output_with_no_cotangent_is_never_refused():
    function = function_from("cuda.atomic.max(o, 0, a[at])\n return a[at]", "a, o")
    found = nt.vjp(nt.shader(function), "a")(A, nt.Output(1), cotangent=(A, None))
    assert found.tolist() == [1, 2, 3]


def test_a_cotangent_whose_channels_are_taken_for_an_axis_says_so():
    with pytest.raises(TypeError, match="pass shape= or channel_axis="):
        nt.vjp(nt.shader(function_from("(i,) = at\n return a[i], 1", "a")), "a")(
            A, cotangent=A[:, None]
        )


def test_checks_still_raise():
    with pytest.raises(IndexError, match="outside"):
        gradient("a[at[0] + 1]")
    with pytest.raises(IndexError, match="outside"):
        gradient("a[int(a[at])]")
    with pytest.raises(AssertionError):
        gradient("assert a[at] < 3\n return a[at]")


@nt.shader
def plain(at, a, n):
    return a[at] * n


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nt.vjp(math.sin, "x"), TypeError, "under @nt.shader"),
        (lambda: nt.vjp(plain, "b"), ValueError, "wrt"),
        (lambda: nt.vjp(plain, "at"), ValueError, "wrt"),
        (lambda: nt.vjp(plain, ("a", "a")), ValueError, "only once"),
        (lambda: nt.vjp(plain, "n")(A, 2, cotangent=A), TypeError, "Pass 2.0"),
        (lambda: nt.vjp(plain, "a")(A, cotangent=A), TypeError, "takes 2 arguments"),
        (lambda: nt.vjp(plain, "a")(A, n=2, cotangent=A), TypeError, "keyword n="),
        (lambda: nt.vjp(plain, "a")(A, 2, cotangent=A, out=A), TypeError, "no out="),
        (lambda: nt.vjp(plain, "a")(A, 2, cotangent=A, shape=2), ValueError, r"shape \(3,\)"),
        (lambda: nt.vjp(plain, "a")(A, 2, cotangent=A[:, None], shape=3), ValueError, "one number"),
        (lambda: nt.vjp(plain, "a")(A, 2, cotangent=A * 1j), TypeError, "is complex"),
        (lambda: nt.vjp(plain, "a")(A, 2, cotangent=(A, A)), TypeError, "has 2 items"),
        (lambda: nt.vjp(plain, "a")(A, 2, cotangent=[1, 2, 3]), TypeError, "an array or a number"),
        (lambda: nt.vjp(plain, "a")(A, 2, cotangent=1.0), TypeError, "pass shape="),
        (lambda: nt.vjp(plain, "a")(A, 2, cotangent=1.0, shape=3, reduce="add"), ValueError, "add"),
        (lambda: nt.vjp(plain, "a")(A, 2, cotangent=A, axis=0), TypeError, "reduce"),
        (
            lambda: nt.jvp(plain, "a")(A, 2, tangent=A, out=A[None], channel_axis=0),
            ValueError,
            "last",
        ),
        (lambda: nt.jvp(plain, "a")(A, 2, tangent=A[:2], shape=3), ValueError, r"shape \(3,\)"),
        (lambda: nt.jvp(plain, "a")(A, 2, tangent=A * 1j, shape=3), TypeError, "is complex"),
        (lambda: nt.jvp(plain, ("a",))(A, 2, tangent=A, shape=3), TypeError, "a tuple of 1"),
        (lambda: nt.value_and_grad(plain, "a")(A, 1j, shape=3), TypeError, "a real result"),
        (lambda: nt.value_and_grad(plain, "a")(A, nt.Output(3), shape=3), TypeError, "Use nt.vjp"),
    ],
)
def test_mistakes_in_a_call(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_shader_with_no_result_has_no_derivative():
    back = nt.vjp(nt.shader(function_from("b[at] = a[at]\n return", "a, b")), "a")
    with pytest.raises(TypeError, match=r"Pass an nt\.Output"):
        back(A, A.copy(), cotangent=A)
