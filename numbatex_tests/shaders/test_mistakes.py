"""A mistake in a shader or in its call is loud, or else is made to give the right value."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.shaders.support import evaluated, function_from
from numbatex_tests.support import HAS_GPU, SIMULATED, on_host, placed, run_python

pytestmark = pytest.mark.usefixtures("device")
THREE = np.float32([1, 2, 3])
#: Those that only the data shows. A GPU finds them as it runs.
FOUND_BY_RUNNING = [
    ("a[int(a[at])]", IndexError, "outside axis 0 of an array"),
    ("a[-2 - int(a[at])]", IndexError, "outside axis 0 of an array"),
    ("a[np.uint64(-a[at] > -2) - 1]", IndexError, "outside axis 0 of an array"),
    ("a[int(a[at]) * 10**9] = 0\n return 0", IndexError, "outside axis 0 of an array"),
    ("cuda.atomic.add(a, int(a[at]) + 2, 0)", IndexError, "outside axis 0 of an array"),
    ("(1, 2, 3)[int(a[at])]", IndexError, "outside a tuple of 3 items"),
    ("cuda.local.array(2, np.int8)[int(a[at])]", IndexError, "outside axis 0"),
    ("i = 0\n while a[i] > 0: i += 1\n return i", IndexError, "outside axis 0"),
    ("assert a[at] < 3, 'too high'\n return 1", AssertionError, "too high"),
    ("if a[at] == 2: raise KeyError(f'{at}')\n return 1", KeyError, "KeyError"),
    ("for i in range(int(a[at]) - 1): x = i\n return x", UnboundLocalError, "x has no value"),
    ("x = a[0] if a[at] > 1 else None\n return x + 1", TypeError, "None is used"),
    ("2 ** (1 - int(a[at]))", ValueError, "negative power"),
    ("len(range(0, 5, int(a[at]) - 2))", ValueError, "step of a range is 0"),
]


def is_on_gpu(device):
    return device == "cuda" and HAS_GPU


@pytest.mark.parametrize(
    ("body", "shape", "error", "message"),
    [
        ("a[at]", 6, IndexError, "reaches 5, and the extent is 3"),
        ("a[at[0] - 4]", 3, IndexError, "reaches -4"),
        ("a[1:][at] if at[0] else 0", 3, IndexError, "reaches 2, and the extent is 2"),
        ("t = 0\n for k in range(3): t += a[at[0] + k]\n return t", 2, IndexError, "reaches 3"),
        ("a[0] = 7\n return a[3]", 1, IndexError, "reaches 3"),
        ("at[1]", 1, IndexError, "outside a tuple of 1 items"),
        ("assert len(a) == 4\n return 1", 1, AssertionError, "an assert failed"),
        ("raise UnicodeDecodeError(1, 2)\n", 1, UnicodeError, "UnicodeDecodeError was raised"),
        ("x, y = a\n return x", 1, ValueError, "does not have 2 items"),
        ("a[:] = nt.texel(1, 2)\n return 0", 1, ValueError, "a texel of 2 channels does not fit"),
    ],
)
def test_what_the_shapes_show_raises_before_anything_is_written(body, shape, error, message):
    array = placed(THREE.copy())
    with pytest.raises(error, match=message) as caught:
        evaluated(body, shape, a=array)
    assert "in the shader shader at <string>:" in str(caught.value)
    assert_array_equal(on_host(array), THREE)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[at[0] - 3]", [1, 2, 3, 1, 2, 3]),
        ("a[at] if at[0] < len(a) else 0", [1, 2, 3, 0, 0, 0]),
        ("a[at] if n > at[0] else 0", [1, 2, 3, 0, 0, 0]),
        ("for k in range(9):\n  if a[k] > 1: break\n return k", [1] * 6),
        ("a[at[0] // 2]", [1, 1, 2, 2, 3, 3]),
        ("a[at[0] - at[0] // 3 * 3]", [1, 2, 3, 1, 2, 3]),
    ],
)
def test_an_index_that_stays_inside_is_not_refused(body, expected):
    assert evaluated(body, 6, a=THREE, n=3).tolist() == expected


@pytest.mark.parametrize(("body", "error", "message"), FOUND_BY_RUNNING)
def test_what_only_the_data_shows(body, error, message, device):
    if not is_on_gpu(device):
        with pytest.raises(error, match=message):
            evaluated(body, 3, a=THREE.copy())
        return
    source = """
    import os, sys, numpy as np
    os.dup2(1, 2)
    from numbatex_tests.shaders.support import evaluated
    try:
        evaluated(sys.argv[1], 3, a=np.float32([1, 2, 3]))
    except Exception as error:
        print("raised", error, flush=True)
    os._exit(0)
    """
    printed = run_python(source, body)
    assert "raised" in printed and "CUDA_ERROR" in printed
    assert error.__name__ in printed and message in printed and "shader at <string>:" in printed


def test_pytests_own_assert_works_in_a_shader():
    @nt.shader
    def checked(at, a):
        assert a.shape[0] == 4 and a[at] > 0
        return a[at]

    assert on_host(checked(placed(np.ones(4)), shape=2)).tolist() == [1, 1]
    with pytest.raises(AssertionError, match="in the shader checked"):
        checked(placed(THREE), shape=2)


@pytest.mark.skipif(SIMULATED, reason="the simulator checks every index")
def test_the_index_checks_can_be_dropped():
    whole = placed(np.arange(6.0))
    assert evaluated("a[at]", 6, options={"boundscheck": False}, a=whole[:3]).tolist() == list(
        range(6)
    )


@pytest.mark.parametrize(
    ("statement", "dtype", "change"),
    [
        ("c[a[at]] += 1", "i8", lambda n: n),
        ("c[a[at]] -= 1.0", "f4", lambda n: -n),
        ("row = c[:]\n row[a[at]] += 3", "u1", lambda n: 3 * n % 256),
        ("c[a[at]] -= np.uint64(1)", "f4", lambda n: -n),
        ("c[a[at]] += 1.5", "i4", lambda n: n),
        ("c[a[at]] += 1 - 2j", "c8", lambda n: n * (1 - 2j)),
        ("c[a[at]] ^= 1", "i4", lambda n: n % 2),
    ],
)
def test_an_update_that_elements_may_share_is_atomic(statement, dtype, change):
    indices = np.random.default_rng(0).integers(0, 4, 500 if SIMULATED else 1_000_000)
    counts = placed(np.zeros(4, dtype))
    evaluated(statement + "\n", len(indices), c=counts, a=indices)
    assert_array_equal(on_host(counts), change(np.bincount(indices)))


def test_updates_at_neighbouring_elements_are_atomic_too():
    count = 300 if SIMULATED else 1_000_000
    sums = placed(np.zeros(count + 1, "i4"))
    evaluated("c[at] += 1\n c[at[0] + 1] += 1", count, c=sums)
    assert on_host(sums).tolist() == [1, *[2] * (count - 1), 1]


def test_a_complex_product_needs_an_index_of_its_own():
    spectrum = placed(np.ones(4, "c8"))
    evaluated("z[2 * at[0] + 1] *= 1j\n", 2, z=spectrum)
    assert on_host(spectrum).tolist() == [1, 1j, 1, 1j]
    with pytest.raises(TypeError, match=r"only \+= and -= are atomic for complex"):
        evaluated("z[at[0] // 2] *= 1j\n", 2, z=spectrum)


def test_an_out_that_is_read_elsewhere_gives_what_a_separate_one_would():
    line = placed(np.arange(8))
    assert nt.shader(lambda at, a: a[7 - at[0]])(line, out=line) is line
    assert on_host(line).tolist() == list(range(7, -1, -1))
    drift = nt.shader(lambda at, a: a[at[0] - 1, at[1] - 1])
    picture = np.random.default_rng(0).random((64, 64), "f4")
    drifted = placed(picture.copy())
    assert_array_equal(on_host(drift(drifted, out=drifted)), np.roll(picture, (1, 1), (0, 1)))
    nt.shader(lambda at, a: a[at])(line[:-1], out=line[1:])
    assert on_host(line).tolist() == [7, *range(7, 0, -1)]


def test_channels_and_surfaces_in_place():
    planes = np.arange(2 * 4 * 5, dtype="f4").reshape(2, 4, 5)
    swap, image = (
        nt.shader(lambda at, a: (a[1][at], a[0, at[0], -1 - at[1]])),
        placed(planes.copy()),
    )
    swap(image, out=image, channel_axis=0)
    assert_array_equal(on_host(image), [planes[1], planes[0, :, ::-1]])
    surface = nt.Surface(nt.Texture(planes[0]).array)
    nt.shader(lambda at, s: s[at[0], 4 - at[1]] + 1)(surface, out=surface)
    assert_array_equal(surface.array.copy_to_host(), planes[0, :, ::-1] + 1)


def test_nothing_is_copied_for_a_view_that_is_read_only_at_its_own_element(monkeypatch):
    monkeypatch.setattr("numbatex.shaders.overlaps.copying", None)
    table, surface = placed(np.ones((4, 2))), nt.Surface(nt.Texture(THREE).array)
    nt.shader(lambda at, a: (a[at][1] + 1, a[at][0]))(table, out=table, channel_axis=1)
    nt.shader(lambda at, a: a[3 - at[0]] * 5)(table[:, 0], out=table[:, 1])
    assert on_host(table).tolist() == [[2, 10]] * 4
    nt.shader(lambda at, s: s[at] * 2)(surface, out=surface)
    assert_array_equal(surface.array.copy_to_host(), THREE * 2)


def test_an_argument_that_is_written_shares_no_element_with_one_that_is_read():
    shifted = nt.shader(function_from("b[at] = a[0][at[0] - 1]\n", "a, b"))
    same = nt.shader(function_from("b[at] += a[at]\n", "a, b"))
    table = placed(np.ones((4, 2)))
    first, second = table[:, 0], table[:, 1]
    with pytest.raises(ValueError, match=r"writes b and reads a\[0\], which share memory"):
        shifted((first,), first, shape=4)
    with pytest.raises(ValueError, match="writes b and reads a,"):
        same(first[1:], first[:-1], shape=3)
    same(first, first, shape=4)
    shifted((first,), second, shape=4)
    assert on_host(table).tolist() == [[2, 2]] * 4


def test_an_argument_that_is_written_lies_under_no_texture(device):
    shader = nt.shader(function_from("b[at] = t[at[0] - 1]\n", "t, b"))
    texture = nt.Texture(THREE)
    with pytest.raises(ValueError, match="b is also the memory under a texture argument, t,"):
        shader(texture, nt.Surface(texture.array), shape=3)
    line = placed(np.zeros(1024, "f4"))
    with pytest.raises(ValueError, match="coherency rule"):
        shader(nt.Texture.from_linear(line), line[512:], shape=3)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    "statement",
    [
        "cuda.atomic.add(a, 0, 1)",
        "a[::2][0] = 1",
        "a[0] += 1",
        "nt.interp.linear_adjoint(a, 1, 0.5)",
    ],
)
def test_a_read_only_array_is_not_written(statement):
    frozen = bytes(16)
    for array in (np.frombuffer(frozen, "f4"), np.lib.stride_tricks.as_strided(THREE, (4,), (0,))):
        with pytest.raises(ValueError, match="writes a, which is read-only"):
            evaluated(statement + "\n", a=array)
    assert frozen == bytes(16)


def test_a_tensor_that_a_shader_writes_changes_its_version(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not HAS_GPU:
        pytest.skip("needs a GPU")
    weights, written, read = (torch.ones(3, device=device) for _ in range(3))
    losses = [(weights.requires_grad_() * tensor).sum() for tensor in (read, written)]
    nt.shader(function_from("pair[1][at] = pair[0][at] + 1\n", "pair"))((read, written), shape=3)
    losses[0].backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        losses[1].backward()
