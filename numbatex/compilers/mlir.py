"""The back end for numba-cuda-mlir. It is loaded when that compiler is."""

import functools
import importlib
import inspect
import itertools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from numba import cuda

from numbatex.compilers import contracts, mlir_repairs, numba_types
from numbatex.compilers.dialect import dialect_of
from numbatex.compilers.frontend import Backend, Emitter, Frontend, Lowering, bound
from numbatex.handle import Closable, Handle, not_an_argument
from numbatex.spec import ptx
from numbatex.spec.limits import WIDEST_ACCESS
from numbatex.spec.program import Value
from numbatex.spec.rules.shared import SharedLayout

_PACKAGE = "numba_cuda_mlir.numba_cuda"
_SHARED_BYTES = "memref<?xi8, #gpu.address_space<workgroup>>"
_BYTES_DESCRIPTOR = "!llvm.struct<(ptr<3>, ptr<3>, i64, array<1 x i64>, array<1 x i64>)>"
_shared_numbers = itertools.count()


class MLIREmitter(Emitter):
    def __init__(self, builder: Any) -> None:
        self.builder = builder

    @staticmethod
    def _register_type(symbol: Value) -> Any:
        bits = ptx.register_bits(symbol.dtype)
        return ir.Type.parse(f"{'f' if ptx.in_float_register(symbol.dtype) else 'i'}{bits}")

    def parts(self, group: Any, value: Any) -> list[Any]:
        if isinstance(group, DIALECT.types.BaseTuple):
            return list(self.builder.lower_literal_if_needed(value, group))
        return [vector.extract(value, [], [i]) for i in range(group.length)]

    def group(self, group: Any, values: list[Any]) -> Any:
        return tuple(values)

    def to_register(self, symbol: Value, value: Any) -> Any:
        register, scalar = self._register_type(symbol), DIALECT.scalar_type(symbol.dtype)
        value = self.builder.lower_literal_if_needed(value, scalar)
        value = utilities.convert(
            value, self.builder.get_mlir_type(scalar), signed=symbol.dtype.kind != "u"
        )
        if value.type == register:
            return value
        return (arith.bitcast if symbol.dtype.kind == "f" else arith.extui)(register, value)

    def from_register(self, scalar: Any, register: Any) -> Any:
        wanted = self.builder.get_mlir_type(scalar)
        if register.type == wanted:
            return register
        is_half = isinstance(scalar, DIALECT.types.Float)
        return (arith.bitcast if is_half else arith.trunci)(wanted, register)

    def asm(self, asm: ptx.Asm, inputs: list[Any]) -> list[Any]:
        outputs = [self._register_type(symbol) for symbol in asm.outputs]
        several = len(outputs) > 1
        returned = llvm.StructType.get_literal(outputs) if several else next(iter(outputs), None)
        call = llvm.inline_asm(
            returned, inputs, asm.text, asm.constraints, has_side_effects=asm.ordered
        )
        if several:
            return [llvm.extractvalue(output, call, [i]) for i, output in enumerate(outputs)]
        return [call] * len(outputs)

    def static_shared(self, array: Any, layout: SharedLayout) -> Any:
        # An LLVM global, as this compiler's linker drops a device function's memref globals.
        name = f"{self.builder.mlir_funcOp.name.value}_shared_{next(_shared_numbers)}"
        with ir.InsertionPoint.at_block_begin(self.builder.mlir_gpu_module.bodyRegion.blocks[0]):
            llvm.GlobalOp(
                ir.Type.parse(f"!llvm.array<{layout.nbytes} x i8>"),
                name,
                ir.Attribute.parse("#llvm.linkage<internal>"),
                addr_space=3,
                alignment=layout.alignment,
            )
        start = llvm.mlir_addressof(llvm.PointerType.get(3), name)
        zero, size, one = (arith.constant(ir.Type.parse("i64"), n) for n in (0, layout.nbytes, 1))
        fields = {(0,): start, (1,): start, (2,): zero, (3, 0): size, (4, 0): one}
        descriptor = llvm.UndefOp(ir.Type.parse(_BYTES_DESCRIPTOR)).result
        for position, value in fields.items():
            descriptor = llvm.insertvalue(descriptor, value, list(position))
        base = builtin.unrealized_conversion_cast([ir.Type.parse(_SHARED_BYTES)], [descriptor])
        return _view(array, base, 0, layout.shape)

    def dynamic_shared(
        self, array: Any, layout: SharedLayout, offset: Any, shape: list[Any]
    ) -> Any:
        return _view(array, self.builder._get_shared_memory_base(WIDEST_ACCESS), offset, shape)


def _view(array: Any, base: Any, offset: Any, shape: Sequence[Any]) -> Any:
    """An array of type ``array`` within the bytes of ``base``."""
    storage, extents = ArrayStorageLayout(array), [utilities.index_of(n) for n in shape]
    sizes = extents
    if storage.byte_addressed:
        sizes = [functools.reduce(arith.muli, extents, utilities.index_of(storage.itemsize))]
    dynamic = [ir.ShapedType.get_dynamic_size()] * len(sizes)
    kind = ir.MemRefType.get(dynamic, storage.element_type, memory_space=base.type.memory_space)
    view = memref.view(kind, base, utilities.index_of(offset), sizes)
    if storage.byte_addressed:
        return utilities.byte_array_view(array, view, extents)
    # Slices compile only if the strides are not part of the type.
    unknown = ir.ShapedType.get_dynamic_stride_or_offset()
    strides = ir.StridedLayoutAttr.get(unknown, [unknown] * len(sizes))
    return memref.cast(
        ir.MemRefType.get(dynamic, kind.element_type, strides, kind.memory_space), view
    )


def _argument(builder: Any, given: Any) -> tuple[Any, Any]:
    """The type and the value of a variable, of a constant subscript or of a default."""
    if isinstance(given, DIALECT.types.Omitted):
        return given, None
    if isinstance(given, DIALECT.module("core.ir").Var):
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


def check_contracts() -> None:
    contracts.require_attributes(
        importlib.import_module("numba_cuda_mlir.mlir_lowering").MLIRLower,
        "load_var store_var get_numba_type get_mlir_type lower_literal_if_needed "
        "_get_shared_memory_base",
    )
    contracts.require_attributes(utilities, "convert index_of byte_array_view")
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
    from numba_cuda_mlir._mlir.dialects import arith, builtin, llvm, memref, vector
    from numba_cuda_mlir.array_storage import ArrayStorageLayout

    DIALECT = dialect_of(_PACKAGE)
    typeof = DIALECT.module("typing.typeof")
    numba_types.register_typeof(DIALECT, typeof.typeof_impl)
    _pass_handles_as_integers()
    check_contracts()
    Frontend(NumbaCudaMLIR()).register()
    mlir_repairs.register(DIALECT)
    _accept_numba_handle_types()
    _accept_numba_arrays()
    extending.refresh_registries(include_uninitialized_cuda=False)
