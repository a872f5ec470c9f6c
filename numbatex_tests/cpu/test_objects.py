"""``device=``, and objects on the CPU beside those on a GPU."""

import copy
import pickle
import threading

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import numbatex as nt
from numbatex.runtime import threads
from numbatex_tests.support import SIMULATED, run_python

DATA = np.arange(32, dtype=np.float32).reshape(4, 8)
MAKERS = {
    "CudaArray": lambda **where: nt.CudaArray(3, "f4", **where),
    "to_cuda_array": lambda **where: nt.to_cuda_array(DATA, **where),
    "Texture": lambda **where: nt.Texture(DATA, levels="all", normalized_coords=True, **where),
    "Surface": lambda **where: nt.Surface(DATA, **where),
    "TextureSet": lambda **where: nt.TextureSet([nt.Texture(DATA, **where)]),
    "pitched": lambda **where: nt.Texture.from_pitched(
        nt.pitched_array((2, 3), "u1", **where), **where
    ),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_copies_keep_their_device_and_pickles_follow_the_environment(make, device, monkeypatch):
    made = make()
    assert (made.device == "cpu") == (device == "cpu")
    assert make(device="cpu").device == "cpu"
    assert pickle.loads(pickle.dumps(make(device="cpu"))).device == made.device
    monkeypatch.setenv("NUMBATEX_DEVICE", "cuda" if device == "cpu" else "cpu")
    assert copy.deepcopy(made).device == make(device=made.device).device == made.device
    monkeypatch.delenv("NUMBATEX_DEVICE")
    assert pickle.loads(pickle.dumps(made)).device == (0 if SIMULATED else made.device)


def test_an_object_over_an_array_is_on_its_device():
    array = nt.to_cuda_array(DATA, device="cpu")
    assert nt.Texture(array).device == nt.Surface(array, device="cpu").device == "cpu"
    assert type(nt.interp.prefilter(array)) is np.ndarray
    with pytest.raises(ValueError, match="disagrees with the array, which is on 'cpu'"):
        nt.Texture(array, device="cuda")


def test_numpy_arrays_are_read_in_place():
    data = DATA.copy()
    plane = nt.Texture.from_pitched(data, device="cpu")
    line = nt.Texture.from_linear(data[0], device="cpu")
    data[0, 1] = -5
    assert plane[0, 1] == line[1] == nt.TextureSet([line])[0][1] == -5


def test_prefilter():
    expected = ndimage.spline_filter(DATA, mode="grid-wrap")
    assert_allclose(nt.interp.prefilter(DATA, address="wrap", device="cpu"), expected, atol=1e-4)


@pytest.mark.backend
def test_copies_between_the_devices():
    gpu, cpu = nt.to_cuda_array(DATA), nt.CudaArray((5, 8), "f4", device="cpu")
    cpu.copy_from(gpu, origin=(1, 0))
    cpu.copy_to(gpu, origin=(0, 0))
    assert_array_equal(gpu.copy_to_host(), np.vstack([0 * DATA[0], DATA[:3]]))
    with pytest.raises(ValueError, match="make a set for each device"):
        nt.TextureSet([nt.Texture(gpu), nt.Texture(cpu)])
    with pytest.raises(ValueError, match="device=99 is no GPU"):
        nt.CudaArray(1, "f4", device=99)


@pytest.mark.gpu
def test_a_gpus_arrays_and_streams_are_refused():
    with pytest.raises(TypeError, match="Copy the array to the host first"):
        nt.Texture(numba.cuda.to_device(DATA), device="cpu")
    with pytest.raises(ValueError, match="does not apply on the CPU"):
        nt.Texture(DATA, device="cpu", stream=numba.cuda.stream())


def test_unknown_devices(monkeypatch):
    with pytest.raises(TypeError, match=r'device=1\.5 is not known: use "cuda", "cpu"'):
        nt.CudaArray(1, "f4", device=1.5)
    monkeypatch.setenv("NUMBATEX_DEVICE", "gpu")
    with pytest.raises(ValueError, match="NUMBATEX_DEVICE='gpu' is not known"):
        nt.CudaArray(1, "f4")


@pytest.mark.sampled(0)
def test_it_needs_no_driver_and_costs_nothing_until_it_is_used():
    source = """
    import sys, numbatex as nt
    ours = [name for name in sys.modules if name.startswith("numbatex")]
    print([name for name in ours if "njit" in name or "cpu" in name or "model" in name])
    print(nt.shader(lambda at, tex: tex[at])(nt.Texture([1, 2], dtype="u1"), shape=2))
    """
    settings = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0", "NUMBATEX_DEVICE": "cpu"}
    assert run_python(source, **settings) == "[]\n[1 2]"


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
@pytest.mark.parametrize("count", [1, 2])
def test_work_is_shared_among_as_many_threads_as_numba_is_set_to(count):
    together, pieces, before = threading.Barrier(count), {}, numba.get_num_threads()

    def work(start, stop):
        if threading.get_ident() not in pieces:
            together.wait(30)
        pieces.setdefault(threading.get_ident(), []).extend(range(start, stop))

    numba.set_num_threads(count)
    try:
        threads.in_pieces(work, 1000)
    finally:
        numba.set_num_threads(before)
    assert len(pieces) == count
    assert sorted(i for piece in pieces.values() for i in piece) == list(range(1000))


@pytest.mark.compiler
def test_a_trap_in_any_thread_of_a_shader_raises():
    surf = nt.Surface(nt.CudaArray(4, "f4", device="cpu"))
    read = nt.shader(lambda at, s: nt.surf1Dread(s, 16 * (at[0] == 900_000)))
    with pytest.raises(IndexError, match="out of bounds"):
        read(surf, shape=10**6)


def test_threads_that_fetch_for_the_first_time_together_share_one_model():
    """Each would otherwise load its own, and all but one would be freed while they ran."""
    source = """
    import threading
    from concurrent.futures import ThreadPoolExecutor
    from numbatex.model.entry import fetch_entry
    together = threading.Barrier(4)
    def address(_):
        together.wait()
        return fetch_entry(True, True).address
    print(len(set(ThreadPoolExecutor(4).map(address, range(4)))))
    """
    assert run_python(source) == "1"


def test_short_work_takes_fewer_threads_while_other_work_is_under_way(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)

    def pieces(count):
        found = []
        threads.in_pieces(lambda *piece: found.append(piece), count, least=10)
        return sorted(found)

    within = []
    threads.in_pieces(lambda *_: within.extend([pieces(100), pieces(1600)]), 2, most_threads=1)
    assert within == [[(0, 100)], [(start, start + 100) for start in range(0, 1600, 100)]]
    assert pieces(100) == [(0, 50), (50, 100)]
