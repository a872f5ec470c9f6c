"""Objects on a real GPU stay safe whatever happens around them."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver as cu
from numba import cuda

import numbatex as nt
from numbatex.host.contexts import current_context
from numbatex.spec.limits import H100
from numbatex_tests.host.gpu_support import non_blocking_stream
from numbatex_tests.support import each, run_python

pytestmark = pytest.mark.gpu
PRELUDE = """
import os, threading, numpy as np, numbatex as nt
from numba import cuda
data = np.ones((64, 64), 'f4')
"""


@cuda.jit
def fetch_when_released(tex, gate, out):
    for _ in range(20_000):  # It gives up after a while, so that a failure cannot hang.
        if cuda.atomic.add(gate, 0, 0):
            out[0] = tex[0]
            return
        cuda.nanosleep(1_000_000)


@pytest.mark.parametrize("kind", ["array", "linear"])
def test_closing_under_a_running_kernel_neither_waits_nor_disturbs_it(kind):
    data, stream = np.full(4, 7, np.float32), non_blocking_stream()
    gate, out = cuda.mapped_array(1, np.int32), cuda.to_device(np.zeros(1))
    gate[0] = 0
    tex = nt.Texture(data) if kind == "array" else nt.Texture.from_linear(cuda.to_device(data))
    nt.CudaArray((1,), np.uint8)
    nt.free_unused()
    with cuda.defer_cleanup():
        fetch_when_released[1, 1, stream](tex, gate, out)
        tex.close()
        for _ in range(100):
            nt.Texture(np.zeros((256, 256), np.float32))
        still_running = cu.cuStreamQuery(stream.handle)[0] == cu.CUresult.CUDA_ERROR_NOT_READY
        gate[0] = 1
        stream.synchronize()
    assert still_running
    assert out.copy_to_host()[0] == 7


def test_threads_that_make_and_drop_textures_free_them_all(monkeypatch):
    from numbatex.host.gpu import resources

    nt.free_unused()
    live, original = set(), resources.Owned.__init__

    def tracked(self, context, destroy, handle, *rest):
        token = object()
        live.add(token)
        original(self, context, lambda handle: (live.remove(token), destroy(handle)), handle, *rest)

    def churn(value):
        for _ in range(1000):
            tex = nt.Texture(np.full((8, 8), value, np.float32))
        return tex.array.copy_to_host()[7, 7], len(live)

    monkeypatch.setattr(resources.Owned, "__init__", tracked)
    with ThreadPoolExecutor(8) as pool:
        values, pending = zip(*pool.map(churn, range(8)))
    assert values == tuple(range(8))
    assert max(pending) < 2200
    nt.free_unused()
    assert not live


def test_threads_copy_from_device_arrays_at_once():
    def copies(value):
        array, source = nt.CudaArray((8,), np.float32), cuda.to_device(np.full(8, value, "f4"))
        for _ in range(300):
            array.copy_from(source)
        return array.copy_to_host()[7]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(copies, range(8))) == list(range(8))


def test_a_texture_lets_go_of_its_device_source():
    source = cuda.to_device(np.ones(4, np.float32))
    tex, alive = nt.Texture(source), weakref.ref(source)
    del source
    assert alive() is None
    assert tex.array.copy_to_host().all()


def test_closed_textures_do_not_hoard_the_arrays_that_they_read_in_place(monkeypatch):
    monkeypatch.setattr(current_context().reaper, "_most_bytes", 10 * 4096)
    alive = []
    with cuda.defer_cleanup():
        for _ in range(100):
            source = cuda.device_array(1024, np.float32)
            nt.Texture.from_linear(source).close()
            alive.append(weakref.ref(source))
    assert sum(ref() is not None for ref in alive) <= 12


def test_dropped_arrays_are_freed_before_memory_runs_out():
    free = cuda.current_context().get_memory_info().free
    shape = (int(free * 0.4) // 2**24, 2048, 2048)
    if shape[0] > nt.limits().texture["3d"][0]:
        pytest.skip("the GPU has too much memory for one array to fill")
    for _ in range(4):
        nt.CudaArray(shape, np.float32)
    assert each("t[0]", t=nt.Texture(np.ones(1, np.float32))) == 1
    nt.free_unused()


def test_numbas_own_flush_frees_dropped_arrays():
    nt.Texture(np.ones(1, np.float32))
    assert current_context().reaper.retired
    cuda.current_context().memory_manager.deallocations.clear()
    assert not current_context().reaper.retired


def test_an_array_over_4_gib_has_the_right_last_texel():
    if cuda.current_context().get_memory_info().free < 10 * 2**30:
        pytest.skip("needs 10 GiB of device memory")
    shape = (1040, 1024, 1024)
    source = cuda.device_array(shape, np.float32)
    source[-1:].copy_to_device(np.arange(2**20, dtype=np.float32).reshape(1, 1024, 1024))
    tex = nt.Texture(source)
    assert each("t[1039, 1023, 1023]", t=tex) == 2**20 - 1
    assert tex.array.copy_to(np.empty((1, 1, 1)), origin=(1039, 1023, 1023)) == 2**20 - 1


def test_the_simulators_limits_are_an_h100s():
    if "H100" not in nt.limits().name and "H200" not in nt.limits().name:
        pytest.skip("needs an H100 or an H200")
    assert replace(nt.limits(), name=H100.name) == H100


@pytest.mark.parametrize("geometry", ["cubemap_layered", "2d_layered"])
def test_the_most_layers_can_be_allocated(geometry):
    most = nt.limits().texture[geometry]
    array = nt.CudaArray((*most[:-2], 1, 1), np.uint8, layered=True, cubemap=len(most) == 4)
    assert each("s.shape[0]", s=nt.Surface(array)) == most[0]


def test_a_handle_under_another_device_raises(monkeypatch):
    tex = nt.Texture(np.ones(1, np.float32))
    identity = cu.cuCtxGetId
    monkeypatch.setattr(
        cu, "cuCtxGetId", lambda given: (0, -1) if given is None else identity(given)
    )
    monkeypatch.setattr("numbatex.host.gpu.context.current", lambda: SimpleNamespace(device=1))
    with pytest.raises(ValueError, match="on device 0, and the current device is 1"):
        each("t[0]", t=tex)


def test_subscripts_on_the_host_point_to_kernels():
    with pytest.raises(TypeError, match=r"only inside a @cuda\.jit kernel"):
        nt.Texture(np.ones(1, np.float32))[0]


SCRIPTS = {
    "exit": "kept = nt.TextureSet([nt.Texture(data)]); nt.Surface(data); print('ok')",
    "thread": """
held = [nt.Texture(data)]
worker = threading.Thread(target=held.clear); worker.start(); worker.join()
nt.free_unused(); print('ok')""",
    "late thread": """
def late():
    threading.main_thread().join()
    print('ok' if nt.to_cuda_array(np.ones((2048, 2048), 'f4')).copy_to_host().all() else 'no')
nt.Texture(data)
threading.Thread(target=late).start()""",
    "close": """
old, dropped = nt.Texture(data), nt.Texture(data)
del dropped
cuda.close()
try:
    old.handle
except nt.ClosedError:
    old.close()
    print('ok')""",
    "fork": """
tex = nt.Texture(data)
if not os.fork():
    try:
        tex.handle
    except nt.ClosedError:
        del tex
        os._exit(0)
    os._exit(1)
assert os.wait()[1] == 0 and tex.array.copy_to_host().all()
print('ok')""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_process_survives(name):
    assert run_python(PRELUDE + SCRIPTS[name]) == "ok"
