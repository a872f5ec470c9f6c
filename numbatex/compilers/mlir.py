"""The back end for numba-cuda-mlir. It is loaded when that compiler is."""

import importlib
import inspect
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from numba import cuda

from numbatex.compilers import contracts, mlir_repairs, numba_types, rows
from numbatex.compilers.dialect import dialect_of
from numbatex.compilers.frontend import Backend, Frontend, Lowering, bound
from numbatex.handle import Closable, Handle, not_an_argument

_PACKAGE = "numba_cuda_mlir.numba_cuda"


def _argument(builder: Any, given: Any) -> tuple[Any, Any]:
    """The type and the value of a variable, of a constant subscript or of a default."""
    if isinstance(given, DIALECT.types.Omitted):
        return given, None
    if isinstance(given, DIALECT.ir.Var):
        return builder.get_numba_type(given), builder.load_var(given)
    return typeof.typeof(given), given


class NumbaCudaMLIR(Backend):
    def __init__(self) -> None:
        self.dialect, self.typing_registry = DIALECT, extending.typing_registry
        self.lowerings = extending.lowering_registry
        extending.register_model(DIALECT.HandleType)(models.EnumMemberModel)
        extending.register_model(DIALECT.TexelType)(models.UniTupleModel)

    def lower_call(self, function: Any, patterns: Sequence[Any], lowering: Lowering) -> None:
        @self.lowerings.lower(function, *patterns)
        def lower(builder: Any, target: Any, args: Any, kws: Any) -> None:
            if inspect.isfunction(function):
                args = bound(function, args, dict(kws), DIALECT.types.Omitted)
            types, values = zip(*(_argument(builder, given) for given in args))
            returned = DIALECT.types.none if target is None else builder.get_numba_type(target)
            result = lowering(MLIREmitter(builder), returned, types, values)
            if result is not None:
                builder.store_var(target, result)
            elif target is not None and returned == DIALECT.types.none:
                builder.store_var(target, ir.NoneType.get())

    def lower_attribute(self, name: str, lowering: Lowering) -> None:
        @self.lowerings.lower_getattr(DIALECT.HandleType, name)
        def lower(context: Any, builder: Any, target: Any, handle: Any) -> None:
            given, value = _argument(builder, handle)
            builder.store_var(target, lowering(MLIREmitter(builder), None, [given], [value]))

    def refresh(self) -> None:
        extending.refresh_registries(include_uninitialized_cuda=False)

    def lower_texel_cast(self, lowering: Lowering) -> None:
        @self.lowerings.lower_cast(DIALECT.TexelType, DIALECT.TexelType)
        def lower(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
            return lowering(MLIREmitter(builder), target, [source], [value])


def _accept_numba_handle_types() -> None:
    """``nt.texture_type`` makes numba-cuda's types, which this compiler would not recognise."""
    sigutils = DIALECT.module("core.sigutils")
    original = sigutils.normalize_signature

    def translated(given: Any) -> Any:
        if isinstance(given, DIALECT.types.UniTuple | DIALECT.types.Tuple):
            parts = [translated(part) for part in given]
            return given if parts == list(given) else DIALECT.types.BaseTuple.from_types(parts)
        foreign = isinstance(given, numba_types.DIALECT.HandleType)
        return DIALECT.handle_type(given.description) if foreign else given

    def normalize_signature(signature: Any) -> Any:
        if isinstance(signature, tuple):
            signature = tuple(map(translated, signature))
        elif hasattr(signature, "replace") and hasattr(signature, "args"):
            signature = signature.replace(args=tuple(map(translated, signature.args)))
        return original(signature)

    sigutils.normalize_signature = normalize_signature


def _accept_numba_arrays() -> None:
    """``pitched_array`` and ``prefilter`` make numba-cuda's arrays, which it would refuse."""

    @typeof.typeof_impl.register(cuda.cudadrv.devicearray.DeviceNDArray)
    def typeof_array(array: Any, context: Any) -> Any:
        foreign = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
        foreign.dtype = array.dtype
        return typeof.typeof_impl(foreign, context)


def _pass_handles_as_integers() -> None:
    """This compiler's launcher takes only its own kinds of values, after it has found the types."""
    descriptor: Any = importlib.import_module("numba_cuda_mlir.descriptor")
    flatten = descriptor._flatten_arg

    def flatten_argument(argument: Any, flat: list[Any]) -> None:
        if isinstance(argument, Closable) and not isinstance(argument, Handle):
            raise TypeError(not_an_argument(argument))  # The launcher swallowed that of typeof.
        flatten(argument.value if isinstance(argument, Handle) else argument, flat)

    descriptor._flatten_arg = flatten_argument


def loaded_function(kernel: Any) -> int:
    """The driver's ``CUfunction`` for one compiled specialisation, on the current device."""
    return int(kernel._codelibrary.get_cufunc().handle)


def compiled_for(dispatcher: Any, types: tuple[Any, ...]) -> Any:
    return dispatcher.compile_for(*types)


def ptx_of(kernel: Any) -> str:
    return str(importlib.import_module("numba_cuda_mlir.mlir_optimization").get_ptx(kernel))


def needs_own_launcher(dispatcher: Any, kernel: Any) -> bool:
    special = "_requires_launch_config", "_literal_arg_positions"
    if any(getattr(dispatcher, name, None) for name in special):
        return True
    return any(map(kernel.metadata.get, ("required_dynamic_shared_memory", "use_cooperative")))


def check_contracts() -> None:
    contracts.require_attributes(
        importlib.import_module("numba_cuda_mlir.mlir_lowering").MLIRLower,
        "load_var store_var get_numba_type get_mlir_type lower_literal_if_needed "
        "_get_shared_memory_base",
    )
    contracts.require_attributes(
        utilities, "convert index_of byte_array_view memref_data_pointer llvm_ptr_add_bytes"
    )
    marshaller = importlib.import_module("numba_cuda_mlir.descriptor")._ArgMarshaller
    launched: list[Any] = []
    launch = marshaller(lambda *arguments: launched.extend(arguments))
    for _ in range(2):  # The second launch may take a cached path.
        probe = contracts.Probe()
        launch(probe)
        contracts.require_passed(probe, launched)
        launched.clear()


with contracts.refusing_on_failure(
    "numba-cuda-mlir", lambda: importlib.import_module(f"{_PACKAGE}.typing.typeof").typeof_impl
):
    from numba_cuda_mlir import extending, models
    from numba_cuda_mlir import lowering_utilities as utilities
    from numba_cuda_mlir._mlir import ir

    from numbatex.compilers.mlir_emitter import MLIREmitter

    DIALECT = dialect_of(_PACKAGE)
    typeof = DIALECT.module("typing.typeof")
    numba_types.register_typeof(DIALECT, typeof.typeof_impl)
    _pass_handles_as_integers()
    check_contracts()
    _frontend = Frontend(NumbaCudaMLIR())
    _frontend.register()
    _frontend.supply_row_stores()
    DIALECT.add_pass("after-inference", partial(rows.check, DIALECT, at_run_time=False))
    DIALECT.add_pass("after-inference", partial(mlir_repairs.repair, DIALECT))
    _accept_numba_handle_types()
    _accept_numba_arrays()
    extending.refresh_registries(include_uninitialized_cuda=False)
