"""Adding into an array: right for any view, accurate for any count, and repeatable on request."""

import numba
import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex.runtime import threads
from numbatex.shaders.errors import NotDeterministicError
from numbatex.shaders.outputs import Options
from numbatex_tests.shaders.support import function_from
from numbatex_tests.support import MLIR, on_host, placed

pytestmark = pytest.mark.skipif(MLIR, reason="numba-cuda compiles shaders")
COUNT = 700
#: Statements that are also plain NumPy, with the shape and the dtype of ``a`` and of ``b``.
STATEMENTS = {
    "fixed": ("a[1, 2] += v[i]\n a[-1, 0] -= 2 * v[i]\n b[()] += 1", (3, 4), "f4", (), "i4"),
    "moving": ("a[k[i]] += v[i]\n b[k[i] % 3, k[i]] -= k[i]", (40,), "f4", (3, 40), "i8"),
    "medium": ("a[k[i], 7] += v[i]\n b[k[i] * 100] += 1", (40, 130), "f4", (5000,), "u4"),
    "views": ("a.T[::-1][k[i] % 5][1] += v[i]\n b[2:][k[i]] += v[i]", (2, 5), "f8", (44,), "f2"),
    "complex": ("a[k[i]] += v[i] * (1 - 2j)\n b.imag[3] += v[i]", (40,), "c8", (4,), "c16"),
    "either": ("(a if v[i] > 0 else b)[k[i]] += v[i]", (40,), "f4", (6000,), "f4"),
    "loop": ("for j in range(k[i]): a[j] += v[i]; b[i] += 0.5", (40,), "f4", (COUNT,), "f4"),
    "infinite": (
        "a[k[i]] += v[i] if k[i] > 3 else (math.inf, -math.inf, math.nan, v[i] * math.inf)[k[i]]",
        *((40,), "f4", (1,), "f4"),
    ),
    "read": ("a[k[i]] += v[i] * a[40]\n b[k[i]] += v[i]", (41,), "f4", (40,), "f4"),
    "stored": (
        "a[k[i]] -= v[i] * 3j\n a[40] = 2\n b.T[k[i], 1] += v[i] * b[0, 0]",
        (41,),
        "c8",
        (2, 40),
        "f2",
    ),
    "own": (
        "for j in range(k[i]):\n  a[i] += v[i]; b[j] += 1\n  if j == 5: a[i] = 1e-9",
        *((COUNT,), "f4", (40,), "f4"),
    ),
    "either is read": (
        "(a[::-1] if v[i] > 0 else b)[k[i]] += b[40] * v[i] if k[i] else math.inf",
        *((40,), "f4", (41,), "f4"),
    ),
}
VARIANTS = [
    *((name, "C", False) for name in STATEMENTS),
    *((name, "F", False) for name in ("moving", "views", "stored")),
    *((name, "C", True) for name in ("fixed", "complex", "either", "infinite")),
]


def inputs():
    """Most of the keys are one, as in the histogram of a picture with a background."""
    rng = np.random.default_rng(0)
    keys = np.where(rng.random(COUNT) < 0.7, 11, rng.integers(0, 40, COUNT))
    return rng.standard_normal(COUNT).astype(np.float32), keys


def check_statement(name, to_device, to_host, order="C", deterministic=False):
    body, *forms = STATEMENTS[name]
    function = function_from(f"i = at[0]\n {body}", "v, k, a, b")
    starts = [np.ones(shape, dtype, order) for shape, dtype in (forms[:2], forms[2:])]
    expected = [x.astype(np.result_type(x, "f8" if x.dtype.kind in "fc" else "u1")) for x in starts]
    v, k = inputs()
    with np.errstate(invalid="ignore"):
        for i in range(COUNT):
            function((i,), v.astype(float), k, *expected)
    given = tuple(map(to_device, (v, k, *starts)))
    nt.shader(function).run(given, None, Options((COUNT,), None, None, deterministic=deterministic))
    for found, wanted in zip(map(to_host, given[2:]), expected):
        tolerance = 4 * np.finfo(found.dtype).eps if found.dtype.kind in "fc" else 0
        assert_allclose(found, wanted, rtol=8 * tolerance, atol=8 * tolerance)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("name", "order", "deterministic"), VARIANTS)
def test_statements(device, name, order, deterministic):
    check_statement(name, placed, on_host, order, deterministic)


