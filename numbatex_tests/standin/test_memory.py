"""What is held back stays within its bound, and nothing is freed while it may be in use."""

import weakref

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.standin.libraries import CupyArray, Exported, Tensor

MIB = 1 << 20
PLANE = np.zeros((1024, 1024), "f4")


def assert_within_bound(driver, in_use, object_bytes):
    """One more object is allowed for, as the free memory has changed since the bound was kept."""
    free = driver.capacity - driver.used
    assert driver.used - in_use <= 2 * object_bytes + (free + object_bytes) / 8 + 5 * MIB


def test_queued_sources_do_not_starve_their_library(driver):
    driver.capacity, array = 100 * MIB, nt.CudaArray(PLANE.shape, "f4")
    for step in range(60):
        array.copy_from(Tensor(driver, PLANE + step))
        assert_within_bound(driver, PLANE.nbytes, PLANE.nbytes)
    assert (array.copy_to_host() == 59).all()


@pytest.mark.parametrize("kind", [Tensor, CupyArray, Exported])
def test_a_slice_that_is_read_in_place_counts_as_its_whole_allocation(driver, kind):
    driver.capacity = 100 * MIB
    for _ in range(60):
        with nt.Texture.from_pitched(kind(driver, PLANE)[:8, 64:]):
            pass
        assert_within_bound(driver, 0, PLANE.nbytes)


def test_the_bound_follows_the_free_memory(driver):
    driver.capacity, side = 1000 * MIB, driver.stream()
    driver.memory[1] = np.broadcast_to(np.uint8(0), 950 * MIB)  # Another library holds this.
    for _ in range(40):
        nt.Texture(Tensor(driver, PLANE), stream=side)
        assert_within_bound(driver, 950 * MIB, PLANE.nbytes)


def test_dropping_many_arrays_keeps_the_bound_with_no_further_call(driver):
    driver.capacity = 100 * MIB
    arrays = [nt.CudaArray(PLANE.shape, "f4") for _ in range(20)]
    del arrays
    assert_within_bound(driver, 0, PLANE.nbytes)


def test_within_the_bound_nothing_waits(driver):
    driver.capacity, volume = 20 * MIB, Tensor(driver, np.zeros((4096, 1024), "f4"))
    driver.default.add(lambda: None)
    for row in range(100):  # One allocation counts once, however many slices of it are held.
        nt.Texture.from_pitched(volume[row : row + 1, 64:])
    assert driver.default.queue and len(driver.objects) == 100


@pytest.mark.parametrize("freeing_waits", [True, False])
def test_a_handle_outlives_the_work_that_was_queued_before_it_closed(driver, freeing_waits):
    driver.freeing_waits, seen = freeing_waits, []
    for _ in range(2):
        with nt.Texture(PLANE) as tex:
            driver.stream().add(lambda handle=tex.handle: seen.append(handle in driver.objects))
        nt.free_unused()
    assert seen == [True, True] and not driver.objects and not driver.arrays
    assert driver.calls["cuModuleLoadData"] == 1
    assert driver.calls["cuCtxSynchronize"] == (0 if freeing_waits else 2)


def test_small_handles_do_not_pile_up_without_end(driver):
    array = nt.CudaArray(1, "f4")
    for _ in range(5000):
        nt.Surface(array)
    assert len(driver.objects) < 2100


def test_a_slow_stream_does_not_keep_the_finished_sources_of_others(driver):
    array, slow, alive = nt.CudaArray(1, "f4"), driver.stream(), []
    array.copy_from(Exported(driver, PLANE[0, :1]), stream=slow)
    for _ in range(300):
        array.copy_from(source := Exported(driver, PLANE[0, :1]))
        alive.append(weakref.ref(source))
        driver.default.run()
    assert slow.queue and sum(ref() is not None for ref in alive) < 100


def test_a_failed_allocation_frees_what_is_held_back_and_tries_again(driver):
    driver.capacity = 7 * MIB
    for _ in range(3):
        kept = None
        kept = nt.to_cuda_array(PLANE)
    with pytest.raises(MemoryError, match="takes 4194304 bytes"):
        nt.to_cuda_array(PLANE)
    assert list(driver.arrays) == [kept.handle]
