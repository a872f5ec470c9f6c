"""Beside PyTorch and CuPy: their current streams, their graphs and their memory."""

import copy
import pickle
import threading

import numpy as np
import pytest
from numba import cuda

import numbatex as nt

pytestmark = pytest.mark.gpu
#: Long enough for the host to queue a whole test behind it.
DELAY_CYCLES = 100_000_000
SHAPE = (64, 64)


@cuda.jit
def read_corner(tex, out):
    out[0] = tex[0, 0]


@cuda.jit
def write_corner(surf, value):
    surf[0, 0] = value


def delay_default_stream(torch):
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.cuda._sleep(DELAY_CYCLES)


def test_copies_are_ordered_with_pytorchs_current_stream(torch):
    array, side = nt.to_cuda_array(np.full(SHAPE, 3, np.float32)), torch.cuda.Stream()
    tex, out = nt.Texture(array), cuda.device_array(1)
    x = torch.zeros(SHAPE, device="cuda")
    read_corner[1, 1](tex, out)
    x.sum().item(), x.fill_(0), x.zero_()  # Loading a kernel would wait for the device.
    with torch.cuda.stream(side):
        delay_default_stream(torch)
        assert array.copy_to(x).sum().item() == 3 * x.numel()
        delay_default_stream(torch)
        array.copy_from(x.fill_(5))
        x.zero_()
        read_corner[1, 1, cuda.external_stream(side.cuda_stream)](tex, out)
        side.synchronize()
        assert out.copy_to_host()[0] == 5
        torch.cuda._sleep(DELAY_CYCLES)
        array.copy_from(x.fill_(7))
        read_corner[1, 1](tex, out)
        assert out.copy_to_host()[0] == 7


def test_copies_are_ordered_with_cupys_current_stream(torch, cupy):
    array, x = nt.to_cuda_array(np.full(SHAPE, 3, np.float32)), cupy.zeros(SHAPE, "f4")
    x.fill(0)
    with cupy.cuda.Stream(non_blocking=True):
        delay_default_stream(torch)
        assert (array.copy_to(x).get() == 3).all()
        delay_default_stream(torch)
        x.fill(5)
        array.copy_from(x)
        x.fill(0)
        assert (array.copy_to_host() == 5).all()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_clone_has_the_texels_after_all_queued_work(torch, clone):
    surf, side = nt.Surface(np.zeros(SHAPE, np.float32)), torch.cuda.Stream()
    x = torch.zeros(SHAPE, device="cuda")
    in_place = nt.Texture.from_pitched(x)
    write_corner[1, 1](surf, 0)
    x.fill_(0)
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY_CYCLES)
        write_corner[1, 1, cuda.external_stream(side.cuda_stream)](surf, 9)
    assert clone(surf).array.copy_to_host()[0, 0] == 9
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY_CYCLES)
        x.fill_(4)
    assert (clone(in_place).array.copy_to_host() == 4).all()


def test_a_generic_torch_stream_is_accepted(torch):
    stream = torch.Stream(device="cuda")
    assert nt.to_cuda_array(np.ones(2, "f4"), stream=stream).copy_to_host(stream=stream).all()
    with pytest.raises(TypeError, match="not a CUDA stream"):
        nt.to_cuda_array(np.ones(2, "f4"), stream=torch.Stream(device="cpu"))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.usefixtures("no_garbage")
def test_pytorchs_graph_captures_calls_that_name_no_stream(torch, dtype):
    array, graph = nt.CudaArray((2, 2), np.float32, levels=2), torch.cuda.CUDAGraph()
    x = torch.zeros(2, 2, device="cuda", dtype=getattr(torch, dtype))
    array.copy_from(x)  # The manual asks for each call to be run once before a capture.
    array.generate_mipmaps()
    with torch.cuda.graph(graph):
        array.copy_from(x)
        array.generate_mipmaps()
    x.fill_(6)
    graph.replay()
    assert array.level(1).copy_to_host() == 6


@pytest.mark.parametrize("mode", ["global", "thread_local"])
@pytest.mark.usefixtures("no_garbage")
def test_making_and_freeing_leave_a_capture_unharmed(torch, mode):
    array = nt.CudaArray(SHAPE, "f4")
    x = torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    events, made = [cuda.event() for _ in range(12)], []
    plane = torch.zeros(SHAPE, device="cuda")
    nt.Texture(np.zeros((1024, 1024), np.float32))
    with torch.cuda.graph(graph, capture_error_mode=mode):
        x += 1
        events.clear()
        worker = threading.Thread(target=lambda: made.append(nt.Texture(np.ones(SHAPE, "f4"))))
        worker.start()
        worker.join()
        nt.Texture(array), nt.Surface(array), nt.Texture.from_pitched(plane)
        with pytest.raises(ValueError, match="before the capture"):
            nt.Texture(plane)
        nt.free_unused()
    graph.replay()
    assert x.item() == 1 and made[0].array.copy_to_host().all()


@pytest.mark.parametrize("loop", ["copies", "slices", "textures"])
def test_a_loop_holds_back_two_objects_and_an_eighth_of_the_free_memory(torch, loop):
    """Only PyTorch's own count is compared, as other tests may be using the GPU."""
    shape, side = (64, 1024, 1024), torch.cuda.Stream()
    array, nbytes = nt.CudaArray(shape, np.float32), 4 * np.prod(shape)
    nt.free_unused()
    before, (free, total) = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()
    for step in range(2 * free // nbytes):
        volume = torch.empty(shape, device="cuda").fill_(step)
        if loop == "copies":
            array.copy_from(volume)
        elif loop == "slices":
            nt.Texture.from_pitched(volume[0]).close()
        else:
            array = nt.Texture(volume, stream=side).array
        assert torch.cuda.memory_allocated() - before <= 3 * nbytes + total / 8
    if loop != "slices":
        torch.cuda.synchronize()
        assert array.copy_to(np.empty((1, 1, 1)), origin=(0, 0, 0)) == step
    del volume, array
    nt.free_unused()
    torch.cuda.empty_cache()
