"""What JAX makes of numbers, dtypes and textures, and the calls that it cannot take."""

import gc
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, jit

import numbatex as nt
from numbatex_tests.jax.support import assert_close, check, ours, rand, with_gradients

pytestmark = pytest.mark.usefixtures("place")


@nt.shader
def repeated(at, a, count, pair):
    total = 0.0
    for _ in range(count):
        total += a[at] * pair[0] if pair[1] else pair[0][()]
    return total


def test_an_array_with_no_axes_is_a_number():
    a = jnp.arange(3.0)
    function = partial(repeated, shape=3)
    assert_close(jit(function)(a, 3, (0.5, True)), 1.5 * a)
    assert_close(function(a, jnp.int32(3), (jnp.float32(0.5), False)), jnp.full(3, 1.5))
    assert_close(nt.vjp(repeated, "a")(a, jnp.int32(3), (0.5, True), cotangent=a), 1.5 * a)


def test_traced_floats_are_weak_as_pythons_are(x64):
    shader = nt.shader(lambda at, t, start: t[at] - start)
    function = jit(partial(shader, shape=1))
    assert_close(function(jnp.array([1e9 + 1]), 1e9 + 0.75), jnp.array([0.25]))
    assert function(jnp.ones(1, np.float32), 0.5).dtype == np.float32
    assert_close(grad(lambda x: function(jnp.ones(1), x)[0])(0.5), jnp.array(-1.0))


def test_a_tangent_may_be_a_python_number():
    a = jnp.arange(3.0)
    _, change = jax.jvp(lambda x: repeated(a, 3, (x, True), shape=3), (0.5,), (2.0,))
    assert_close(change, 6 * a)


@pytest.mark.parametrize(
    "function",
    [lambda x, wide: ours(x, wide), lambda x, wide: nt.ndimage.shift(wide, x, np.float32)],
)
def test_an_integer_that_jax_would_wrap(function):
    with pytest.raises(OverflowError, match="holds 8589934592"):
        jit(lambda x: function(x, np.arange(100) * 2**33)).lower(jnp.ones(1))


def test_constants_keep_64_bits():
    shader = nt.shader(lambda at, a, n, x, v: a[at] + n % 10 + np.float64(x - 1e9) + (v[0] - 1e9))
    found = jit(lambda a: shader(a, 10**18 + 3, 1e9 + 0.5, np.array([1e9 + 0.25]), shape=1))
    assert_close(found(jnp.zeros(1)), jnp.array([3.75]))


def test_results_have_jaxs_dtypes():
    double = nt.shader(precision=np.float64)(lambda at, a: a[at] ** 2)
    count = nt.shader(lambda at, a: a[at] > 0.25)

    def shaders(a):
        return double(a, shape=3) * count(a, shape=3, reduce="sum")

    check(with_gradients, *rand(3), pair=(shaders, lambda a: a**2 * (a > 0.25).sum()))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_floats(dtype):
    square = nt.shader(lambda at, a: a[at] ** 2)
    pair = partial(square, shape=3, dtype="f4"), lambda a: a.astype("f4") ** 2
    check(with_gradients, jnp.array([1, 2, 3], dtype), pair=pair)


@nt.shader
def sample(at, tex, x):
    return nt.interp.linear(tex, x[at])


def texture(place):
    return nt.Texture(np.float32([0, 2, 6]), device=place)


def test_a_compiled_function_keeps_its_texture_for_as_long_as_it_lives(place):
    tex, x = texture(place), jnp.array([1.0, 2.0])
    resource = weakref.ref(tex._resource)
    function = jit(with_gradients(lambda x, tex=tex: sample(tex, x, shape=2)))
    function(x)
    tex.close()
    del tex
    gc.collect()
    assert_close(function(x), (jnp.array([1.0, 4.0]), (jnp.array([2.0, 16.0]),)))
    del function
    gc.collect()
    assert resource() is None


def test_a_gradient_outside_jit_keeps_no_texture(place):
    with texture(place) as tex:
        resource = weakref.ref(tex._resource)
        assert grad(lambda x: sample(tex, x, shape=1)[0])(jnp.ones(1)) == 2
    gc.collect()
    assert resource() is None


def test_a_write_waits_for_earlier_calls_and_fails_later_ones(place):
    tex, x = texture(place), jnp.ones(2)
    slow = jit(lambda x: x + (jnp.sort(jnp.sin(jnp.arange(1e5) * x[0]))[0] > 0))
    function = jit(lambda x: sample(tex, x, shape=2))
    _, back = jax.vjp(lambda x: sample(tex, x, shape=2), x)
    function(slow(x))
    pending = function(slow(x))
    tex.array.copy_from(np.float32([4, 4, 4]))
    assert pending.tolist() == [1, 1]
    for stale in (function, back):
        with pytest.raises((RuntimeError, ValueError), match="may have been written since"):
            jax.block_until_ready(stale(x))
    function.clear_cache()
    assert function(x).tolist() == [4, 4]


def test_a_function_may_be_dropped_before_it_has_run():
    a, b = rand((300, 300), 300)
    pending = jit(lambda a: ours(a @ a @ a * 0, b, 0.5))(a)
    jax.clear_caches()
    gc.collect()
    assert not pending.any()


def write(at, a, b):
    b[at] = a[at]


MISTAKES = {
    "cannot be made from an array that JAX is tracing": nt.Texture,
    "out= does not apply": lambda a: ours(a, a, out=np.empty(3)),
    "stream= does not apply": lambda a: ours(a, a, stream=0),
    "writes to an argument": lambda a: nt.shader(write)(a, np.empty(3), shape=3),
    "has no result": lambda a: nt.shader(lambda at, a: None)(a, shape=3),
    "jax.random.bits": lambda a: ours(a, a, jax.random.key(0)),
    "needs to know its elements": lambda a: repeated(a, 1, (1.0, True)),
    "is outside": lambda a: ours(a, a[:2]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_raise_before_anything_runs(message):
    with pytest.raises((TypeError, RuntimeError, IndexError), match=message):
        jit(MISTAKES[message]).lower(jnp.ones(3))


def test_a_device_that_jax_does_not_use(place):
    other = "cuda" if place == "cpu" else "cpu"
    with pytest.raises(ValueError, match=f"device= is on '{other}'"):
        jit(partial(ours, device=other))(*rand(3, 3))


def test_a_failure_on_the_cpu_reaches_the_caller():
    gather = nt.shader(lambda at, a, k: a[k[at]])
    arrays = jax.device_put((np.ones(3), np.array([3])), jax.devices("cpu")[0])
    with pytest.raises((RuntimeError, ValueError), match="IndexError"):
        jit(partial(gather, shape=1))(*arrays).block_until_ready()
