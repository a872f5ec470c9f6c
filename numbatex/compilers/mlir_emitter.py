"""Steps in MLIR, for numba-cuda-mlir."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba_cuda_mlir import lowering_utilities as utilities
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import arith, builtin, llvm, math, memref, scf, vector
from numba_cuda_mlir._mlir.dialects import complex as complex_dialect
from numba_cuda_mlir.array_storage import ArrayStorageLayout

from numbatex.compilers.dialect import dialect_of
from numbatex.compilers.emitter import ArrayParts, Emitter
from numbatex.ir import ptx
from numbatex.ir.opcodes.syntax import in_float_register, register_bits
from numbatex.rules.shared import SharedLayout
from numbatex.spec.limits import WIDEST_ACCESS

DIALECT = dialect_of("numba_cuda_mlir.numba_cuda")
_SHARED_BYTES = "memref<?xi8, #gpu.address_space<workgroup>>"
_BYTES_DESCRIPTOR = "!llvm.struct<(ptr<3>, ptr<3>, i64, array<1 x i64>, array<1 x i64>)>"
_shared_numbers = itertools.count()


def _register_type(dtype: np.dtype) -> Any:
    return ir.Type.parse(f"{'f' if in_float_register(dtype) else 'i'}{register_bits(dtype)}")


def _int64(number: Any) -> Any:
    return utilities.convert(number, ir.Type.parse("i64"), signed=True)


class MLIREmitter(Emitter):
    dialect = DIALECT

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def parts(self, group: Any, value: Any) -> list[Any]:
        if isinstance(group, DIALECT.types.BaseTuple):
            return list(self.builder.lower_literal_if_needed(value, group))
        return [vector.extract(value, [], [i]) for i in range(group.length)]

    def group(self, group: Any, values: list[Any]) -> Any:
        return tuple(values)

    def complex_parts(self, kind: Any, value: Any) -> list[Any]:
        number = self.builder.lower_literal_if_needed(value, kind)
        return [complex_dialect.re(number), complex_dialect.im(number)]

    def complex(self, kind: Any, real: Any, imag: Any) -> Any:
        return complex_dialect.create_(self.builder.get_mlir_type(kind), real, imag)

    def to_register(self, dtype: np.dtype, value: Any) -> Any:
        register, scalar = _register_type(dtype), DIALECT.scalar_type(dtype)
        value = self.builder.lower_literal_if_needed(value, scalar)
        value = utilities.convert(
            value, self.builder.get_mlir_type(scalar), signed=dtype.kind != "u"
        )
        if value.type == register:
            return value
        return (arith.bitcast if dtype.kind == "f" else arith.extui)(register, value)

    def from_register(self, scalar: Any, register: Any) -> Any:
        wanted = self.builder.get_mlir_type(scalar)
        if register.type == wanted:
            return register
        is_half = isinstance(scalar, DIALECT.types.Float)
        return (arith.bitcast if is_half else arith.trunci)(wanted, register)

    def asm(self, asm: ptx.Asm, inputs: list[Any]) -> list[Any]:
        outputs = [_register_type(symbol.dtype) for symbol in asm.outputs]
        several = len(outputs) > 1
        returned = llvm.StructType.get_literal(outputs) if several else next(iter(outputs), None)
        call = llvm.inline_asm(
            returned, inputs, asm.text, asm.constraints, has_side_effects=asm.ordered
        )
        if several:
            return [llvm.extractvalue(output, call, [i]) for i, output in enumerate(outputs)]
        return [call] * len(outputs)

    def branch(
        self,
        flag: Any,
        dtypes: list[np.dtype],
        then: Callable[[], list[Any]],
        otherwise: Callable[[], list[Any]],
    ) -> list[Any]:
        condition = arith.cmpi(arith.CmpIPredicate.ne, flag, arith.constant(flag.type, 0))
        choice = scf.IfOp(condition, list(map(_register_type, dtypes)), has_else=True)
        for block, side in ((choice.then_block, then), (choice.else_block, otherwise)):
            with ir.InsertionPoint(block):
                scf.YieldOp(side())
        return list(choice.results)

    def power(self, base: Any, exponent: Any) -> Any:
        return math.powf(base, exponent)

    def constant(self, kind: Any, value: Any) -> Any:
        return _int64(value) if isinstance(value, int) else kind.dtype

    def flag(self, value: bool) -> Any:
        return arith.constant(ir.Type.parse("i32"), int(value))

    def architecture(self) -> int:
        return int(re.sub(r"\D", "", self.builder.targetoptions["chip"]))

    def array_parts(self, array: Any, value: Any) -> ArrayParts:
        itemsize, axes = ArrayStorageLayout(array).itemsize, array.ndim
        _, _, *numbers = memref.extract_strided_metadata(value)
        strides = [arith.muli(_int64(stride), _int64(itemsize)) for stride in numbers[axes:]]
        if axes and array.layout in "CF":
            strides[-1 if array.layout == "C" else 0] = _int64(itemsize)
        pointer = utilities.memref_data_pointer(value, unit_bytes=itemsize)
        return ArrayParts(pointer, list(map(_int64, numbers[:axes])), strides)

    def advanced(self, pointer: Any, count: Any, stride: Any) -> Any:
        return utilities.llvm_ptr_add_bytes(pointer, arith.muli(_int64(count), _int64(stride)))

    def address(self, pointer: Any) -> Any:
        return llvm.ptrtoint(ir.Type.parse("i64"), pointer)

    def load(self, pointer: Any, dtype: np.dtype) -> Any:
        if dtype.itemsize > 1:
            return llvm.load(_register_type(dtype), pointer, alignment=dtype.itemsize)
        return arith.extui(_register_type(dtype), llvm.load(ir.Type.parse("i8"), pointer))

    def store(self, pointer: Any, dtype: np.dtype, register: Any) -> None:
        value = arith.trunci(ir.Type.parse("i8"), register) if dtype.itemsize == 1 else register
        llvm.store(value, pointer, alignment=dtype.itemsize)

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
