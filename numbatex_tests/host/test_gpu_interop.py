"""Other libraries' arrays and streams, and CUDA graphs."""

import numpy as np
import pytest
from cuda.bindings import driver as cu
from numba import cuda
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex.runtime.driver import call
from numbatex_tests.host.gpu_support import non_blocking_stream
from numbatex_tests.support import each, random_texels

pytestmark = pytest.mark.gpu
DATA = random_texels((6, 10), "float32")


def test_cupy(cupy):
    device = cupy.asarray(DATA)
    for index in (np.s_[:], np.s_[:, ::2], np.s_[::-1, ::-3], np.s_[1:, 1:]):
        assert_array_equal(nt.to_cuda_array(device[index].T).copy_to_host(), DATA[index].T)
    assert_array_equal(nt.to_cuda_array(DATA).copy_to(cupy.empty((10, 6)).T).get(), DATA)
    assert each("t[7]", t=nt.Texture.from_linear(device.ravel())) == DATA.flat[7]


def test_torch(torch):
    for device in ("cpu", "cuda"):
        tensor = torch.tensor(DATA, device=device, requires_grad=True)
        array = nt.to_cuda_array(tensor.T)
        with torch.no_grad():
            copied = array.copy_to(torch.empty(10, 6, device=device))
        assert_array_equal(copied.cpu().numpy(), DATA.T)
        negated = torch.complex(tensor, tensor).conj().imag
        assert_array_equal(nt.to_cuda_array(negated).copy_to_host(), -DATA)
    assert_array_equal(nt.to_cuda_array(torch.tensor(DATA).pin_memory()).copy_to_host(), DATA)
    assert nt.to_cuda_array(tensor > 0, dtype=np.uint8).copy_to_host().sum() == (DATA > 0).sum()
    with pytest.raises(TypeError, match="bfloat16"):
        nt.to_cuda_array(tensor.bfloat16())
    for coarse in (tensor.bfloat16(), tensor.bfloat16().cpu()):
        array = nt.to_cuda_array(coarse, dtype=torch.float16)
        assert_array_equal(array.copy_to_host(), coarse.detach().half().cpu().numpy(), strict=True)


def test_jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    array = nt.to_cuda_array(jnp.asarray(DATA) * 2)
    assert_array_equal(array.copy_to_host(), DATA * 2)
    with pytest.raises(ValueError, match="read-only"):
        array.copy_to(jnp.zeros((6, 10)))


def test_a_copy_waits_for_torchs_stream(torch):
    array, tensor = nt.CudaArray((4,), np.float32), torch.zeros(4, device="cuda")
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    tensor.add_(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(200_000_000)
        array.copy_from(tensor.add_(1), stream=consumer)
    assert array.copy_to_host(stream=consumer).tolist() == [2] * 4


def test_a_copy_waits_for_the_array_interfaces_stream(cupy):
    @cuda.jit
    def slowly(out):
        for _ in range(200):
            cuda.nanosleep(1_000_000)
        out[0] = 5

    producer, consumer = non_blocking_stream(), cupy.cuda.Stream(non_blocking=True)
    array = nt.CudaArray((1,), np.float32)
    source = cuda.to_device(np.zeros(1, np.float32), producer)
    slowly[1, 1, producer](source)
    array.copy_from(source, stream=consumer)
    assert array.copy_to_host(stream=consumer) == 5


def test_the_host_waits_before_it_reads_a_pinned_source():
    @cuda.jit
    def slowly(out, value):
        for _ in range(100):
            cuda.nanosleep(1_000_000)
        out[0] = value

    stream, source = non_blocking_stream(), cuda.mapped_array(1)
    source[0] = 0
    slowly[1, 1, stream](source, 300)
    with pytest.raises(ValueError, match="holds 300"):
        nt.to_cuda_array(np.asarray(source), dtype=np.uint8, stream=stream)
    slowly[1, 1, stream](source, 7)
    coefficients = nt.interp.prefilter(np.asarray(source), stream=stream)
    stream.synchronize()
    assert coefficients.copy_to_host() == pytest.approx(7)


def test_coefficients_outlive_their_stream(cupy):
    coefficients = nt.interp.prefilter(np.ones(4), stream=cupy.cuda.Stream())
    assert nt.to_cuda_array(coefficients).copy_to_host() == pytest.approx(1)


@pytest.mark.parametrize("side", [64, 4096])
def test_a_pageable_source_may_be_overwritten_at_once(side):
    stream, source = non_blocking_stream(), np.ones((side, side), np.float32)
    array = nt.to_cuda_array(source, stream=stream)
    source[...] = 2
    assert (array.copy_to_host(stream=stream) == 1).all()


@pytest.mark.parametrize("library", ["numba", "cupy"])
@pytest.mark.usefixtures("no_garbage")
def test_a_graph_captures_copies_and_kernels_while_textures_are_dropped(library, cupy):
    @cuda.jit
    def sample(tex, out):
        out[0] = nt.tex2DLod(tex, 0.5, 0.5, 1)

    stream, out = non_blocking_stream(), cuda.device_array(1, np.float32)
    source = cuda.to_device(np.zeros((4096, 4096), np.float32))
    wide = cuda.to_device(np.zeros((2, 2)))
    array = nt.CudaArray((4096, 4096), np.float32, levels=2)
    tex, others = nt.Texture(array, normalized_coords=True), [nt.Texture(DATA) for _ in range(100)]
    given = [cupy.asarray(a) if library == "cupy" else a for a in (source, wide)]
    sample[1, 1](tex, out)
    cuda.synchronize()
    call(
        cu.cuStreamBeginCapture, stream.handle, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    )
    array.copy_from(given[0], stream=stream)
    array.copy_from(given[1], origin=(2048, 2048), stream=stream)
    others.pop().close()
    del others
    array.generate_mipmaps(stream=stream)
    sample[1, 1, stream](tex, out)
    graph = call(cu.cuGraphInstantiate, call(cu.cuStreamEndCapture, stream.handle), 0)
    wide.copy_to_device(np.array([[1.0, 2], [3, 6]]))
    cuda.synchronize()
    call(cu.cuGraphLaunch, graph, stream.handle)
    stream.synchronize()
    assert out.copy_to_host()[0] == 3
