"""Importing numbatex is all the set-up there is, and it costs nothing else."""

from importlib import metadata

import pytest

import numbatex as nt
from numbatex_tests.support import HAS_GPU, MLIR, run_python

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}
needs_mlir = pytest.mark.skipif(not MLIR, reason="needs NUMBATEX_TEST_COMPILER=mlir")


@pytest.mark.compiler
def test_it_loads_no_optional_package():
    source = """
    import sys, numbatex
    optional = "numba_cuda_mlir", "cupy", "torch", "jax", "numbatex.model", "numbatex.kernels"
    print([name for name in optional if name in sys.modules])
    """
    assert run_python(source) == "[]"


@pytest.mark.gpu
def test_it_creates_no_context():
    source = """
    import numbatex
    from cuda.bindings import driver
    driver.cuInit(0)
    print(driver.cuDevicePrimaryCtxGetState(0)[2])
    """
    assert run_python(source) == "0"


@pytest.mark.sampled(0)
@pytest.mark.compiler
def test_numpy_is_left_as_it_was_found():
    source = """
    import numpy as np
    before = dict(vars(np))
    import numbatex, numba.cuda.np.arrayobj
    print(vars(np).get("row_stack") is before.get("row_stack"))
    """
    assert run_python(source) == "True"


def test_the_entry_point_registers():
    try:
        (entry,) = metadata.distribution("numbatex").entry_points.select(group="numba_extensions")
    except metadata.PackageNotFoundError:
        pytest.skip("needs numbatex installed")
    assert (entry.name, entry.load()) == ("init", nt.compilers.register_njit)


@pytest.mark.compiler
def test_with_no_gpu_the_cpu_is_the_default_and_asking_for_cuda_names_each_way_out():
    source = """
    import numbatex as nt
    assert nt.CudaArray((1,), "f4").device == "cpu"
    try:
        nt.CudaArray((1,), "f4", device="cuda")
    except nt.DriverError as error:
        print(error)
    """
    message = run_python(source, **NO_GPU)
    assert "NVIDIA GPU" in message
    assert "NUMBA_ENABLE_CUDASIM=1" in message
    assert "NUMBATEX_DEVICE=cpu" in message


@pytest.mark.sampled(0)
@pytest.mark.compiler
def test_the_self_check():
    source = "import runpy; runpy.run_module('numbatex', run_name='__main__')"
    assert run_python(source, **NO_GPU).endswith("to PTX instead: OK")
    simulator = {} if HAS_GPU else {"NUMBA_ENABLE_CUDASIM": "1"}
    assert run_python(source, **simulator).endswith("gave 15.0: OK")


@pytest.mark.sampled(0)
@pytest.mark.compiler
@pytest.mark.parametrize(
    ("module", "function", "library"),
    [
        ("runtime", "getLocalRuntimeVersion", "libcudart.so.13"),
        ("nvrtc", "nvrtcGetSupportedArchs", "libnvrtc"),
    ],
)
def test_a_missing_cuda_library_names_the_extra_to_install(module, function, library):
    source = f"""
    import runpy
    from cuda.bindings import {module}
    def missing(*arguments):
        raise RuntimeError('Failure finding "{library}"')
    {module}.{function} = missing
    try:
        runpy.run_module("numbatex", run_name="__main__")
    except (ImportError, SystemExit) as error:
        print(error)
    """
    assert 'pip install ".[cu13]"' in run_python(source, **NO_GPU)


ORDERS = ["numbatex, numba_cuda_mlir.cuda", "numba_cuda_mlir.cuda, numbatex"]


@needs_mlir
@pytest.mark.parametrize("order", ORDERS)
def test_both_compilers_in_one_process_in_either_order(order):
    source = f"""
    import {order}
    import numba.cuda, numpy as np
    from numbatex_tests.compile.support import compile_ptx
    from numbatex_tests.support import types

    def kernel(tex, out):
        out[0] = numbatex.tex1D(tex, 0.5)

    texture = numbatex.texture_type("1d", "f4")
    print("tex.1d" in compile_ptx(kernel, (texture, types.float32[::1])))
    print("tex.1d" in numba.cuda.compile_ptx(kernel, (texture, numba.float32[::1]), cc=(9, 0))[0])
    """
    assert run_python(source).split() == ["True", "True"]


@needs_mlir
@pytest.mark.gpu
def test_both_compilers_sample_one_texture():
    import numba.cuda
    import numba_cuda_mlir.cuda

    def kernel(tex, i, out):
        out[i] = tex[i]

    tex = nt.Texture([3, 4], dtype="f4")
    for i, compiler in enumerate((numba.cuda, numba_cuda_mlir.cuda)):
        out = compiler.device_array(2)
        compiler.jit(kernel)[1, 1](tex, i, out)
        assert out.copy_to_host()[i] == 3 + i
