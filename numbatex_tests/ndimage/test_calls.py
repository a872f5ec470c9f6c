"""Outputs, errors, prepared inputs, and each kind of array."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage as theirs
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex import ndimage
from numbatex_tests.host.gpu_support import without_waiting
from numbatex_tests.support import on_host, placed, run_python

DATA = np.random.default_rng(0).random((40, 48), np.float32)
STORED = Path(__file__).parent.parent / "host" / "pickles"


@pytest.mark.parametrize("order", [1, 3])
def test_an_output_that_overlaps_the_input(order, device):
    data = placed(DATA.copy())
    assert ndimage.rotate(data, 30, reshape=False, output=data, order=order) is data
    assert_allclose(on_host(data), theirs.rotate(DATA, 30, reshape=False, order=order), atol=1e-5)
    data = placed(DATA.copy())
    ndimage.spline_filter1d(data, output=data)
    assert_allclose(on_host(data), theirs.spline_filter1d(DATA), atol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        "shift(a, 1, out, order=6)",
        "shift(a, (1, 2, 3), out)",
        "shift(a, 1, out, mode='edge')",
        "shift(a * 1j, 1, out)",
        "shift(a[1:], 1, out)",
        "shift(a[0, 0], 1)",
        "zoom(a, -1)",
        "rotate(a, 1, (0, 2), False, out)",
        "rotate(a, 1, (0, 0.5), False, out)",
        "rotate(a[0], 1)",
        "affine_transform(a, np.ones((3, 3)), output=out)",
        "affine_transform(a, np.ones((2, 4)), output=out)",
        "affine_transform(a, np.ones((1, 2, 2)), output=out)",
        "map_coordinates(a, np.ones((3, 40, 48)), out)",
        "map_coordinates(a, np.ones((2, 40, 48), complex), out)",
        "map_coordinates(a, [1, 2])",
        "spline_filter(a, 1, out)",
        "spline_filter1d(a, 3, 2, out)",
    ],
)
def test_a_bad_argument_raises_what_scipy_does(call, device):
    names = {"a": DATA, "out": np.zeros_like(DATA), "np": np}
    with pytest.raises((RuntimeError, TypeError, ValueError)) as expected:
        eval(call, vars(theirs) | names)
    with pytest.raises(expected.type):
        eval(call, vars(ndimage) | names)
    assert not names["out"].any()


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("shape", "dtype", "order", "mode"),
    [
        ((40, 48), "f4", 3, "nearest"),
        ((9, 33, 34), "f4", 3, "grid-constant"),
        ((9, 33, 34), "f4", 1, "reflect"),
        ((9, 33, 34), "c8", 4, "constant"),
        ((40, 48), "u1", 1, "constant"),
        ((20, 5), "i4", 0, "wrap"),
    ],
)
def test_a_prepared_input(shape, dtype, order, mode, device):
    data = (np.random.default_rng(0).random(shape) * 99).astype(dtype)
    volume = ndimage.prepare(given := placed(data.copy()), order, mode, 5)
    options = {"order": order, "mode": mode, "cval": 5}
    expected = theirs.rotate(data, 25, (-1, -2), **options)
    given[:] = 0
    for each in (volume, copy.deepcopy(volume), pickle.loads(pickle.dumps(volume))):
        found = ndimage.rotate(each, 25, (-1, -2))
        assert (type(found), found.dtype) == (type(given), dtype)
        assert_allclose(on_host(found), expected, atol=1 if dtype == "u1" else 2e-3)
    with pytest.raises(ValueError, match=f"order=2 disagrees.*prepared with order={order}"):
        ndimage.shift(volume, 1, **options | {"order": 2})
    with volume:
        assert ndimage.zoom(volume, 1, **options).shape == shape
    with pytest.raises(nt.ClosedError):
        ndimage.shift(volume, 1)


@pytest.mark.parametrize("axes", [(0, 1), (0, 2), (1, 2)])
def test_a_prepared_input_with_no_prefilter_keeps_its_planes_apart(axes, device):
    data = np.random.default_rng(0).random((9, 33, 34), np.float32)
    found = ndimage.rotate(ndimage.prepare(placed(data), prefilter=False), 25, axes)
    assert_allclose(on_host(found), theirs.rotate(data, 25, axes, prefilter=False), atol=1e-5)


def test_a_stored_pickle_of_a_prepared_input(device):
    volume = pickle.loads((STORED / "version2-prepared.pickle").read_bytes())
    expected = theirs.shift(np.float32([[1, 5, 2], [7, 3, 4]]), 0.3, mode="nearest")
    assert_allclose(ndimage.shift(volume, 0.3), expected, atol=1e-5)


def test_tensors_in_host_memory(device):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(DATA, requires_grad=True)
    with torch.no_grad():
        assert_array_equal(ndimage.rotate(tensor.T, 90, order=1).numpy(), np.rot90(DATA.T))
        assert ndimage.zoom(tensor.bfloat16(), 2).dtype == torch.bfloat16


@pytest.mark.sampled(0)
def test_with_no_gpu_it_uses_the_cpu():
    source = "import numbatex as nt; print(nt.ndimage.shift([1.0, 3.0], 0.5, order=1))"
    assert run_python(source, CUDA_VISIBLE_DEVICES="") == "[0. 2.]"


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch", "jax.numpy", "numba"])
def test_the_same_kind_comes_out(library):
    module = pytest.importorskip(library)
    makers = {"torch": lambda a: module.tensor(a, device="cuda"), "numba": cuda.to_device}
    make = makers.get(library) or module.asarray
    data = make(DATA)[::2, 1:]
    points = np.random.default_rng(0).uniform(-2, 22, (2, 50)).astype("f4")
    for found, expected in (
        (
            ndimage.map_coordinates(data, make(points)),
            theirs.map_coordinates(DATA[::2, 1:], points),
        ),
        (
            ndimage.affine_transform(data, make(np.float32([0.5, 2]))),
            theirs.affine_transform(DATA[::2, 1:], [0.5, 2]),
        ),
    ):
        assert type(found) is type(data)
        result = found.cpu() if library == "torch" else found.get() if library == "cupy" else found
        assert_allclose(on_host(result) if library == "numba" else result, expected, atol=1e-5)
    with pytest.raises(ValueError, match="disagrees with the input"):
        ndimage.shift(data, 1, device="cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("shape", [(1500, 1536), (130, 128, 131), (3, 140_000 * 5)])
def test_large_inputs_whichever_way_they_are_read(shape, order):
    rng = np.random.default_rng(0)
    matrix = np.linalg.qr(rng.normal(size=(len(shape),) * 2))[0][::-1]
    offset = np.array(shape) / 2 - matrix @ shape / 2
    index = rng.integers(shape, size=(5000, len(shape))).T
    for mode in ("constant", "mirror"):  # The second call reuses what the first one made.
        data = rng.random(shape, np.float32)
        found = on_host(
            ndimage.affine_transform(cuda.to_device(data), matrix, offset, order=order, mode=mode)
        )
        expected = theirs.map_coordinates(
            data, matrix @ index + offset[:, None], order=order, mode=mode
        )
        assert_allclose(found[tuple(index)], expected, atol=3e-4)


@pytest.mark.gpu
@pytest.mark.usefixtures("no_garbage")
def test_on_the_current_stream_and_in_a_graph(torch):
    data = torch.zeros(64, 64, device="cuda")
    side = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    ndimage.shift(data.fill_(0), 0.5, mode="nearest")
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        moved = without_waiting(torch, lambda: ndimage.shift(data.fill_(2), 0.5, mode="nearest"))
        assert (moved - 2).abs().max() < 1e-5
    with torch.cuda.graph(graph):
        moved = ndimage.shift(data, 0.5, mode="nearest")
    data.fill_(3)
    graph.replay()
    assert (moved - 3).abs().max() < 1e-5


@pytest.mark.gpu
@pytest.mark.usefixtures("no_garbage")
@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("order", [1, 3])
def test_a_graph_keeps_the_texture_and_the_temporaries_of_a_large_call(library, order, request):
    module = request.getfixturevalue(library)
    place = module.asarray if library == "cupy" else lambda a: module.asarray(a, device="cuda")
    data = np.random.default_rng(0).random((1536, 1536), np.float32)
    given, out = place(data * 0), place(data * 0)
    for _ in range(2):
        ndimage.shift(given, 0.25, out, order=order)
    cuda.synchronize()
    if library == "torch":
        with module.cuda.graph(graph := module.cuda.CUDAGraph()):
            ndimage.shift(given, 0.25, out, order=order)
        replay = graph.replay
    else:
        with module.cuda.Stream(non_blocking=True) as side:
            side.begin_capture()
            ndimage.shift(given, 0.25, out, order=order)
            replay = side.end_capture().launch
    others = [ndimage.shift(out, 0.25, order=order)]
    for _ in range(20):
        others.append(ndimage.shift(others[-1], 0.25, order=order))
    nt.free_unused()
    given[...] = place(data)
    replay()
    assert_allclose(np.array(out.tolist()), theirs.shift(data, 0.25, order=order), atol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize(("shape", "dtype"), [((40, 48), "c8"), ((33, 34, 35), "f4")])
def test_repeated_cubic_calls_with_new_data_and_new_maps(library, shape, dtype, request):
    module = request.getfixturevalue(library)
    place = module.asarray if library == "cupy" else lambda a: module.asarray(a, device="cuda")
    for angle in (10, 25, -70):
        data = np.random.default_rng(angle + 90).random(shape)
        data = (data + 1j * data[::-1] if dtype == "c8" else data).astype(dtype)
        for given in (place(data), ndimage.prepare(place(data))):
            for name, amount in (("rotate", angle), ("shift", angle / 8)):
                options = {"reshape": False} if name == "rotate" else {}
                expected = getattr(theirs, name)(data, amount, **options)
                for output in (None, place(data * 0)):
                    found = getattr(ndimage, name)(given, amount, output=output, **options)
                    assert_allclose(np.array(found.tolist()), expected, atol=2e-5)


@pytest.mark.gpu
def test_bfloat16_is_converted_in_order_with_a_named_stream(torch):
    data, named = torch.ones(64, 64, device="cuda", dtype=torch.bfloat16), torch.cuda.Stream()
    ndimage.shift(data * 0, 0.5, order=1, mode="nearest", stream=named)
    with torch.cuda.stream(named):
        torch.cuda._sleep(10**8)
    moved = ndimage.shift(data * 3, 0.5, order=1, mode="nearest", stream=named)
    assert moved.dtype == torch.bfloat16 and (moved == 3).all()


@pytest.mark.gpu
def test_a_region_of_a_host_input_that_is_larger_than_the_gpu():
    side = int(cuda.current_context().get_memory_info().total ** 0.5)
    ramp = np.broadcast_to(np.arange(side, dtype=np.float32), (side, side))
    found = ndimage.affine_transform(ramp, [1, 1], 100.5, output_shape=(2, 2))
    assert_allclose(found, [[100.5, 101.5]] * 2, 1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((40, 48), "u1"), ((40, 48), "c8"), ((1536, 1536), "f4")]
)
def test_calls_with_every_default_left_alone(library, shape, dtype, request):
    module = request.getfixturevalue(library)
    place = module.asarray if library == "cupy" else lambda a: module.asarray(a, device="cuda")
    data = np.random.default_rng(0).random(shape) * 99
    data = (data + 1j * data[::-1] if dtype == "c8" else data).astype(dtype)
    points = np.random.default_rng(1).random((2, 9, 7), np.float32) * 60 - 5
    for name, amount in (("rotate", 30), ("shift", (1.25, -3)), ("map_coordinates", points)):
        for cval in (0.0, 7):
            given = place(amount) if amount is points else amount
            source = ndimage.prepare(place(data), 1, cval=cval) if cval else place(data)
            found = getattr(ndimage, name)(source, given, order=1, cval=cval)
            found = found.get() if library == "cupy" else found.cpu().numpy()
            expected = getattr(theirs, name)(data, amount, order=1, cval=cval)
            assert found.dtype == dtype
            assert_allclose(found * 1.0, expected, atol=1 if dtype == "u1" else 0.01)
    for bad, error in ((points[:1], RuntimeError), (points + 0j, TypeError)):
        with pytest.raises(error, match="coordinates"):
            ndimage.map_coordinates(place(data), place(bad), order=1)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize("side", [48, 1536])
def test_repeated_calls_follow_their_arrays(library, side, request):
    """Each call looks like the one before, but for its address, its strides or its constant."""
    module = request.getfixturevalue(library)
    place = module.asarray if library == "cupy" else lambda a: module.asarray(a, device="cuda")
    data = np.random.default_rng(0).random((3, side, side + 16), np.float32)
    points = np.indices((side, side), np.float32) * 0.75 + 0.125
    given, at, turn = place(data), place(points), [[0.75, 0.25], [-0.25, 0.75]]
    views = [lambda a: a[0, :, :side], lambda a: a[1, :, :side], lambda a: a[2, :, 1 : side + 1]]
    for view in (*views, lambda a: a[0, :, :side].T):
        for order, cval in ((1, 0.0), (1, 5.0), (3, 0.0)):
            options = {"order": order, "cval": cval, "prefilter": False}
            for name, mine, other in (
                ("affine_transform", turn, turn),
                ("map_coordinates", at, points),
            ):
                found = getattr(ndimage, name)(view(given), mine, **options)
                found = found.get() if library == "cupy" else found.cpu().numpy()
                expected = getattr(theirs, name)(view(data), other, **options)
                assert_allclose(found, expected, atol=1e-5)
    for zero in (0.0, -0.0):
        corner = float(ndimage.shift(given[0], 5.0, order=0, cval=zero)[0, 0])
        assert np.signbit(corner) == np.signbit(zero)
