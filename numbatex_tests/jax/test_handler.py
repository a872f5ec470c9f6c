"""The GPU's plans and its handler, with no GPU."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import jit, vmap

import numbatex as nt
from numbatex.jax import handler
from numbatex_tests.jax.standin import Xla
from numbatex_tests.jax.support import check, rand, theirs, wave, with_gradients
from numbatex_tests.support import HAS_GPU

pytestmark = [
    pytest.mark.skipif(HAS_GPU, reason="the other tests use the real handler"),
    pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning"),
]


@pytest.fixture
def xla(driver, monkeypatch):
    with Xla(driver, monkeypatch) as running:
        yield running


@pytest.fixture
def ours():
    """Its plans belong to one stand-in."""
    shader = nt.shader(wave.__wrapped__)
    return lambda a, b, gain=2.0, **keywords: shader(a, b, gain, shape=a.shape, **keywords)


def test_a_value_and_the_sums_of_its_gradients(xla, ours):
    check(with_gradients, *rand((2, 3), 3), 1.5, pair=(ours, theirs))
    assert xla.driver.launches[:2] == [("wave",)] * 2


def test_a_mapped_reduction_with_constants(xla, ours):
    a, b = rand((2, 4, 3), 3)
    b = np.asarray(b)
    pair = lambda a: ours(a, b, reduce="sum", axis=0), lambda a: theirs(a, b).sum(0)
    check(vmap, a, pair=pair)


def test_the_gradient_of_what_members_share(xla, ours):
    def nested(f):
        return with_gradients(vmap(vmap(f, (None, 0, None)), (0, None, None)))

    check(nested, *rand((2, 2, 3), (4, 3)), 1.5, pair=(ours, theirs))


def test_xlas_flag_asks_for_the_same_bits(xla, monkeypatch):
    @nt.shader
    def scatter(at, a, sums):
        sums[at[0] % 2] += a[at]

    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")
    monkeypatch.setattr("numbatex.shaders.sums._MOST_ELEMENTS", 10)
    pair = lambda a: scatter(a, nt.Output(3000), shape=4)[:2], lambda a: a[:2] + a[2:]
    check(lambda f: f, *rand(4), pair=pair)
    assert xla.driver.launches.count(("scatter",)) == 2  # The first finds the magnitudes.


def test_a_texture_until_it_is_written(xla):
    tex, read = nt.Texture(np.float32([[1, 2, 3]])), nt.shader(lambda at, t, a: t[at] * a)
    function = jit(partial(read, tex, shape=(1, 3)))
    assert function(2.0).tolist() == [[2, 4, 6]]
    tex.array.copy_from(np.zeros((1, 3), np.float32))
    with pytest.raises((RuntimeError, ValueError), match="may have been written since"):
        function(2.0).block_until_ready()


def test_failures(xla, ours):
    function, a = jit(ours), jnp.ones(3)
    for name, value, message in [
        ("status", 701, "too many resources"),
        ("ordinal", 1, "on another GPU"),
        ("version", 1, "FFI that this numbatex does not know"),
    ]:
        setattr(xla, name, value)
        with pytest.raises((RuntimeError, ValueError), match=message):
            function(a, a).block_until_ready()


def test_xla_refuses_a_handler_that_is_too_old(monkeypatch):
    def refuse(*arguments):
        raise jax.errors.JaxRuntimeError("the handler's API version (0.1) is incompatible")

    monkeypatch.setattr(jax.ffi, "register_ffi_target", refuse)
    with pytest.raises(RuntimeError, match=r"does not know.*Upgrade numbatex.*incompatible"):
        handler.register("CUDA")
