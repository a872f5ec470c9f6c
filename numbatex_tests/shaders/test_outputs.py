"""Several results, and the library that a new array belongs to."""

import gc
import weakref

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex.shaders.shader import Shader
from numbatex.shaders.sources import Derived
from numbatex_tests.shaders.support import function_from
from numbatex_tests.support import MLIR, on_host, placed

pytestmark = pytest.mark.skipif(MLIR, reason="numba-cuda compiles shaders")
DATA = np.arange(12, dtype=np.float32).reshape(3, 4)


@nt.shader
def twice_and_odd(at, a, odd):
    if a[at] % 2:
        odd[at] = a[at]
    return 2 * a[at]


@nt.shader
def twice(at, a):
    return 2 * a[at]


def test_outputs_start_as_zeros_and_follow_the_result(device):
    for _ in range(2):
        doubled, odd = twice_and_odd(placed(DATA), nt.Output((3, 4), np.int16), shape=(3, 4))
        assert_array_equal(on_host(doubled), 2 * DATA)
        assert_array_equal(on_host(odd), (DATA * (DATA % 2)).astype(np.int16), strict=True)
    out = placed(DATA * 0)
    same, odd = twice_and_odd(placed(DATA), nt.Output((3, 4), np.int16), out=out)
    assert same is out and on_host(odd).sum() == 36 and on_host(out).sum() == 132


def test_one_output_is_not_wrapped_and_tuples_are_searched(device):
    @nt.shader
    def count(at, a, counts):
        counts[0][int(a[at]) % 3] += 1
        for total in counts[1:]:
            total[()] -= a[at]

    counts = count(placed(DATA), (nt.Output(4, np.int32),), shape=(3, 4))
    assert on_host(counts).tolist() == [4, 4, 4, 0]
    _, total = count(placed(DATA), (nt.Output(4, np.int32), nt.Output(())), shape=(3, 4))
    assert total.shape == () and on_host(total) == -66
    assert on_host(count(placed(DATA), (nt.Output(4, np.int32),), shape=(0, 4))).tolist() == [0] * 4


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "u1", "u4", "i8"])
@pytest.mark.parametrize("index", ["at", "1"])
def test_adding_into_any_type(device, dtype, index):
    shader = nt.shader(function_from(f"o[{index}] += 5\n o[{index}] -= at[0]", "o"))
    expected = np.array([5, 4, 3] if index == "at" else [0, 12, 0], dtype)
    assert_array_equal(on_host(shader(nt.Output(3, dtype), shape=3)), expected, strict=True)


def test_adding_to_narrow_integers_and_floats_to_integers_reads_nothing(device):
    shader = nt.shader(function_from("a[at] += 200\n b[at] += 2.5\n a[at] += 100", "a, b"))
    found = shader(nt.Output(1, "u1"), nt.Output(1, "i4"), shape=1)
    assert [on_host(x).tolist() for x in found] == [[44], [2]]


def test_an_atomic_whose_result_is_used_still_gives_it(device):
    @nt.shader
    def ticket(at, counter, total):
        cuda.atomic.add(total, 0, 0.5)
        return cuda.atomic.add(counter, 0, 1)

    tickets, count, total = map(on_host, ticket(nt.Output(1, "i4"), nt.Output(1), shape=5))
    assert sorted(tickets) == [0, 1, 2, 3, 4] and count == 5 and total == 2.5


def test_an_output_that_is_read_is_refused(device):
    with pytest.raises(TypeError, match=r"reads a, and an nt\.Output"):
        twice(nt.Output(3), shape=3)


def test_bad_outputs():
    with pytest.raises(ValueError, match="negative"):
        nt.Output((3, -1))
    with pytest.raises(TypeError, match="integer"):
        nt.Output(2.5)
    with pytest.raises(TypeError, match="no numbers"):
        nt.Output(2, object)


def test_a_function_that_prints_has_outputs_too(device, capfd):
    shader = nt.shader(function_from("print(7)\n o[at] += 1\n return 2.0", "o"))
    assert [on_host(x).tolist() for x in shader(nt.Output(1), shape=1)] == [[2], [1]]


@pytest.mark.compiler
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_new_arrays_belong_to_the_first_library(name):
    library = pytest.importorskip(name)
    if name == "torch":
        kind, array = library.Tensor, library.from_numpy(DATA)
    else:
        kind, array = library.Array, library.device_put(DATA, library.devices("cpu")[0])
    doubled, odd = twice_and_odd(array, nt.Output((3, 4)), shape=(3, 4))
    assert isinstance(doubled, kind) and isinstance(odd, kind)
    assert_allclose(np.asarray(doubled) + np.asarray(odd), 2 * DATA + DATA * (DATA % 2))
    texture = nt.Texture(array, device="cpu")
    for source in (texture, nt.Texture(texture.array.level(0)), nt.Surface(texture.array)):
        assert isinstance(twice(source, shape=(3, 4)), kind)
    assert type(twice(nt.Texture(DATA, device="cpu"), shape=(3, 4))) is np.ndarray
    second = nt.shader(lambda at, a, pair: a[at] + pair[1][at])
    assert isinstance(second(DATA, (1, array), shape=(3, 4)), kind)


def test_a_derived_program_is_called_like_a_function(device):
    function = twice_and_odd.__wrapped__
    derived = Derived(function, ("values", "extra"), lambda kernels, *call: kernels.lifted(*call))
    shader = Shader(derived, twice._settings)
    assert on_host(shader(placed(DATA), nt.Output((3, 4)), shape=(3, 4))[1]).sum() == 36
    with pytest.raises(TypeError, match="reads values"):
        shader(nt.Output((3, 4)), nt.Output((3, 4)), shape=(3, 4))


def test_a_call_keeps_no_array_in_a_cycle():
    shader, a = nt.shader(lambda at, a, o: cuda.atomic.add(o, 0, a[at])), np.ones(3)
    shader(a, nt.Output(1), shape=3)
    gc.disable()
    try:
        held = [weakref.ref(array) for array in (a, *shader(a, nt.Output(1), shape=3))]
        del a
        assert [reference() for reference in held] == [None] * 3
    finally:
        gc.enable()
