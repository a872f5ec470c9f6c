"""With two GPUs, each call runs on the right one or says that it cannot.

The stand-in fails a test that uses one GPU's stream, kernel or memory on the other.
"""

import copy
import importlib
import pickle
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal

import numbatex as nt
from numbatex.host.gpu import context
from numbatex.runtime.launching import Function
from numbatex.runtime.repeat_code import Code
from numbatex_tests.standin.libraries import MAKERS, Tensor, settled
from numbatex_tests.writes import doubled

DATA = np.arange(64, dtype="f4").reshape(8, 8) % 7
NDIMAGE = {
    "affine_transform": lambda module, x: module.affine_transform(
        x, np.array([[0.9, 0.1], [0.0, 0.8]])
    ),
    "map_coordinates": lambda module, x: module.map_coordinates(x, np.indices((8, 8)) * 0.7),
    "rotate": lambda module, x: module.rotate(x, 20, reshape=False),
    "shift": lambda module, x: module.shift(x, 0.5),
    "zoom": lambda module, x: module.zoom(x, 1.05),
    "spline_filter": lambda module, x: module.spline_filter(x, output="f4"),
    "spline_filter1d": lambda module, x: module.spline_filter1d(x, output="f4"),
}
#: Each takes ``device=``.
CONSTRUCTORS = {
    "CudaArray": lambda data, **more: nt.CudaArray(data.shape, "f4", **more),
    "to_cuda_array": partial(nt.to_cuda_array, levels=2),
    "Texture": nt.Texture,
    "Surface": nt.Surface,
    "prepare": nt.ndimage.prepare,
}
ELSEWHERE = r"on device 1, and the current device is 0.*cuda\.gpus\[1\]"


@nt.launcher
@cuda.jit
def double(source, out):
    out[...] = 2 * source


@pytest.fixture(params=MAKERS)
def on(request, driver):
    """Makes one library's array on a GPU. The libraries' streams on GPU 0 are not the default."""
    driver.current.torch, driver.current.cupy = driver.stream(), driver.stream()
    alive = []

    def make(device, data=DATA):
        with cuda.gpus[device]:
            alive.append(MAKERS[request.param](driver, data))
        return alive[-1]

    return make


def device_of(driver, array):
    return driver.device_of(settled(driver, array).ctypes.data)


@pytest.mark.parametrize("name", NDIMAGE)
def test_ndimage_runs_on_the_gpu_that_holds_its_input(driver, on, name):
    call = NDIMAGE[name]
    for device in (1, 1, 0, 0, 1):
        result = call(nt.ndimage, on(device))
        assert device_of(driver, result) == device and driver.stack == [0]
        assert_allclose(settled(driver, result), call(scipy.ndimage, DATA), atol=1e-4)


@pytest.mark.parametrize("data", [DATA, np.tile(DATA, (5, 6))], ids=["array", "texture"])
def test_a_prepared_input_takes_its_calls_to_its_gpu(driver, on, data):
    prepared = nt.ndimage.prepare(on(1, data), order=1)
    for _ in range(2):
        result = nt.ndimage.shift(prepared, 0.5)
        assert prepared.device == device_of(driver, result) == 1 and driver.stack == [0]
        assert_allclose(settled(driver, result), scipy.ndimage.shift(data, 0.5, order=1))


def test_a_host_input_goes_to_the_gpu_that_holds_the_output(driver, on):
    out = nt.ndimage.shift(DATA, 1, on(1), order=1)
    assert_array_equal(settled(driver, out), scipy.ndimage.shift(DATA, 1, order=1))


def test_ndimage_refuses_arguments_on_different_gpus(driver, on):
    with pytest.raises(ValueError, match=ELSEWHERE):
        nt.ndimage.shift(on(0), 1, on(1), order=1)
    with pytest.raises(ValueError, match=ELSEWHERE):
        nt.ndimage.map_coordinates(on(0), on(1, DATA[:2]), order=1)
    with pytest.raises(ValueError, match="device=0 disagrees with the input, which is on 1"):
        nt.ndimage.shift(on(1), 1, device=0)
    assert driver.stack == [0]


@pytest.mark.parametrize(
    "use",
    [
        lambda here, there: doubled(there, out=here),
        lambda here, there: doubled(here, out=there),
        lambda here, there: doubled(there, shape=DATA.shape),
        lambda here, there: double[1, 1](there, here),
        lambda here, there: double[1, 1](here, there),
        lambda here, there: nt.Texture(there),
        lambda here, there: nt.Texture.from_pitched(there),
        lambda here, there: nt.CudaArray(DATA.shape, "f4").copy_from(there),
        lambda here, there: nt.CudaArray(DATA.shape, "f4").copy_to(there),
        lambda here, there: nt.pitched_array(DATA.shape, "f4").copy_to_device(there),
    ],
)
def test_another_gpus_array_is_refused_even_after_a_call_of_the_same_form(driver, on, use):
    doubled(on(0), out=on(0)), double[1, 1](on(0), on(0))
    with pytest.raises(ValueError, match=ELSEWHERE):
        use(on(0), on(1))


def test_a_shader_and_a_launcher_serve_each_gpu_in_turn(driver, on):
    for device in (0, 1, 0):
        source, first, second = on(device), on(device), on(device)
        new = doubled(source, shape=DATA.shape, device=device)
        with cuda.gpus[device]:
            doubled(source, out=first)
            double[1, 1](source, second)
        for result in (new, first, second):
            assert_array_equal(settled(driver, result), 2 * DATA)


