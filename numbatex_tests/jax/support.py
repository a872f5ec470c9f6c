"""Shaders, each with the same work in JAX's own functions."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

import numbatex as nt


def render_in_jax(volume, sources, targets, steps):
    shares = (jnp.arange(steps) + 0.5) / steps
    points = sources + (targets - sources) * shares[:, None, None, None]
    density = map_coordinates(volume, [points[..., i] - 0.5 for i in (2, 1, 0)], order=1)
    depth = density * jnp.linalg.norm(targets - sources, axis=-1) / steps
    return (jnp.exp(depth - depth.cumsum(0)) * (1 - jnp.exp(-depth)) * density).sum(0)


@nt.shader
def wave(at, a, b, gain):
    return math.sin(a[at] * b[at[-1]]) * gain


def ours(a, b, gain=2.0, **keywords):
    return wave(a, b, gain, shape=a.shape, **keywords)


def theirs(a, b, gain=2.0):
    return jnp.sin(a * b) * gain


def rand(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.random(shape).astype(dtype)) for shape in shapes]


def with_gradients(function):
    def both(*arrays):
        result, back = jax.vjp(function, *arrays)
        return result, back(result)

    return both


def assert_close(found, expected, tolerance=2e-5):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert isinstance(one, jax.Array)
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        one, other = (np.asarray(x).astype(complex) for x in (one, other))
        np.testing.assert_allclose(one, other, tolerance, tolerance)


def check(transform, *arguments, pair=(ours, theirs)):
    assert_close(*(jax.jit(transform(function))(*arguments) for function in pair))
