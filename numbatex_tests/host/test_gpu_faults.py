"""Objects on a real GPU stay safe whatever happens around them."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from cuda.bindings import driver as cu
from numba import cuda

import numbatex as nt
from numbatex.host.contexts import gpu_context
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

    def tracked(self, reaper, destroy, handle, *rest):
        token = object()
        live.add(token)
        original(self, reaper, lambda handle: (live.remove(token), destroy(handle)), handle, *rest)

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
    assert gpu_context().gpu.reaper.retired
    cuda.current_context().memory_manager.deallocations.clear()
    assert not gpu_context().gpu.reaper.retired


def test_an_array_over_4_gib_has_the_right_last_texel():
    if cuda.current_context().get_memory_info().free < 10 * 2**30:
        pytest.skip("needs 10 GiB of device memory")
    shape = (1040, 1024, 1024)
    source = cuda.device_array(shape, np.float32)
    source[-1:].copy_to_device(np.arange(2**20, dtype=np.float32).reshape(1, 1024, 1024))
    tex = nt.Texture(source)
    assert each("t[1039, 1023, 1023]", t=tex) == 2**20 - 1
    assert tex.array.copy_to(np.empty((1, 1, 1)), origin=(1039, 1023, 1023)) == 2**20 - 1


def test_linear_memory_up_to_its_limit():
    if cuda.current_context().get_memory_info().free < 6 * 2**30:
        pytest.skip("needs 6 GiB of device memory")
    count = min(nt.limits().texture["linear"][0], nt.limits().linear_bytes // 4)
    memory = cuda.device_array(count, np.float32)
    memory[-1] = 7
    fetches = "(t[n - 1], t[n], t.shape[0])"
    assert each(fetches, 3, t=nt.Texture.from_linear(memory), n=count).tolist() == [[7, 0, count]]


def test_a_3d_array_of_the_alternate_depth():
    depth = nt.limits().alternate_3d[0]
    data = np.arange(depth * 32 * 32, dtype=np.int32).reshape(depth, 32, 32)
    tex = nt.Texture(cuda.to_device(data))
    assert each("(t[n - 1, 31, 31], t.shape[0])", 2, t=tex, n=depth).tolist() == [
        [data.size - 1, depth]
    ]
    assert np.array_equal(tex.array.copy_to(cuda.device_array_like(data)).copy_to_host(), data)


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
    monkeypatch.setattr("numbatex.host.gpu.current.current_ordinal", lambda: 1)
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
    "trap": """
surf = nt.Surface(data)
cuda.jit(lambda surf: nt.surf2Dwrite(1, surf, 4000, 0))[1, 1](surf)
try:
    cuda.synchronize()
except Exception:
    pass
said = []
for use in (lambda: surf.handle, lambda: nt.Texture(data), nt.free_unused):
    try:
        use()
    except nt.DriverError as error:
        said.append('surface access' in str(error))
print('ok' if said == [True] * 3 else said, flush=True)
os._exit(0)""",
    "other context": """
from cuda.bindings import driver as cu
tex, said = nt.Texture(data), []
cu.cuCtxCreate(*[None][: cu.CUDA_VERSION >= 13000], 0, 0)
for use in (lambda: tex.handle, lambda: nt.Texture(data)):
    try:
        use()
    except nt.DriverError as error:
        said.append('primary' in str(error))
cu.cuCtxPopCurrent()
print('ok' if said == [True] * 2 and tex.handle else said)""",
    "pool": """
import multiprocessing
kernel = cuda.jit(lambda tex: None)
def read(tex): return tex.array.copy_to_host()
def launch(tex): kernel[1, 1](tex)
def allocate(tex): cuda.device_array(1)
tex, said = nt.Texture(data), []
for function in (read, launch, allocate):
    with multiprocessing.get_context('fork').Pool(1) as pool:
        try:
            pool.map_async(function, [tex]).get(60)
        except Exception as error:
            said.append('spawn' in str(error))
print('ok' if said == [True] * 3 else said)""",
    "ndimage in a worker": """
import multiprocessing
def shifted(image): return nt.ndimage.shift(image, 1, order=1).tolist()
here = shifted(data)
with multiprocessing.get_context('fork').Pool(1) as pool:
    print('ok' if pool.map_async(shifted, [data]).get(120) == [here] else 'differs')""",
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


def test_this_gpu_passes_both_trials_during_a_capture(tmp_path):
    """Every GPU that the suite has run on gathers from anywhere, and waits within cuMemFree."""
    source = """
from cuda.bindings import driver as cu
from numbatex.host.gpu import gathers
from numbatex.host.gpu.context import current_context
from numbatex.runtime.driver import call
gathers.KNOWN_TO_WORK.clear()
context, stream = current_context(), call(cu.cuStreamCreate, 1)
call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
print(nt.Texture(data[None], layered=True)._description.may_gather)
nt.free_unused()
call(cu.cuStreamEndCapture, stream)
print(context.gpu.reaper._wait._freeing_waits)
"""
    assert run_python(PRELUDE + source, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["True", "True"]