@pytest.mark.parametrize("name", CONSTRUCTORS)
def test_a_constructor_takes_another_gpus_array_if_it_is_told_to(driver, on, name):
    made = CONSTRUCTORS[name](on(1), device=1)
    assert made.device == 1 and driver.stack == [0]


def test_the_prefilter_runs_on_the_named_gpu(driver, on):
    assert device_of(driver, nt.interp.prefilter(on(1), device=1)) == 1


@pytest.mark.parametrize(
    "call",
    [
        *CONSTRUCTORS.values(),
        lambda data, device: nt.pitched_array(data.shape, "f4", device=device),
        lambda data, device: nt.ndimage.shift(data, 1, order=1, device=device),
        nt.interp.prefilter,
    ],
)
@pytest.mark.parametrize("by", ["keyword", "variable"])
def test_naming_a_gpu_makes_no_context_on_another(driver, monkeypatch, call, by):
    driver.stack, driver.contexts = [], set()
    if by == "variable":
        monkeypatch.setenv("NUMBATEX_DEVICE", "1")
    call(DATA, device=1 if by == "keyword" else None)
    assert driver.contexts == {1} and not driver.stack


def test_a_gpu_that_is_not_there_is_refused(driver):
    with pytest.raises(ValueError, match="device=2 is no GPU of this machine: pass 0 to 1"):
        nt.Texture(DATA, device=2)


@pytest.mark.parametrize(
    "use",
    [
        lambda tex, out: tex.handle,
        lambda tex, out: tex.array.copy_to_host(),
        lambda tex, out: nt.Texture(tex.array),
        lambda tex, out: nt.Surface(tex.array),
        lambda tex, out: nt.TextureSet([tex]),
        lambda tex, out: doubled(tex, out=out),
    ],
)
def test_an_object_works_only_while_its_gpu_is_current(driver, use):
    tex = nt.Texture(DATA, device=1)
    with pytest.raises(ValueError, match=ELSEWHERE):
        use(tex, Tensor(driver, DATA))
    with cuda.gpus[1]:
        use(tex, Tensor(driver, DATA))


def test_a_copy_stays_on_its_gpu_and_a_pickle_goes_to_the_current_one(driver):
    with cuda.gpus[1]:
        tex = nt.Texture(DATA)
        assert copy.deepcopy(tex).device == 1
        stored = pickle.dumps(tex)
    loaded = pickle.loads(stored)
    assert loaded.device == 0
    assert_array_equal(loaded.array.copy_to_host(), DATA)


def test_memory_is_freed_by_the_gpu_that_holds_it(driver):
    nt.CudaArray((1024, 1024), "f4", device=1)
    nt.free_unused()
    assert len(driver.arrays) == 1
    with cuda.gpus[1]:
        nt.free_unused()
    assert not driver.arrays


def test_the_limit_on_dynamic_shared_memory_only_rises_and_is_each_gpus_own(driver, monkeypatch):
    loads = []
    monkeypatch.setattr(context, "on_each_load", lambda kernel, opt_in: loads.append(opt_in))
    launchers = Function.of_kernel(7, None)
    launchers.allow_dynamic_shared(64 << 10, 1 << 20)
    nt.allow_dynamic_shared(double._kernel, 96 << 10)
    loads[0](7)
    launchers.allow_dynamic_shared(80 << 10, 1 << 20)
    assert driver.shared_limits == {(0, 7): 96 << 10}
    with cuda.gpus[1]:
        loads[0](7)
    assert driver.shared_limits[1, 7] == 96 << 10


@pytest.fixture
def routines():
    """It comes before ``driver``, which puts a stand-in in PyTorch's place."""
    pytest.importorskip("torch")
    return importlib.import_module("numbatex.torch.routines")


def test_grid_sample_runs_on_the_gpu_that_holds_its_tensors(routines, driver, monkeypatch):
    monkeypatch.setattr(routines, "_address_of", Tensor.data_ptr)
    monkeypatch.setattr("numbatex.torch.spaces.torch_dtype", np.dtype)
    driver.current.torch = driver.stream()
    image = np.arange(1, 65, dtype="f4").reshape(1, 1, 8, 8)
    grid = np.float32([[-1, -1], [1, -1], [1, 1]]).reshape(1, 1, 3, 2)
    options = routines.Options("bilinear", "zeros", align_corners=True)
    for device in (1, 0):
        with cuda.gpus[device]:
            given = Tensor(driver, image), Tensor(driver, grid)
        sample = routines._OnGpu(("sample",), options, device)
        for _ in range(2):
            (result,) = sample(*given)
            assert device_of(driver, result) == device and driver.stack == [0]
            assert result.values.ravel().tolist() == [1, 8, 64]


def test_grid_samples_repeat_serves_only_its_own_gpu_and_alignment(routines, driver, monkeypatch):
    monkeypatch.setattr(routines, "_address_of", Tensor.data_ptr)
    monkeypatch.setattr("numbatex.torch.spaces.torch_dtype", np.dtype)
    rows = Tensor(driver, np.arange(18, dtype="f4").reshape(2, 1, 3, 3))
    first, second, grid = rows[:1], rows[1:], Tensor(driver, np.zeros((1, 1, 1, 2), "f4"))
    routine = routines._OnGpu(("sample",), routines.Options("nearest", "zeros", True), 0)
    routine(first, grid)
    code = Code()
    (result,) = routines.write_call(code, routine, code.unpacked("arguments", 2), first, 1)
    code.add(f"return {result}")
    repeat = code.function()
    assert repeat((second, grid), None) is NotImplemented
    with cuda.gpus[1]:
        assert repeat((first, grid), None) is NotImplemented
    first.values[...] = 7
    samples = repeat((first, grid), None)
    driver.run_all()
    assert samples.values.item() == 7