@nt.shader
def joint_histogram(at, a, b, counts):
    nt.interp.linear_adjoint(counts, 1.0, a[at] + 0.5, b[at] + 0.5)
    return a[at]


def joint_histogram_of(a, b, bins):
    counts = np.zeros(bins * bins)
    for dy, dx in np.ndindex(2, 2):
        x, y = np.floor(a).astype(int) + dx, np.floor(b).astype(int) + dy
        weights = (1 - abs(a.astype(float) - x)) * (1 - abs(b.astype(float) - y))
        counts += np.bincount((y * bins + x).ravel(), weights.ravel(), bins * bins)
    return counts.reshape(bins, bins)


def pictures(shape, bins):
    rng = np.random.default_rng(1)
    is_background = rng.random(shape) < 0.7
    return [
        np.where(is_background, 3.3, rng.uniform(0, bins - 1.01, shape)).astype("f4") for _ in "ab"
    ]


@pytest.mark.compiler
@pytest.mark.sampled(0)
@pytest.mark.parametrize("bins", [32, 256])
def test_a_joint_histogram_loses_no_counts(device, bins):
    a, b = pictures((128, 128, 128), bins)
    same, counts = joint_histogram(placed(a), placed(b), nt.Output((bins, bins)), shape=a.shape)
    assert_array_equal(on_host(same), a)
    assert_allclose(on_host(counts), joint_histogram_of(a, b, bins), rtol=1e-6, atol=1e-3)


def test_an_adjoint_beside_a_reduction(device):
    a, b = pictures((9, 40), 8)
    given = placed(a), placed(b), nt.Output((8, 8))
    means, counts = joint_histogram(*given, shape=a.shape, reduce="mean", axis=1)
    assert_allclose(on_host(means), a.mean(1, float), rtol=1e-7)
    assert_allclose(on_host(counts), joint_histogram_of(a, b, 8), rtol=1e-6, atol=1e-5)


@pytest.mark.compiler
@pytest.mark.sampled(1)
@pytest.mark.parametrize("size", [1, 2**20])
@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("a[0] += 0.1\n", 2**25),
        ("cuda.atomic.add(a, 0, 0.1)\n", 2**25),
        ("for _ in range(2**25): a[at] += 0.1\n", 1),
    ],
)
def test_more_terms_than_a_float32_can_count(device, size, body, shape):
    found = nt.shader(function_from(body, "a"), fastmath=True)(nt.Output(size), shape=shape)
    assert_allclose(on_host(found)[0], 0.1 * 2**25, rtol=2e-7)


RECORD = np.dtype([("n", "i2"), ("x", "f4"), ("z", "c8", (2,))], align=True)
#: Additions that cannot wait in totals, into the element that ``found`` takes out of ``a``.
CARRIED = {
    "read": ("a[0] += t * a[1]", "f4", lambda a: a[0]),
    "stored": ("cuda.atomic.add(a, 0, t)\n a[1] = 2", "f4", lambda a: a[0]),
    "an adjoint": ("nt.interp.linear_adjoint(a, t * a[2], 0.5)", "f4", lambda a: a[0]),
    "a maximum": ("a[0] += t\n cuda.atomic.max(a, 2, t)", "f4", lambda a: a[0]),
    "strides": ("a[a.strides[0] - 4] += t", "f4", lambda a: a[0]),
    "complex": ("a[0] += 1j * t * a[1]", "c8", lambda a: a[0].imag + 1),
    "a field": ("a[1].x += t\n a[1].n += 1", RECORD, lambda a: a[1]["x"]),
    "a field's row": ("a['z'][2, 1] += t", RECORD, lambda a: a[2]["z"][1].real),
}


def check_carried(name, to_device, to_host, count=3000):
    """Each term is too small to change a float32 by itself."""
    (body, dtype, found), term = CARRIED[name], np.float32(5e-8)
    array = to_device(np.ones(3, dtype))
    nt.shader(function_from(f"{body}\n", "a, t"), fastmath=True)(array, term, shape=count)
    assert_allclose(found(to_host(array)), 1 + count * float(term), rtol=2e-7)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", CARRIED)
def test_terms_that_cannot_wait_are_not_lost(device, name):
    check_carried(name, placed, on_host)


