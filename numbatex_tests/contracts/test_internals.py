"""Each internal that numbatex leans on. A failure here names what a new release has changed."""

import importlib
import inspect
from unittest import mock

import numba
import numpy as np
import pytest

import numbatex as nt
from numbatex.compilers import contracts
from numbatex.compilers.dialect import dialect_of
from numbatex_tests.support import MLIR, cuda, run_python

PACKAGE = "numba_cuda_mlir.numba_cuda" if MLIR else "numba.cuda"
BACKEND = "numbatex.compilers.mlir" if MLIR else "numbatex.compilers.numba_cuda"
BOTH = [
    "types:EnumMember",
    "types:NamedUniTuple.unify",
    "types:Function.get_call_type",
    "types:Function.get_impl_key",
    "typing.typeof:typeof_impl.register",
    "typing.typeof:Purpose.constant",
    "typing.templates:AttributeTemplate",
    "core.rewrites:register_rewrite",
    "core.compiler_lock:global_compiler_lock",
    "core.ir:FunctionIR.get_definition",
    "core.ir_utils:build_definitions",
    "core.ir:Scope.redefine",
    "np.numpy_support:from_dtype",
]
NUMBA_CUDA = [
    "typing.templates:builtin_registry",
    "extending:core_models.PrimitiveModel",
    "extending:lower_builtin",
    "dispatcher:_Kernel._prepare_args",
    "dispatcher:CUDADispatcher.add_overload",
    "dispatcher:CUDADispatcher.call",
    "dispatcher:CUDADispatcher.specialize",
    "codegen:CUDACodeLibrary.get_cufunc",
    "cudadrv.driver:Driver._detect_fork",
    "cudadrv.driver:_PendingDeallocs.clear",
    "cudadrv.driver:_PendingDeallocs.is_disabled",
    "cudadrv.devicearray:DeviceNDArray.copy_to_device",
]
NUMBA_CUDA_MLIR = [
    "extending:typing_registry",
    "extending:lowering_registry.lower_cast",
    "extending:refresh_registries",
    "descriptor:_ArgMarshaller",
    "descriptor:_flatten_arg",
    "mlir_lowering:MLIRLower._get_shared_memory_base",
    "lowering_utilities:byte_array_view",
    "array_storage:ArrayStorageLayout",
    "numba_cuda.core.sigutils:normalize_signature",
]
SIMULATOR = [
    "kernel:BlockManager.run",
    "kernel:BlockThread.syncthreads",
    "kernel:FakeCUDAKernel.__getitem__",
    "kernel:_kernel_context",
    "kernelapi:FakeCUDAShared.array",
    "kernelapi:FakeCUDAAtomic.add",
    "cudadrv.devicearray:FakeCUDAArray.__setitem__",
]


def rows(package, names, mark):
    return [pytest.param(f"{package}.{name}", marks=mark) for name in names]


@pytest.mark.parametrize(
    "name",
    rows(PACKAGE, BOTH, pytest.mark.compiler)
    + rows("numba.cuda", NUMBA_CUDA, pytest.mark.compiler)
    + rows("numba_cuda_mlir", NUMBA_CUDA_MLIR * MLIR, pytest.mark.compiler)
    + rows("numba.cuda.simulator", SIMULATOR, pytest.mark.simulator),
)
def test_the_internal_is_there(name):
    module, path = name.split(":")
    *owners, last = path.split(".")
    owner = importlib.import_module(module)
    for attribute in owners:
        owner = getattr(owner, attribute)
    assert hasattr(owner, last)


@pytest.mark.compiler
def test_the_launcher_passes_a_handle_as_one_integer_and_asks_if_it_is_open(monkeypatch):
    check = importlib.import_module(BACKEND).check_contracts
    check()
    monkeypatch.setattr(contracts.Probe, "value", contracts.Probe.NUMBER)
    with pytest.raises(contracts.BrokenContractError, match="one checked integer"):
        check()


@pytest.mark.compiler
@pytest.mark.skipif(MLIR, reason="numba-cuda-mlir checks a bare signature by itself")
@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: (1, a)], ids=["alone", "in a tuple"])
def test_a_bare_signature_is_checked_before_the_launch(wrap):
    kernel, launches = cuda.jit(lambda tex: None), []
    signature = (numba.typeof(wrap(contracts.Probe())),)
    kernel.overloads[signature] = mock.Mock(launch=lambda *_: launches.append(1))
    kernel.overloads[signature].launch_config_sensitive, kernel._specialized = False, True
    kernel[1, 1](wrap(contracts.Probe()))
    other = contracts.Probe()
    other._description = other._description._replace(dtype_name="uint8")
    with pytest.raises(TypeError, match=r"for texture\(1d, float32.* got .*texture\(1d, uint8"):
        kernel[1, 1](wrap(other))
    assert launches == [1]


@pytest.mark.simulator
def test_the_simulators_votes_go_through_syncthreads():
    thread = importlib.import_module("numba.cuda.simulator.kernel").BlockThread
    for vote in (thread.syncthreads_count, thread.syncthreads_and, thread.syncthreads_or):
        assert "self.syncthreads()" in inspect.getsource(vote)


def test_typeof_gives_the_handles_type_and_not_int64():
    assert numba.typeof(contracts.Probe()) == nt.texture_type("1d", np.float32)
    ours = dialect_of(PACKAGE)
    assert isinstance(ours.module("typing.typeof").typeof(contracts.Probe()), ours.HandleType)


@pytest.mark.sampled(0)
@pytest.mark.compiler
def test_a_broken_contract_refuses_handles_and_names_the_versions_that_work():
    breakage = (
        "import numba_cuda_mlir.lowering_utilities as owner; del owner.byte_array_view"
        if MLIR
        else "from numba.cuda.dispatcher import CUDADispatcher as owner; del owner.specialize"
    )
    source = f"""
    import {cuda.__name__}
    {breakage}
    from numbatex.compilers.contracts import Probe
    from {PACKAGE}.typing.typeof import typeof
    try:
        typeof(Probe())
    except RuntimeError as error:
        print(error)
    """
    name = "numba-cuda-mlir" if MLIR else "numba-cuda"
    assert f"pip install '{name}{contracts.WORKING_VERSIONS[name]}'" in run_python(source)
