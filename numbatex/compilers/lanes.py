"""Rules as the CPU's vector instructions, for loops that LLVM would not vectorise well by itself.

A value is one number or a vector of them. One that is mixed with vectors stands in every lane.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from llvmlite import ir

from numbatex.ir.kinds import Array
from numbatex.ir.program import F16, F32, F64, I32, I64, U8, WHOLE_ARRAY, ArrayValue, Program, Value

_BIT, _INT32, _INT64 = map(ir.IntType, (1, 32, 64))
_TESTS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "below": "<"}
#: Shuffles are quickest within parts of a register that have this size.
_SEGMENT_BYTES = 16
Index = Value | int


def _type_of(dtype: np.dtype, like: Any = None) -> Any:
    """With as many lanes as the register ``like``. A float16 is only its bits."""
    floats = {F32: ir.FloatType(), F64: ir.DoubleType()}
    return _shaped(floats.get(dtype, ir.IntType(8 * dtype.itemsize)), like)


def _shaped(kind: Any, like: Any) -> Any:
    is_vector = like is not None and isinstance(like.type, ir.VectorType)
    return ir.VectorType(kind, like.type.count) if is_vector else kind


class Lanes(Program):
    """A program whose steps go straight into a function of LLVM's.

    It has only the opcodes that sampling needs, and leaves out these cases of them: a float that
    is converted to an integer must fit, the second operand of "min" or "max" must not be NaN, and
    those of "modulo" must fit in 32 bits.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function.name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._registers: dict[Value, Any] = {}

    def value(self, register: Any, dtype: np.dtype) -> Value:
        self._registers[value := Value(self, dtype)] = register
        return value

    def register(self, value: Index) -> Any:
        if isinstance(value, int):
            return _INT64(value)
        if value.immediate is None:
            return self._registers[value]
        return _type_of(value.dtype)(value.immediate)

    def with_shape(self, extents: Sequence[Value]) -> ArrayValue:
        """An array of which a rule may ask only the extents."""
        kind = Array(U8, len(extents))
        return ArrayValue(kind, self.value(extents, WHOLE_ARRAY))

    def shuffled(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(lanes))

    def fields_of(self, records: Value, fields: int) -> list[Value]:
        whole = self.register(records)
        picks = (list(range(field, whole.type.count, fields)) for field in range(fields))
        return [self.value(self.shuffled(whole, whole, pick), records.dtype) for pick in picks]

    def _in_lanes(self, numbers: Sequence[Any], count: int) -> Any:
        vector = ir.VectorType(numbers[0].type, count)(ir.Undefined)
        for lane, number in enumerate(numbers):
            vector = self.builder.insert_element(vector, number, _INT32(lane))
        return vector

    def joined(self, registers: Sequence[Any]) -> Any:
        """Numbers, or vectors of one length, end to end."""
        if not isinstance(registers[0].type, ir.VectorType):
            return self._in_lanes(registers, len(registers))
        while len(registers) > 1:
            pairs = zip(registers[::2], [*registers[1::2], registers[-1]])
            registers = [self.shuffled(a, b, list(range(2 * a.type.count))) for a, b in pairs]
        return registers[0]

    def spread(self, register: Any, count: int) -> Any:
        if isinstance(register.type, ir.VectorType):
            return register
        first = self._in_lanes([register], count)
        return self.shuffled(first, first, [0] * count)

    def emit(
        self, opcode: str, inputs: Sequence[Value], dtypes: Sequence[np.dtype], *options: Any
    ) -> tuple[Value, ...]:
        operands, (dtype,) = list(map(self.register, inputs)), dtypes
        if opcode == "array_extent":
            return (operands[0][options[0]],)
        if counts := [x.type.count for x in operands if isinstance(x.type, ir.VectorType)]:
            operands = [self.spread(operand, counts[0]) for operand in operands]
        if opcode == "select":
            holds = self._test(options[0], inputs[0].dtype, *operands[:2])
            result = self.builder.select(holds, *operands[2:])
        elif opcode == "all_hold":
            tests = zip(
                options, (value.dtype for value in inputs[::2]), operands[::2], operands[1::2]
            )
            holds, *others = (self._test(*test) for test in tests)
            for other in others:
                holds = self.builder.and_(holds, other)
            result = self.builder.zext(holds, _type_of(dtype, holds))
        elif opcode == "move":
            result = self.builder.bitcast(operands[0], _type_of(dtype, operands[0]))
        elif opcode == "convert":
            result = self._converted(operands[0], inputs[0].dtype, dtype)
        elif opcode in ("min", "max"):
            holds = self._test("lt" if opcode == "min" else "gt", dtype, *operands)
            result = self.builder.select(holds, *operands)
        elif dtype.kind == "f":
            result = self._on_floats(opcode, dtype, *operands)
        else:
            result = self._on_integers(opcode, dtype, *operands)
        return (self.value(result, dtype),)

    def _test(self, test: str, dtype: np.dtype, a: Any, b: Any) -> Any:
        builder = self.builder
        if dtype.kind == "f":
            compare = builder.fcmp_unordered if test == "ne" else builder.fcmp_ordered
        else:
            is_signed = dtype.kind == "i" and test != "below"
            compare = builder.icmp_signed if is_signed else builder.icmp_unsigned
        return compare(_TESTS[test], a, b)

    def _converted(self, number: Any, source: np.dtype, target: np.dtype) -> Any:
        builder, kind, half = self.builder, _type_of(target, number), _shaped(ir.HalfType(), number)
        if source == F16:
            return builder.fpext(builder.bitcast(number, half), kind)
        if target == F16:
            return builder.bitcast(builder.fptrunc(number, half), kind)
        if source.kind == target.kind == "f":
            convert = builder.fpext if source.itemsize < target.itemsize else builder.fptrunc
        elif source.kind == "f":
            convert = builder.fptosi
        elif target.kind == "f":
            convert = builder.sitofp if source.kind == "i" else builder.uitofp
        elif target.itemsize <= source.itemsize:
            convert = builder.trunc
        else:
            convert = builder.sext if source.kind == "i" else builder.zext
        return convert(number, kind)

    def _on_floats(self, opcode: str, dtype: np.dtype, *operands: Any) -> Any:
        if opcode == "floor_fma":
            return self._on_floats("floor", dtype, self._on_floats("fma", dtype, *operands))
        if opcode in ("add", "sub", "mul", "div", "neg"):
            return getattr(self.builder, f"f{opcode}")(*operands)
        kind = operands[0].type
        lanes = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
        name = f"{'fabs' if opcode == 'abs' else opcode}.{lanes}f{8 * dtype.itemsize}"
        return self.intrinsic(name, kind, *operands)

    def intrinsic(self, name: str, result: Any, *operands: Any) -> Any:
        module, name = self.builder.module, f"llvm.{name}"
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.builder.call(function, operands)

    def _on_integers(self, opcode: str, dtype: np.dtype, a: Any, b: Any) -> Any:
        if opcode == "modulo":  # Vectors can divide only floats.
            x, y = (self.value(operand, dtype).to(I32).to(F64) for operand in (a, b))
            return self.register((x - self.compute("floor", x / y) * y).to(I32).to(dtype))
        names = {"shr": "lshr", "div": "udiv", "and": "and_", "or": "or_"}
        return getattr(self.builder, names.get(opcode, opcode))(a, b)

    def _everywhere(self, flag: Value) -> Any:
        register = self.register(flag)
        bits = self.builder.trunc(register, _shaped(_BIT, register))
        if bits.type == _BIT:
            return bits
        whole = self.builder.bitcast(bits, ir.IntType(bits.type.count))
        return self.builder.icmp_signed("==", whole, whole.type(-1))

    def everywhere(self, flag: Value) -> Value:
        return self.value(self.builder.zext(self._everywhere(flag), _INT32), flag.dtype)

    def either(self, flag: Value, then: Callable[[], object], other: Callable[[], object]) -> None:
        """``then`` runs if the flag is set in every lane."""
        with self.builder.if_else(self._everywhere(flag), likely=True) as sides:
            for side, body in zip(sides, (then, other)):
                with side:
                    body()

    @contextmanager
    def when(self, flag: Value) -> Iterator[None]:
        with self.builder.if_then(self._everywhere(flag)):
            yield

    @contextmanager
    def loop(
        self, start: Index, stop: Index, step: Index | Callable[[], Value] = 1
    ) -> Iterator[Value]:
        """It runs at least once. A function may give the step, at the end of each round."""
        builder = self.builder
        before, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        counter = builder.phi(_INT64)
        counter.add_incoming(self.register(start), before)
        yield self.value(counter, I64)
        following = builder.add(counter, self.register(step() if callable(step) else step))
        counter.add_incoming(following, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", following, self.register(stop)), body, after)
        builder.position_at_end(after)

    def at(self, address: Value, dtype: np.dtype) -> "Memory":
        pointer = self.builder.inttoptr(self.register(address), _type_of(dtype).as_pointer())
        return Memory(self, pointer, dtype)

    def local(self, dtype: np.dtype, count: int) -> "Memory":
        with self.builder.goto_entry_block():
            self.builder.position_at_start(self.builder.block)
            pointer = self.builder.alloca(_type_of(dtype), count)
        pointer.align = 64
        return Memory(self, pointer, dtype)


@dataclass(frozen=True)
class Memory:
    """A pointer. Offsets count its elements."""

    p: Lanes
    pointer: Any
    dtype: np.dtype

    def __add__(self, offset: Index) -> "Memory":
        return replace(self, pointer=self.p.builder.gep(self.pointer, [self.p.register(offset)]))

    def row(self, index: Sequence[int], steps: Sequence[Value]) -> "Memory":
        """LLVM cannot tell how this pointer was made, so it stays the base of what is added to it.

        Otherwise each sum of its terms and a later offset would be made ahead, and then spilled.
        """
        start = self
        for i, step in zip(index, steps):
            start += step * i
        kind = ir.FunctionType(self.pointer.type, [self.pointer.type])
        return replace(self, pointer=self.p.builder.asm(kind, "", "=r,0", [start.pointer], False))

    def _loaded(self, count: int | None) -> Any:
        kind = _type_of(self.dtype) if count is None else ir.VectorType(_type_of(self.dtype), count)
        pointer = self.p.builder.bitcast(self.pointer, kind.as_pointer())
        return self.p.builder.load(pointer, align=self.dtype.itemsize)

    def load(self, lanes: int | None = None) -> Value:
        return self.p.value(self._loaded(lanes), self.dtype)

    def store(self, value: Value, lanes: int | None = None) -> None:
        register = self.p.register(value.to(self.dtype))
        register = register if lanes is None else self.p.spread(register, lanes)
        pointer = self.p.builder.bitcast(self.pointer, register.type.as_pointer())
        self.p.builder.store(register, pointer, align=self.dtype.itemsize)

    def clear(self, count: Value) -> None:
        builder, byte = self.p.builder, _type_of(U8)
        start, nbytes = (
            builder.bitcast(self.pointer, byte.as_pointer()),
            count * self.dtype.itemsize,
        )
        fill = builder.module.declare_intrinsic("llvm.memset", [start.type, _INT64])
        builder.call(fill, [start, byte(0), self.p.register(nbytes), _BIT(0)])

    def load_records(self, lanes: int, fields: int, dtype: np.dtype | None = None) -> list[Value]:
        """Each field of that many consecutive records, converted to ``dtype`` if that is given."""
        return self.p.fields_of(self.load(lanes * fields).to(dtype or self.dtype), fields)

    def store_records(self, lanes: int, fields: Sequence[Value]) -> None:
        p = self.p
        whole = p.joined([p.spread(p.register(field.to(self.dtype)), lanes) for field in fields])
        order = [k * lanes + lane for lane in range(lanes) for k in range(len(fields))]
        self.store(p.value(p.shuffled(whole, whole, order), self.dtype))

    def gather(self, offsets: Sequence[Index], length: int = 1) -> list[Value]:
        """Each lane reads ``length`` consecutive elements, and each of those makes a vector.

        On most CPUs, a few wide loads and shuffles beat the gather instruction.
        """
        p, per_segment = self.p, min(_SEGMENT_BYTES // self.dtype.itemsize, len(offsets))
        taken = min(1 << length.bit_length() - 1, per_segment)
        if taken == 1:
            registers = [p.joined([(self + offset)._loaded(None) for offset in offsets])]
        else:
            runs, share = [(self + k)._loaded(taken) for k in offsets], per_segment // taken
            dealt = [
                [run for lane, run in enumerate(runs) if lane % per_segment // share == hand]
                for hand in range(taken)
            ]
            registers = self._unzipped(list(map(p.joined, dealt)), per_segment)
        rest = (self + taken).gather(offsets, length - taken) if taken < length else []
        return [*(p.value(register, self.dtype) for register in registers), *rest]

    def gather_at_once(self, offsets: Value, length: int) -> list[Value]:
        """The same by the gather instruction, for a vector of offsets and 4 or 8 bytes at each."""
        p, indices = self.p, self.p.register(offsets)
        lanes, bits = indices.type.count, 8 * length * self.dtype.itemsize
        pointers = p.builder.gep(self.pointer, [_INT32(0)])
        # llvmlite will not make a vector of pointers by itself.
        pointers.indices, pointers.type = [indices], _shaped(pointers.type, indices)
        kind, everywhere = _shaped(ir.IntType(bits), indices), _shaped(_BIT, indices)(1)
        operands = pointers, _INT32(self.dtype.itemsize), everywhere, kind(ir.Undefined)
        runs = p.intrinsic(f"masked.gather.v{lanes}i{bits}.v{lanes}p0", kind, *operands)
        whole = p.builder.bitcast(runs, ir.VectorType(_type_of(self.dtype), lanes * length))
        return p.fields_of(p.value(whole, self.dtype), length)

    def _unzipped(self, vectors: list[Any], per_segment: int) -> list[Any]:
        """Each round parts the even elements from the odd, and moves none out of its segment."""
        if len(vectors) == 1:
            return vectors
        count, result = vectors[0].type.count, list(vectors)
        for parity in range(2):
            picks = [
                side + segment + k
                for segment in range(0, count, per_segment)
                for side in (0, count)
                for k in range(parity, per_segment, 2)
            ]
            halves = [self.p.shuffled(a, b, picks) for a, b in zip(vectors[::2], vectors[1::2])]
            result[parity::2] = self._unzipped(halves, per_segment)
        return result
