"""Shaders under JAX's transformations, against the same work in JAX's own functions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, jit, lax, vmap

import numbatex as nt
from numbatex_tests.jax.support import (
    assert_close,
    check,
    ours,
    rand,
    render_in_jax,
    theirs,
    wave,
    with_gradients,
)
from numbatex_tests.marching import render
from numbatex_tests.shaders.support import function_from

pytestmark = pytest.mark.usefixtures("place")


def test_a_renderer_with_a_traced_count_of_steps():
    volume, sources, targets = rand((3, 4, 5), (2, 2, 3), (2, 2, 3))

    @jit
    def step(steps, *arrays):
        return with_gradients(lambda *arrays: render(*arrays, steps, shape=(2, 2)))(*arrays)

    for steps in (16, 5):
        expected = jit(with_gradients(partial(render_in_jax, steps=steps)))
        assert_close(
            step(steps, volume, sources, 4 * targets), expected(volume, sources, 4 * targets)
        )


def test_gradients_with_and_without_jit():
    arguments = *rand((2, 3), 3), 1.5
    check(with_gradients, *arguments)
    assert_close(with_gradients(ours)(*arguments), jit(with_gradients(theirs))(*arguments))


def test_tangents():
    a, b, da, db = rand((2, 3), 3, (2, 3), 3)
    check(lambda f: partial(jax.jvp, f), (a, b, 1.5), (da, db, 0.5))


def test_second_derivatives_and_no_third():
    a, b = rand((2, 3), 3)

    def loss(f):
        return lambda b: (f(a, b) ** 2).sum()

    check(lambda f: jax.hessian(loss(f)), b)
    check(lambda f: grad(lambda b: grad(loss(f))(b).sum()), b)
    with pytest.raises(NotImplementedError, match="this is a third"):
        jax.eval_shape(jax.jacfwd(jax.hessian(loss(ours))), b)


@pytest.mark.parametrize("axes", [(0, None, None), (1, 0, 0)])
def test_vmap_is_one_launch(axes):
    a, b, gains = rand((4, 4, 3), (4, 3), 4)
    arguments = a, *((b, gains) if axes[1] == 0 else (b[0], gains[0]))
    check(lambda f: with_gradients(vmap(f, axes)), *arguments)
    text = jit(vmap(ours, axes)).lower(*arguments).as_text()
    assert text.count("stablehlo.custom_call") == 1 and "while" not in text


def test_members_add_into_one_gradient_of_what_they_share():
    def loss(f):
        return lambda a, b, gain: (vmap(f, (None, 0, None))(a, b, gain) ** 2).sum()

    a, b = rand((7, 3), (5, 3))
    check(lambda f: grad(loss(f), (0, 2)), a, b, 1.5)
    lines = jit(grad(loss(ours))).lower(a, b, 1.5).as_text().splitlines()
    results = [line for line in lines if "custom_call" in line][-1].rpartition("->")[2]
    assert "tensor<7x3xf32>" in results and "5x7x3" not in results
    check(lambda f: grad(lambda a: grad(loss(f))(a, b, 1.5).var()), a)
    check(lambda f: vmap(grad(loss(f)), (None, None, 0)), a, b, jnp.array([1.0, 2.0]))


def test_nested_maps_repeat_no_array():
    def nested(f):
        return with_gradients(vmap(vmap(f, (None, 0, None)), (0, None, 0)))

    arguments = rand((2, 4, 3), (5, 3), 2)
    check(nested, *arguments)
    lines = jit(nested(ours)).lower(*arguments).as_text().splitlines()
    calls = [line for line in lines if "custom_call" in line]
    assert len(calls) == 2 and all("(tensor<2x4x3xf32>, tensor<5x3xf32>" in line for line in calls)


def test_a_map_between_two_of_an_arrays_own():
    def nested(f):
        return vmap(vmap(vmap(f, (0, None)), (None, 0)), (0, None))

    a, b = rand((2, 4, 1, 3), (5, 3))
    check(lambda f: grad(lambda a: with_gradients(nested(f))(a, b)[1][1].var()), a)


def test_empty_maps():
    a, b = rand((2, 4, 3), (5, 3))
    nested = with_gradients(vmap(vmap(ours, (None, 0)), (0, None)))
    for arrays in (a[:0], b), (a, b[:0]):
        result, gradients = nested(*arrays)
        assert result.shape == (*map(len, arrays), 4, 3)
        assert_close(gradients, tuple(map(jnp.zeros_like, arrays)))


def test_scan_and_checkpoints():
    def scanned(f):
        def run(a, b, gains):
            return lax.scan(jax.checkpoint(lambda a, gain: (f(a, b, gain), a.sum())), a, gains)

        return with_gradients(run)

    check(scanned, *rand((2, 3), 3, 4))


def test_a_linear_shader_can_be_transposed():
    spread = nt.shader(lambda at, a: a[at[0] // 2] * at[0])
    back = jax.linear_transpose(lambda a: spread(a, shape=4), jnp.zeros(2))
    assert back(jnp.ones(4))[0].tolist() == [1, 5]


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "body",
    [
        "a.sum() / 3 - (a[at] if at[0] else -a[1] * 2)",
        "t = 0.0\n for i in range(3): t = t * 0.5 + nt.interp.cubic(a, i + at[0] * 0.3)\n return t",
        "np.dot(np.array([a[0], a[1]]), np.array([1.0, at[0]])) + (a[at] * (1 + 2j) * 1j).imag",
    ],
)
def test_a_transpose_is_that_of_the_matrix(body):
    shader, weights = partial(nt.shader(function_from(body, "a")), shape=3), jnp.array([1.0, 5, -2])
    expected = [shader(column) @ weights for column in jnp.eye(3)]
    assert jnp.allclose(jax.linear_transpose(shader, weights)(weights)[0], jnp.array(expected))


@pytest.mark.parametrize(
    "body",
    [
        "a[at] * a[0]",
        "abs(a[at])",
        "1 / a[at]",
        "np.sign(a[at])",
        "a[at] if a[0] > 0 else 0.0",
        "nt.interp.linear(a, a[at])",
        "t = 1.0\n for x in a: t *= x\n return t",
    ],
)
def test_any_other_shader_has_no_transpose(body):
    shader = partial(nt.shader(function_from(body, "a")), shape=3)
    with pytest.raises(NotImplementedError, match="not known to be linear at"):
        jax.linear_transpose(shader, jnp.ones(3))(jnp.ones(3))


def test_complex_numbers_follow_jaxs_convention():
    shader = nt.shader(lambda at, z, w, x: z[at] * z[at].conjugate() * w + x[at] * z[at])
    z, y, x = rand(3, 3, 3)
    pair = partial(shader, shape=3), lambda z, w, x: z * z.conj() * w + x * z
    check(with_gradients, z + 1j * y, 2 - 1j, x, pair=pair)
    check(
        lambda f: grad(lambda z: grad(lambda z: f(z, 1j, x).imag.sum())(z)[0].imag),
        z + 1j * y,
        pair=pair,
    )


@nt.shader
def with_everything(at, a, sums, counts, last):
    sums[at[0] % 2] += a[at] ** 2
    counts[at[0] % 2] += 1
    last[at] = a[at]
    if a[at] > 0.5:
        last[at] = 3 * a[at]
    return a[at], 2 * a[at]


def test_outputs_and_channels():
    def shader(a):
        made = nt.Output(2, np.float64), nt.Output(2, int), nt.Output(6)
        own, sums, counts, last = with_everything(a, *made, shape=6)
        assert counts.dtype == np.int32
        return own, sums * counts, last

    def plain(a):
        sums = (a**2).reshape(3, 2).sum(0)
        return jnp.stack([a, 2 * a], -1), sums * 3, jnp.where(a > 0.5, 3 * a, a)

    (a,) = rand(6)
    check(with_gradients, a, pair=(shader, plain))
    assert_close(with_gradients(shader)(a), jit(with_gradients(plain))(a))
    made = nt.Output(2), nt.Output(2, int), nt.Output(6)
    found = nt.vjp(with_everything, "a")(a, *made, shape=6, cotangent=(None, None, None, a))
    assert_close(found, plain(a)[2])


@pytest.mark.parametrize(("reduce", "axis"), [("mean", None), ("max", 0)])
def test_reductions(reduce, axis):
    a, b = rand((2, 3), 3)
    tied = jnp.concatenate([a, a[:1]])
    pair = (
        partial(ours, reduce=reduce, axis=axis),
        lambda *x: getattr(jnp, reduce)(theirs(*x), axis),
    )
    check(with_gradients, tied, b, pair=pair)
    check(lambda f: vmap(f, (0, None)), jnp.stack([tied, 2 * tied]), b, pair=pair)


def test_a_backward_pass_uses_its_forward_passes_program():
    power = 2
    shader = nt.shader(lambda at, a: a[at] ** power)
    function, a = jit(lambda a: shader(a, shape=1)), jnp.array([3.0])
    _, back = jax.vjp(lambda a: shader(a, shape=1), a)
    assert function(a) == 9
    power = 3
    assert back(jnp.ones(1))[0] == 6 and function(a) == 9
    assert jit(lambda a: shader(a, shape=1))(a) == 27


def test_our_own_derivatives_can_be_traced_and_mapped():
    a, b, gains = rand((2, 3), 3, 4)
    own = partial(nt.value_and_grad(wave, ("b", "gain")), shape=(2, 3))
    pair = own, jax.value_and_grad(lambda *x: theirs(*x).sum(), (1, 2))
    check(lambda f: vmap(f, (None, None, 0)), a, b, gains, pair=pair)
    with pytest.raises(NotImplementedError, match="Call the shader itself"):
        grad(lambda b: own(a, b, 1.0)[0])(b)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_arrays_on_several_devices(kind):
    def each(f):
        return jax.shard_map(f, in_specs=(jax.P("x"), jax.P()), out_specs=jax.P("x"))

    kinds, devices = (jax.sharding.AxisType[kind],), jax.devices("cpu")[:2]
    mesh, (a, b) = jax.make_mesh((2,), ("x",), kinds, devices=devices), rand((4, 3), 3)
    split = jax.device_put(a, jax.NamedSharding(mesh, jax.P("x")))
    with jax.set_mesh(mesh):
        check(with_gradients, split, np.asarray(b))
        check(lambda f: with_gradients(each(f)), split, np.asarray(b))


@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_plain_number_within_a_custom_derivative(factor):
    """JAX hands it on as a subclass of its own."""
    scaled = nt.shader(lambda at, a, factor: a[at] * factor)
    back = nt.vjp(scaled, "a")

    @jax.custom_vjp
    def function(a, factor):
        return scaled(a, factor, shape=3)

    function.defvjp(
        lambda a, factor: (function(a, factor), (a, factor)),
        lambda kept, cotangent: (back(*kept, cotangent=cotangent), None),
    )
    slope = grad(lambda a: function(a, factor).sum())
    for each in slope, jit(slope), lambda a: function(a, factor):
        assert_close(each(jnp.ones(3)), np.full(3, factor, np.float32))