@pytest.mark.compiler
@pytest.mark.sampled(0)
@pytest.mark.parametrize("name", ["read", "a field"])
def test_many_threads_carry_into_one_element(device, name):
    check_carried(name, placed, on_host, 2**22)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_an_element_reads_its_own_sum_and_a_store_ends_it(device, dtype):
    body = "for _ in range(3001): a[at] += t\n seen = a[at]\n a[at] = 0\n a[at] += t\n return seen"
    term = np.finfo(dtype).eps / 4
    array = placed(np.ones(2, dtype))
    seen = nt.shader(function_from(body, "a, t"))(array, term, shape=2)
    assert_array_equal(on_host(seen), np.full(2, 1 + 3001 * float(term), dtype))
    assert_array_equal(on_host(array), term)


@pytest.mark.sampled(0)
def test_arrays_that_overlap_cost_no_accuracy(device):
    body = "for _ in range(3000): a[at] += t; total[0] += t\n return b[at]"
    array, total, term = placed(np.ones(2, "f4")), placed(np.ones(1, "f4")), np.float32(5e-8)
    seen = nt.shader(function_from(body, "a, b, total, t"))(array, array, total, term, shape=2)
    assert_allclose([on_host(seen), on_host(array)], 1 + 3000 * float(term), rtol=2e-7)
    assert_allclose(on_host(total), 1 + 6000 * float(term), rtol=2e-7)


@pytest.mark.sampled(0)
@pytest.mark.parametrize(
    ("body", "size", "count"),
    [
        ("a[0] += t\n", 2**20, 3000),
        ("for _ in SIXTY: a[at] += t\n", 1, 1),
        ("(a if t else large)[0] += t\n", 1, 3000),
    ],
)
def test_few_terms_and_large_neighbours_cost_no_accuracy(device, body, size, count):
    array, large, term = placed(np.ones(size, "f4")), placed(np.ones(2**20 + 1, "f4")), 2.0**-25
    function = function_from(body, "a, large, t", SIXTY=(0,) * 60)
    nt.shader(function)(array, large, term, shape=count)
    assert_allclose(on_host(array)[0], 1 + max(count, 60) * term, rtol=2e-7)


@pytest.mark.compiler
@pytest.mark.sampled(0)
def test_a_histogram_of_many_bins_is_accurate_too(device):
    counts = nt.shader(function_from("a[at[0] % 2, 7] += 0.1\n", "a"))
    found = on_host(counts(nt.Output((1100, 1000)), shape=5_000_000))
    assert_allclose([found[0, 7], found.sum()], [250_000, 500_000], rtol=2e-7)


def test_a_column_of_a_larger_array(device):
    whole = placed(np.ones((5, 3), np.float32))
    nt.shader(function_from("a[at[0] % 5] += a.shape[0]\n", "a"))(whole[:, 1], shape=10)
    assert on_host(whole).tolist() == [[1, 11, 1]] * 5
    nt.shader(function_from("a[0] += a.strides[0]\n", "a"))(whole[:, 0], shape=10)
    assert on_host(whole)[0, 0] == 121


def test_an_array_that_is_seen_by_another_name_gets_each_term_at_once(device):
    doubling = nt.shader(function_from("for _ in range(n): a[at] += b[at]\n", "a, b, n"))
    array = placed(np.ones(4, np.float32))
    doubling(array, array, 3, shape=4)
    assert on_host(array).tolist() == [8] * 4


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("start", "term", "count"), [(60000, -1000, 70), (-2048, 1, 2049)])
def test_a_total_is_rounded_only_once_it_has_been_added(device, start, term, count):
    array = placed(np.float16([start, np.nan]))
    nt.shader(function_from("for j in range(2): a[j] += v\n", "a, v"))(array, term, shape=count)
    assert_array_equal(on_host(array), [start + count * term, np.nan])


def test_a_store_by_another_name_comes_after_the_terms(device):
    body = "for _ in range(2): cuda.atomic.add(a, at, 1)\n b[at] = 5"
    array = placed(np.zeros(3, np.float32))
    nt.shader(function_from(body, "a, b"))(array, array, shape=3)
    assert on_host(array).tolist() == [5] * 3


def test_an_update_of_a_texel_that_elements_may_share_is_refused(device):
    surf = nt.Surface(np.float32([1, 2]))
    nt.shader(function_from("s[at] += len(s)\n", "s"))(surf, shape=2)
    with pytest.raises(TypeError, match="a surface has no atomics"):
        nt.shader(function_from("s[0] += 1\n", "s"))(surf, shape=2)
    assert surf.array.copy_to_host().tolist() == [3, 4]


