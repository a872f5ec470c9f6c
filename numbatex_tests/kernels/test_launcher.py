"""``nt.launcher`` gives what the compiler's own launch gives."""

import enum
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.support import MLIR, SIMULATED, cuda, define, types

pytestmark = pytest.mark.backend
DATA = np.arange(24, dtype=np.float32).reshape(4, 6)
Pair = namedtuple("Pair", "first second")


class Colour(enum.IntEnum):
    RED = 3


@nt.launcher
@cuda.jit
def add(array, value):
    array[cuda.grid(1)] += value


def zeros(count=1):
    return cuda.to_device(np.zeros(count))


@pytest.mark.parametrize(
    ("make", "expression", "expected"),
    [
        (lambda: -(2**40), "a", -(2**40)),
        (lambda: 2**63 + 2**20, "a >> np.uint64(20)", 2**43 + 1),
        (lambda: (True, np.int8(-3), 0.1, np.uint16(9)), "a[0] + a[1] + a[2] + a[3]", 7.1),
        (lambda: (np.float16(1.5), np.float32(0.25)), "np.float32(a[0]) + a[1]", 1.75),
        (lambda: (np.complex64(1 + 2j), 3 - 5j), "a[0].imag * a[1].imag + a[1].real", -7),
        (lambda: (1, (2.5, (nt.Texture(DATA), 4))), "a[1][1][0][1, a[1][1][1]] * a[1][0]", 25),
        (lambda: Pair(2, cuda.to_device(DATA)), "a.second[a.first, 1]", 13),
        (lambda: cuda.to_device(DATA)[1:, ::2], "a[2, 1] + 100 * a.shape[1] + a.size", 329),
        (lambda: cuda.to_device(np.asfortranarray(DATA)), "a[3, 2]", 20),
        (lambda: numba.cuda.to_device(DATA.astype("c8"))[:, 1], "a[2].real", 13),
        (lambda: cuda.device_array((0, 3)), "a.size + a.shape[1]", 3),
        (lambda: cuda.to_device(np.array(2.5)), "a[()]", 2.5),
        (lambda: cuda.to_device(np.array([(1, 2.5)], "i4, f4")), "a[0]['f1']", 2.5),
        (lambda: Colour.RED, "a == Colour.RED", 1),
    ],
)
def test_each_kind_of_argument(make, expression, expected):
    kernel = cuda.jit(define(f"def kernel(a, out): out[0] = {expression}", Colour=Colour))
    launch, out = nt.launcher(kernel), zeros()
    for _ in range(2):  # The second launch takes the cached path.
        launch[1, 1](make(), out)
        assert out.copy_to_host()[0] == pytest.approx(expected, rel=1e-15)


def test_one_launcher_serves_several_types_and_shapes():
    for dtype, count in [("f4", 3), ("i2", 3), ("f4", 5), ("f4", 3)]:
        array = cuda.to_device(np.ones(count, dtype))
        add[[1], (count, 1)](array, 2)
        assert_array_equal(array.copy_to_host(), np.full(count, 3, dtype), strict=True)


def test_an_explicit_signature_converts_numbers():
    @nt.launcher
    @cuda.jit([(types.float64[::1], types.float32)])
    def store(out, value):
        out[0] = value

    store[1, 1](out := zeros(), 0.1)
    assert out.copy_to_host()[0] == (0.1 if SIMULATED else float(np.float32(0.1)))
    if not SIMULATED:
        with pytest.raises(TypeError, match="No matching definition"):
            store[1, 1](cuda.to_device(DATA), 0.1)


def test_it_opts_in_to_large_dynamic_shared_memory():
    @nt.launcher
    @cuda.jit
    def kernel(count, out):
        tile = nt.dynamic_shared_array(np.uint8, count)
        tile[count - 1] = 7
        out[0] = tile[count - 1]

    most, out = nt.limits().dynamic_shared_bytes, zeros()
    kernel[1, 1, None, most](most, out)
    assert out.copy_to_host()[0] == 7
    with pytest.raises(ValueError, match=str(most)):
        kernel[1, 1, None, most + 1](most, out)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("add[1, 1](np.zeros(1), 1)", TypeError, "ndarray in host memory.*cuda.to_device"),
        ("add[1, 1](out, (np.zeros(1),))", TypeError, "in host memory"),
        ("add[1, 1](out, nt.CudaArray(1, 'f4'))", TypeError, "cannot take a CudaArray"),
        ("add[1, 1](out, [t := nt.Texture(DATA), t.close()][0])", nt.ClosedError, "is closed"),
        ("add[0, 1](out, 1)", ValueError, "grid=0 is no size"),
        ("add[1, 1.5](out, 1)", TypeError, "block=1.5"),
        ("add[1](out, 1)", ValueError, r"write \[grid, block\]"),
        ("add[1, 1, 3](out, 1)", ValueError, "stream=3"),
        ("add(out, 1)", TypeError, "needs its sizes"),
        ("nt.launcher(print)", TypeError, "goes above @cuda.jit"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, globals() | {"out": zeros()})


@pytest.mark.gpu
def test_a_debug_kernel_reports_its_exception():
    @nt.launcher
    @cuda.jit(debug=True, opt=False)
    def picky(out, value):
        if value < 0:
            raise ValueError("negative")
        out[0] = value

    picky[1, 1](out := zeros(), 4)
    assert out.copy_to_host()[0] == 4
    with pytest.raises(ValueError, match=None if MLIR else "negative"):
        picky[1, 1](out, -1)


@pytest.mark.gpu
def test_from_several_threads():
    def total(value):
        out = outs[value]
        for _ in range(2000):
            add[1, 1](out, value)
        return out.copy_to_host()[0]

    outs = [zeros() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, range(8))) == list(range(0, 16000, 2000))


@pytest.mark.gpu
def test_autograd_hears_of_a_kernels_writes(torch):
    @nt.launcher
    @cuda.jit
    def kernel(gain, arrays, out):
        out[0] = arrays[0][0] * gain.real
        cuda.atomic.add(arrays[1], 0, 1)

    tensors = [torch.ones(2, device="cuda", requires_grad=True).clone() for _ in range(3)]
    read, added, stored = ((x * x).sum() for x in tensors)
    kernel[1, 1](3 + 0j, tuple(tensors[:2]), tensors[2])
    assert torch.autograd.grad(read, tensors[0])[0].tolist() == [2, 2]
    for loss in added, stored:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.gpu
@pytest.mark.usefixtures("no_garbage")
def test_other_libraries_arrays_streams_and_graphs(torch, cupy, monkeypatch):
    @nt.launcher
    @cuda.jit
    def copy(source, target):
        target[cuda.grid(1)] = source[cuda.grid(1)]

    tensor, graph = torch.zeros(8, device="cuda", requires_grad=True), torch.cuda.CUDAGraph()
    copy[1, 4](cupy.arange(4.0)[::-1], tensor[::2])
    assert tensor.tolist() == [3, 0, 2, 0, 1, 0, 0, 0]
    plain, out = tensor.detach(), zeros(8)
    copy[1, 8](plain.fill_(0), out)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        copy[1, 8](plain.fill_(5), out)
    side.synchronize()
    assert (out.copy_to_host() == 5).all()
    with torch.cuda.graph(graph):
        add[1, 8](plain, 1.0)
    graph.replay(), graph.replay()
    assert (plain == 7).all()
    with pytest.raises(TypeError, match="Tensor in host memory"):
        add[1, 1](plain.cpu(), 1)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    copy[1, 8](pytest.importorskip("jax.numpy").arange(8.0) * 2, out)
    assert out.copy_to_host().tolist() == list(range(0, 16, 2))
