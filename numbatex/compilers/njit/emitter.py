"""The emitter for the CPU. Arithmetic is the opcodes' scalar code, and a fetch calls the model.

A handle's register holds the address of a record: the model's ``STATE`` for a texture, its
``SURFACE`` for a surface, and for a set its count followed by its members' addresses.
"""

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from numbatex.compilers.dialect import NJIT, dialect_of
from numbatex.compilers.llvm_emitter import BYTE, INT64, LLVMEmitter, memory_type, register_type
from numbatex.compilers.njit import scalar_code
from numbatex.errors import OutOfBoundsError
from numbatex.internals import numba as internals
from numbatex.ir.opcodes import units
from numbatex.ir.program import F64, I64, Step, Value
from numbatex.model import entry, state, surface
from numbatex.model.mipmaps import BASE_LOD

DIALECT = dialect_of(NJIT)
_TRAP = (
    'surface access out of bounds under boundary="trap", where a GPU would fault. x counts bytes. '
    'Guard the access, or use boundary="zero".'
)


class NjitEmitter(LLVMEmitter):
    dialect = DIALECT

    def architecture(self) -> int:
        return 0

    def power(self, base: Any, exponent: Any) -> Any:
        function = self.builder.module.declare_intrinsic("llvm.pow", [base.type])
        return self.builder.call(function, [base, exponent])

    def to_register(self, dtype: np.dtype, value: Any) -> Any:
        if not isinstance(value.type, ir.LiteralStructType):
            return super().to_register(dtype, value)
        self._last_handle = value
        return self.builder.extract_value(value, 1)

    def handle(self, kind: Any, register: Any) -> Any:
        """It shares its set's hold on the memory."""
        member = self.builder.insert_value(self._last_handle, register, 1)
        if self.context.enable_nrt:
            self.context.nrt.incref(self.builder, kind, member)
        return member

    def call(self, compiled: Any, values: Sequence[Any]) -> Any:
        return internals.call(self.context, self.builder, compiled, values)

    def _input(self, value: Value) -> Any:
        if value.immediate is None:
            return self._registers[value]
        bits = np.array(value.immediate, value.dtype).view(f"u{value.dtype.itemsize}").item()
        kind = register_type(value.dtype)
        return kind(bits if isinstance(kind, ir.IntType) else value.immediate)

    def _cast(self, register: Any, source: np.dtype, target: np.dtype) -> Any:
        kinds = [scalar_code.type_in_step(dtype) for dtype in (source, target)]
        value = self.context.cast(self.builder, self.from_register(kinds[0], register), *kinds)
        return self.to_register(target, value)

    def _wide(self, value: Value, dtype: np.dtype) -> Any:
        return self._cast(self._input(value), value.dtype, dtype)

    def instruction(self, step: Step) -> list[Any]:
        if (method := getattr(self, f"_{step.opcode}", None)) is not None:
            return list(method(step))
        compiled = scalar_code.compiled_step(step)
        pairs = zip(compiled.signature.args, step.inputs)
        values = [self.from_register(kind, self._input(value)) for kind, value in pairs]
        return [self.to_register(step.outputs[0].dtype, self.call(compiled, values))]

    def _move(self, step: Step) -> list[Any]:
        return [
            self.builder.bitcast(self._input(step.inputs[0]), register_type(step.outputs[0].dtype))
        ]

    def _fail(self, step: Step) -> list[Any]:
        flag, (error, message) = self._input(step.inputs[0]), step.options
        with self.builder.if_then(self.builder.icmp_unsigned("!=", flag, flag.type(0)), False):
            raised = getattr(builtins, error)
            self.context.call_conv.return_user_exc(self.builder, raised, (message,))
        return []

    def _array_is_global(self, step: Step) -> list[Any]:
        return [self.flag(True)]

    def _array_address(self, step: Step) -> list[Any]:
        return [self._input(step.inputs[0])]

    def _load(self, step: Step) -> list[Any]:
        address, dtype = self._input(step.inputs[0]), step.outputs[0].dtype
        offsets = range(0, len(step.outputs) * dtype.itemsize, dtype.itemsize)
        return [self.load(self._pointer(address, offset, dtype), dtype) for offset in offsets]

    def _store(self, step: Step) -> list[Any]:
        (address, *lanes), dtype = map(self._input, step.inputs), step.inputs[1].dtype
        for i, lane in enumerate(lanes):
            self.store(self._pointer(address, i * dtype.itemsize, dtype), dtype, lane)
        return []

    _array_load_once, _array_store_once = _load, _store

    def _zero_unless(self, step: Step, output: Callable[[int], Any]) -> list[Any]:
        dtypes = [value.dtype for value in step.outputs]
        return self.branch(
            self._input(step.inputs[1]),
            dtypes,
            lambda: list(map(output, range(len(dtypes)))),
            lambda: [register_type(dtype)(0) for dtype in dtypes],
        )

    def _array_load_if(self, step: Step) -> list[Any]:
        address, dtype = self._input(step.inputs[0]), step.outputs[0].dtype
        return self._zero_unless(
            step, lambda i: self.load(self._pointer(address, i * dtype.itemsize, dtype), dtype)
        )

    def _array_fetch_add(self, step: Step) -> list[Any]:
        (address, _, *floats), dtype = map(self._input, step.inputs), step.outputs[0].dtype
        places = [self._pointer(address, i * dtype.itemsize, dtype) for i in range(len(floats))]
        return self._zero_unless(step, lambda i: self.atomic_add(places[i], dtype, floats[i]))

    def _array_atomic_add(self, step: Step) -> list[Any]:
        (address, flag, *parts), dtype = map(self._input, step.inputs), step.inputs[-1].dtype
        with self.builder.if_then(self.builder.icmp_unsigned("!=", flag, flag.type(0))):
            for i, part in enumerate(parts):
                self.atomic_add(self._pointer(address, i * dtype.itemsize, dtype), dtype, part)
        return []

    def atomic_add(self, pointer: Any, dtype: np.dtype, value: Any) -> Any:
        """Returns what the element held before."""
        builder = self.builder
        if dtype != np.float16:
            return builder.atomic_rmw(
                "fadd" if dtype.kind == "f" else "add", pointer, value, "monotonic"
            )
        half = Value(None, dtype)  # type: ignore[arg-type]
        add = scalar_code.compiled_step(Step("add", (half, half), (half,), ()))
        attempt, done = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(attempt)
        builder.position_at_end(attempt)
        before = builder.load_atomic(pointer, "monotonic", dtype.itemsize)
        swapped = builder.cmpxchg(pointer, before, self.call(add, [before, value]), "monotonic")
        builder.cbranch(builder.extract_value(swapped, 1), done, attempt)
        builder.position_at_end(done)
        return before

    def _pointer(self, address: Any, offset: Any, dtype: np.dtype = I64) -> Any:
        place = self.builder.add(address, self._int64(offset))
        return self.builder.inttoptr(place, memory_type(dtype).as_pointer())

    def _field(self, address: Any, record: Any, name: str) -> Any:
        return self.builder.load(self._pointer(address, record.fields[name][1]))

    def _call_model(self, unit: Any, name: str, signature: Any, values: Sequence[Any]) -> list[Any]:
        convention, result = self.context.call_conv, signature.return_type
        kind = convention.get_function_type(result, signature.args).as_pointer()
        function = self.builder.inttoptr(self._field(unit, state.STATE, name), kind)
        _, four = convention.call_function(
            self.builder, function, result, signature.args, [unit, *values]
        )
        return list(cgutils.unpack_tuple(self.builder, four))

    def _fetch(
        self, step: Step, op: int, where: Sequence[Any], footprint: Sequence[Any]
    ) -> list[Any]:
        values = [INT64(op), *where, *footprint, *[INT64(0)] * (4 - len(footprint))]
        four = self._call_model(
            self._input(step.inputs[0]), "fetch_entry", entry.FETCH_SIGNATURE, values
        )
        return [self._cast(value, F64, step.outputs[0].dtype) for value in four]

    def _tex(self, step: Step) -> list[Any]:
        builder, unit = self.builder, self._input(step.inputs[0])
        zero = Value(step.inputs[0].program, I64, 0)
        method, operands = units.texture_call(step, list(step.inputs), zero)
        x, y, z, _, *rest = (self._wide(operand, F64) for operand in operands)
        footprint = rest if method == "sample_lod" else [ir.DoubleType()(BASE_LOD)]
        if method == "sample_grad":
            vectors = [cgutils.pack_array(builder, v) for v in ([x, y, z], rest[:3], rest[3:])]
            level_0 = [*footprint, *[INT64(0)] * 3]
            footprint = self.branch(
                self._field(unit, state.STATE, "gradient_entry"),
                [F64, I64, I64, I64],
                lambda: self._call_model(unit, "gradient_entry", entry.GRADIENT_SIGNATURE, vectors),
                lambda: level_0,
            )
        op = state.FETCH if method == "fetch" else state.SAMPLE
        return self._fetch(step, op, [x, y, z, self._wide(operands[3], I64)], footprint)

    def _gather(self, step: Step) -> list[Any]:
        _, *layer, x, y = step.inputs
        where = [self._wide(x, F64), self._wide(y, F64), ir.DoubleType()(step.options[1])]
        where.append(self._wide(layer[0], I64) if layer else INT64(0))
        return self._fetch(step, state.GATHER, where, [ir.DoubleType()(0)])

    def _extent(self, step: Step) -> list[Any]:
        role, geometry, axis = step.options
        record = surface.SURFACE if role == "surface" else state.STATE
        extent = self._field(
            self._input(step.inputs[0]), record, ("width", "height", "depth")[axis]
        )
        if geometry.cubemap and axis == 2:
            extent = self.builder.udiv(extent, INT64(6))
        return [self._cast(extent, I64, step.outputs[0].dtype)]

    def _set_size(self, step: Step) -> list[Any]:
        return [self.builder.load(self._pointer(self._input(step.inputs[0]), 0))]

    def _set_member(self, step: Step) -> list[Any]:
        table, slot = map(self._input, step.inputs)
        offset = self.builder.mul(self.builder.add(slot, INT64(1)), INT64(8))
        return [self.builder.load(self._pointer(table, offset))]

    def raise_if_trapped(self, record: Any) -> None:
        trapped = self._field(record, surface.SURFACE, "trapped")
        with self.builder.if_then(self.builder.icmp_signed("!=", trapped, INT64(0)), likely=False):
            self.context.call_conv.return_user_exc(self.builder, OutOfBoundsError, (_TRAP,))

    def _surface_access(self, step: Step, elements: Sequence[Value]) -> tuple[Any, list[Any]]:
        """A flag for whether the access is inside, and a pointer to each of its elements."""
        builder, (geometry, boundary), size = self.builder, step.options, elements[0].dtype.itemsize
        record, count = self._input(step.inputs[0]), geometry.axes + (geometry.outer > 0)
        where = [self._wide(value, I64) for value in step.inputs[1 : 1 + count]]
        x, y, z = units.surface_place(geometry, where, INT64(0))
        z = builder.and_(z, INT64(surface.LAYER_MASK)) if geometry.outer else z
        start, *extents = (
            self._field(record, surface.SURFACE, name)
            for name in ("address", "length", "height", "depth")
        )
        access = INT64(size * len(elements)), ir.IntType(1)(boundary == "clamp")
        place_of = internals.compiled(surface.place_of, (*[types.int64] * 7, types.boolean))
        place = self.call(place_of, [*extents, x, y, z, *access])
        inside = builder.icmp_signed(">=", place, INT64(0))
        if boundary == "trap":
            with builder.if_then(builder.not_(inside), likely=False):
                # An exception within prange is lost, so the loop's function looks at this too.
                builder.store(INT64(1), self._pointer(record, surface.SURFACE.fields["trapped"][1]))  # type: ignore[index]
                self.raise_if_trapped(record)
        first = builder.inttoptr(builder.add(start, place), BYTE.as_pointer())
        return inside, [self.advanced(first, i, size) for i in range(len(elements))]

    def _surface_read(self, step: Step) -> list[Any]:
        (inside, pointers), dtype = self._surface_access(step, step.outputs), step.outputs[0].dtype
        return self.branch(
            inside,
            [dtype] * len(pointers),
            lambda: [self.load(pointer, dtype) for pointer in pointers],
            lambda: [register_type(dtype)(0)] * len(pointers),
        )

    def _surface_write(self, step: Step) -> list[Any]:
        geometry = step.options[0]
        elements = step.inputs[1 + geometry.axes + (geometry.outer > 0) :]
        inside, pointers = self._surface_access(step, elements)
        with self.builder.if_then(inside):
            for pointer, element in zip(pointers, elements):
                self.store(pointer, element.dtype, self._input(element))
        return []