def test_an_index_outside_still_raises():
    shader = nt.shader(function_from("a[k[at]] += 1\n", "a, k"))
    with pytest.raises(IndexError, match="outside axis 0"):
        shader(np.zeros(3, np.float32), np.array([0, 3]), shape=2)


@pytest.mark.compiler
@pytest.mark.sampled(1)
@pytest.mark.parametrize("size", [50, 2**20 + 1])
def test_the_deterministic_mode_gives_the_same_bits(device, size, monkeypatch):
    rng, found = np.random.default_rng(0), set()
    v, k = (
        rng.standard_normal(10**6) * 10.0 ** rng.integers(-8, 8, 10**6),
        rng.integers(0, 50, 10**6),
    )
    shader = nt.shader(function_from("a[k[at]] += v[at]\n", "v, k, a"))
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    for count in (1, 2, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        options = Options(v.shape, None, None, deterministic=True)
        sums = on_host(shader.run((placed(v), placed(k), nt.Output(size, "f8")), None, options))
        found.add(sums.tobytes())
    assert len(found) == 1
    assert (abs(sums[:50] - np.bincount(k, v)) < 1e-13 * np.bincount(k, abs(v))).all()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return cuda.atomic.add(a, 0, 1.5)", "also reads or stores to"),
        ("a[0] += b[at]\n b[at] = 0", "cannot run twice"),
        ("a[0] += 1\n b[at] = c[at] + 100", "writes b and reads c, which share memory"),
        pytest.param("a[0] += 1\n print(at[0])", "prints", marks=pytest.mark.compiler),
        ("return cuda.atomic.add(k, 0, 1)", "order of the elements"),
        ("return cuda.atomic.max(a, 0, b[at])", "order of the elements"),
        ("cuda.atomic.exch(k, 0, at[0])\n", "order of the elements"),
        ("cuda.atomic.max(k, 0, at[0])\n k[0] += 1", "order of the elements"),
        ("k[0] += 1\n return k[0]", "order of the elements"),
        ("a[0] *= b[at]\n", "order of the elements"),
    ],
)
def test_the_deterministic_mode_refuses_what_it_cannot_repeat(device, body, reason):
    a, b, k = (placed(np.ones(3, dtype)) for dtype in ("f4", "f4", "i4"))
    with pytest.raises(NotDeterministicError, match=reason):
        nt.shader(function_from(body, "a, b, c, k")).run(
            (a, b, b, k), None, Options((3,), None, None, deterministic=True)
        )


IN_ANY_ORDER = "a[0] += v[at]\n cuda.atomic.max(most, 0, v[at])\n count[0] += 1"


def check_changes_in_any_order(to_device, to_host):
    given = to_device(np.float32([1, 4, 2])), nt.Output(1), nt.Output(1), nt.Output(1, "i2")
    shader = nt.shader(function_from(IN_ANY_ORDER, "v, a, most, count"))
    found = shader.run(given, None, Options((3,), None, None, deterministic=True))
    assert [to_host(array)[0] for array in found] == [7, 4, 3]


def test_the_deterministic_mode_takes_changes_whose_order_does_not_matter(device):
    check_changes_in_any_order(placed, on_host)


def test_a_counter_keeps_its_atomics(device):
    @nt.shader
    def append(at, count, items):
        items[cuda.atomic.add(count, 0, 1)] = at[0]

    count, items = append(nt.Output(1, "i4"), nt.Output(50, "i4"), shape=50)
    assert on_host(count) == 50 and sorted(on_host(items)) == list(range(50))


@pytest.mark.compiler
@pytest.mark.sampled(0)
def test_pytorchs_setting_turns_the_deterministic_mode_on():
    torch = pytest.importorskip("torch")
    shader = nt.shader(function_from("return cuda.atomic.add(a, 0, 1.5)", "a"))
    try:
        torch.use_deterministic_algorithms(True)
        with pytest.raises(RuntimeError, match="same bits"):
            shader(torch.zeros(1), shape=2)
        assert shader(np.zeros(1, np.float32), shape=2).tolist() == [0, 1.5]
        torch.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="same bits"):
            assert shader(torch.zeros(1), shape=2).tolist() == [0, 1.5]
    finally:
        torch.use_deterministic_algorithms(False)
