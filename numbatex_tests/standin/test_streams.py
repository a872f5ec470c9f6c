"""Work runs in the order that the manual promises, although the driver delays all it can."""

import copy
import pickle

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.standin.libraries import CupyArray, Exported, Tensor

LIBRARIES = {"torch": Tensor, "cupy": CupyArray}
ZEROS = np.zeros(4, "f4")


def texels(driver, array):
    """What a kernel would read now."""
    return driver.arrays[array.handle].view("f4").ravel()


@pytest.fixture(params=LIBRARIES)
def on_side(request, driver):
    """A library's current stream, which is not the default one, and an array of that library."""
    side = driver.stream()
    setattr(driver.current, request.param, side)
    return side, LIBRARIES[request.param](driver, ZEROS)


@pytest.mark.parametrize("first", ["current", "default"])
def test_a_copy_follows_and_precedes_both_the_current_and_the_default_stream(
    driver, on_side, first
):
    (side, x), array, seen = on_side, nt.CudaArray(4, "f4"), []
    side.add(lambda: x.values[:2].fill(1))
    driver.default.add(lambda: x.values[2:].fill(2))
    array.copy_from(x)
    stream = side if first == "current" else driver.default
    stream.add(lambda: x.values.fill(9))
    stream.add(lambda: seen.extend(texels(driver, array)))
    assert side.queue, "the host waited"
    stream.run()
    assert seen == [1, 1, 2, 2]


def test_a_copy_out_is_seen_on_the_current_stream(driver, on_side):
    side, x = on_side
    nt.to_cuda_array(ZEROS + 3).copy_to(x)
    side.run()
    assert (x.values == 3).all()


def test_the_arrays_library_chooses_the_stream_and_otherwise_pytorch_comes_first(driver):
    torch = driver.current.torch = driver.stream()
    cupy = driver.current.cupy = driver.stream()
    array = nt.CudaArray(4, "f4", levels=2)
    array.copy_from(CupyArray(driver, ZEROS))
    assert cupy.queue and not torch.queue
    driver.run_all()
    array.generate_mipmaps()
    assert torch.queue and not cupy.queue


def test_an_explicit_stream_waits_for_the_source_and_not_for_the_default_stream(driver, on_side):
    (side, x), array, explicit = on_side, nt.CudaArray(4, "f4"), driver.stream()
    side.add(lambda: x.values.fill(1))
    driver.default.add(lambda: None)
    array.copy_from(x, stream=explicit)
    assert (array.copy_to_host(stream=explicit) == 1).all()
    assert driver.default.queue


@pytest.mark.parametrize("stream", [None, 0, 1])
def test_a_constructors_data_is_visible_on_every_stream(driver, on_side, stream):
    side, x = on_side
    side.add(lambda: x.values.fill(1))
    assert (texels(driver, nt.Texture(x, stream=stream).array) == 1).all()


def test_a_constructor_with_a_pageable_source_waits_for_nobody(driver, on_side):
    side, _ = on_side
    for stream in (side, driver.default):
        stream.add(lambda: None)
    assert (texels(driver, nt.Texture(ZEROS + 5).array) == 5).all()
    assert side.queue and driver.default.queue


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_clone_has_the_texels_after_the_work_on_any_stream(driver, clone):
    array, side = nt.CudaArray(4, "f4"), driver.stream()
    side.add(lambda: texels(driver, array).fill(8))
    assert (clone(array).copy_to_host() == 8).all()


def test_a_capture_takes_copies_and_mipmaps_with_no_stream_given(driver, on_side):
    (side, x), array = on_side, nt.CudaArray(4, "f4", levels=2)
    other = CupyArray(driver, ZEROS)
    side.graph = graph = []
    array.copy_from(other)
    array.copy_from(x)
    array.generate_mipmaps()
    assert not driver.default.queue
    side.graph = None
    x.values.fill(6)
    for work in graph:
        work()
    assert len(graph) == 3 and driver.launches[0][0] == "downsample"
    assert (array.copy_to_host() == 6).all()


def test_what_a_graph_cannot_hold_is_refused_with_the_capture_unharmed(driver, on_side):
    (side, x), array = on_side, nt.CudaArray(4, "f4")
    side.graph = []
    for refused, words in [
        (lambda: nt.Texture(x), "make it before the capture"),
        (lambda: array.copy_from(ZEROS), "needs the host"),
        (array.copy_to_host, "needs the host"),
        (lambda: array.copy_from(x, stream=0), "pass the capturing stream"),
    ]:
        with pytest.raises(ValueError, match=words):
            refused()
    assert side.graph == []


def test_the_default_stream_is_refused_while_a_blocking_stream_is_captured(driver):
    array = nt.CudaArray(4, "f4", levels=2)
    driver.stream(blocking=True).graph = []
    with pytest.raises(nt.DriverError, match="pass the capturing stream"):
        array.generate_mipmaps()
    assert not driver.default.queue


def test_making_and_freeing_spare_a_capture(driver):
    array, side = nt.CudaArray(4, "f4"), driver.stream()
    nt.CudaArray((1024, 1024), "f4")
    side.graph = []
    nt.TextureSet([nt.Texture(array), nt.Texture(ZEROS)]), nt.Surface(array)
    driver.current.memory_manager.deallocations.clear()
    assert list(driver.arrays) == [array.handle] and not driver.objects and side.graph == []


def test_a_copy_polls_few_events_however_many_streams_are_busy(driver):
    array, x = nt.CudaArray(4, "f4"), Exported(driver, ZEROS)
    for _ in range(1000):
        array.copy_from(x, stream=driver.stream())
    assert driver.calls["cuEventQuery"] < 4000
