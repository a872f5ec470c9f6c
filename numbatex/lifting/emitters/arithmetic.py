"""The ``plain`` and ``pick`` steps, as LLVM's own instructions, so that it can optimise them."""

from abc import abstractmethod
from typing import Any

import numpy as np
from llvmlite import ir

from numbatex.compilers.emitter import ArrayParts
from numbatex.compilers.llvm_emitter import BYTE, LLVMEmitter, memory_type, register_type
from numbatex.ir.program import BOOL, F16, F32, I32, Program, Step, Value
from numbatex.lifting.opcodes.plain import COMPARISONS

BIT = ir.IntType(1)
#: A choice among more constants than this is quicker through a table in memory.
_MOST_SELECTS = 8


def number_type(dtype: np.dtype) -> Any:
    """The type that arithmetic is done in. A float16 is only its bits."""
    return BIT if dtype == BOOL else memory_type(dtype)


def constant_of(value: Value) -> Any:
    kind = register_type(value.dtype)
    with np.errstate(over="ignore"):
        typed = np.array(value.immediate, value.dtype)
    return kind(
        typed.view(f"u{typed.itemsize}").item() if isinstance(kind, ir.IntType) else typed.item()
    )


def flat(register: Any) -> list[Any]:
    """The LLVM values that an array or a number is made of."""
    is_array = isinstance(register, ArrayParts)
    return [register.pointer, *register.shape, *register.strides] if is_array else [register]


def unflat(values: list[Any], is_array: bool) -> Any:
    ndim = len(values) // 2
    return (
        ArrayParts(values[0], values[1 : 1 + ndim], values[1 + ndim :]) if is_array else values[0]
    )


class ArithmeticEmitter(LLVMEmitter):
    fastmath: bool
    _program: Program

    @abstractmethod
    def mathematics(self, name: str, operands: list[Any], dtype: np.dtype) -> Any:
        """A function of floats of that type: one of C's, or a name in the table of ``plain``."""

    @abstractmethod
    def saturated(self, number: Any, source: np.dtype, target: np.dtype) -> Any:
        """A float32 or a float64 as an integer."""

    @abstractmethod
    def table(self, array: np.ndarray) -> Any:
        """A pointer to bytes that hold a contiguous array for as long as the code lives."""

    def small(self, number: Any) -> Any:
        return number

    def external(self, name: str, result: Any, operands: list[Any]) -> Any:
        """A call of a function that the linker will find."""
        module, kind = self.builder.module, ir.FunctionType(result, [v.type for v in operands])
        return self.builder.call(
            module.globals.get(name) or ir.Function(module, kind, name), operands
        )

    def number(self, value: Value) -> Any:
        register, kind = self._registers[value], number_type(value.dtype)
        return register if register.type == kind else self.builder.trunc(register, kind)

    def by_opcode(self, opcode: str, numbers: list[Any], source: np.dtype, target: np.dtype) -> Any:
        """Borrow one of the rules' exact steps."""
        program = self._program
        inputs = tuple(Value(program, source) for _ in numbers)
        self._registers.update(zip(inputs, (self.to_register(source, n) for n in numbers)))
        (result,) = self.instruction(Step(opcode, inputs, (Value(program, target),), ()))
        return result if target.itemsize > 1 else self.builder.trunc(result, BYTE)

    def _converted(self, number: Any, source: np.dtype, target: np.dtype) -> Any:
        builder, kind = self.builder, number_type(target)
        if source == target:
            return number
        if source == F16:
            return self._converted(self.by_opcode("convert", [number], F16, F32), F32, target)
        if target == F16:
            wide = source if source.kind == "f" else F32
            return self.by_opcode("convert", [self._converted(number, source, wide)], wide, F16)
        if source.kind == "f" and target.kind == "f":
            return (builder.fpext if source.itemsize < target.itemsize else builder.fptrunc)(
                number, kind
            )
        if source.kind == "f":
            return self.saturated(number, source, target)
        if target.kind == "f":
            return (builder.sitofp if source.kind == "i" else builder.uitofp)(number, kind)
        if kind.width <= number.type.width:
            return builder.trunc(number, kind)
        return (builder.sext if source.kind == "i" else builder.zext)(number, kind)

    def _on_floats(self, name: str, operands: list[Any], dtype: np.dtype) -> Any:
        builder, flags = self.builder, ("fast",) if self.fastmath else ()
        if name in COMPARISONS:
            compare = builder.fcmp_unordered if name == "ne" else builder.fcmp_ordered
            return compare(COMPARISONS[name], *operands)
        if name == "neg":
            return builder.fsub(operands[0].type(-0.0), operands[0])
        if name in ("add", "sub", "mul"):
            return getattr(builder, f"f{name}")(*operands, flags=flags)
        return self.mathematics(name, operands, dtype)

    def _divided(self, name: str, a: Any, b: Any, is_signed: bool) -> Any:
        """Python's ``//`` or ``%``. The hardware would fault on 0, and on the least over -1."""
        builder, zero, one = self.builder, a.type(0), a.type(1)
        by_zero = builder.icmp_signed("==", b, zero)
        if not is_signed:
            safe = builder.select(by_zero, one, b)
            result = (builder.urem if name == "remainder" else builder.udiv)(a, safe)
            return builder.select(by_zero, zero, result)
        if isinstance(b, ir.Constant) and 0 < b.constant < 2**63 and b.constant.bit_count() == 1:
            shift, mask = b.type(b.constant.bit_length() - 1), b.type(b.constant - 1)
            return builder.and_(a, mask) if name == "remainder" else builder.ashr(a, shift)
        is_unsafe = builder.or_(by_zero, builder.icmp_signed("==", b, a.type(-1)))
        safe = builder.select(is_unsafe, one, b)
        rest = builder.srem(a, safe)
        is_over = builder.select(
            builder.icmp_signed("<", safe, zero),
            builder.icmp_signed(">", rest, zero),
            builder.icmp_signed("<", rest, zero),
        )
        if name == "remainder":
            return builder.add(rest, builder.select(is_over, safe, zero))
        quotient = builder.sub(builder.sdiv(a, safe), builder.zext(is_over, a.type))
        return builder.select(is_unsafe, builder.mul(a, b), quotient)

    def _shifted(self, name: str, a: Any, count: Any, is_signed: bool) -> Any:
        builder, last = self.builder, a.type(a.type.width - 1)
        fits = builder.icmp_unsigned("<=", count, last)
        if name == "shift_right" and is_signed:
            return builder.ashr(a, builder.select(fits, count, last))
        shift = builder.shl if name == "shift_left" else builder.lshr
        return builder.select(fits, shift(a, builder.and_(count, last)), a.type(0))

    def _on_integers(self, name: str, operands: list[Any], dtype: np.dtype) -> Any:
        builder, a, b, is_signed = self.builder, operands[0], operands[-1], dtype.kind == "i"
        compare = builder.icmp_signed if is_signed else builder.icmp_unsigned
        match name:
            case "add" | "sub" | "mul" | "xor" | "neg":
                return getattr(builder, name)(*operands)
            case "and" | "or" | "not":
                return getattr(builder, f"{name}_")(*operands)
            case "advance":
                return builder.add(a, b, flags=("nsw",))
            case "min" | "max":
                return builder.select(compare("<" if name == "min" else ">", a, b), a, b)
            case "abs":
                return builder.select(compare("<", a, a.type(0)), builder.neg(a), a)
            case "floor_divide" | "remainder":
                return self._divided(name, a, b, is_signed)
            case "shift_left" | "shift_right":
                return self._shifted(name, a, b, is_signed)
            case "count_ones":
                return builder.ctpop(a)
            case "small":
                return self.small(a)
            case "rounds":
                return a
        return compare(COMPARISONS[name], a, b)

    def _plain(self, step: Step) -> list[Any]:
        (name,), source, target = step.options, step.inputs[0].dtype, step.outputs[0].dtype
        operands = list(map(self.number, step.inputs))
        if name == "cast":
            result = self._converted(operands[0], source, target)
        elif name == "bits":
            result = self.builder.bitcast(operands[0], number_type(target))
        elif name == "choose":
            result = self.builder.select(*operands)
        else:
            result = (self._on_floats if source.kind == "f" else self._on_integers)(
                name, operands, source
            )
        return [self.to_register(target, result)]

    def _pick(self, step: Step) -> list[Any]:
        (index, *items), dtype = step.inputs, step.outputs[0].dtype
        position = self._registers[index]
        if len(items) > _MOST_SELECTS and all(item.immediate is not None for item in items):
            with np.errstate(over="ignore"):
                start = self.table(np.array([item.immediate for item in items], dtype))
            return [self.load(self.advanced(start, position, dtype.itemsize), dtype)]
        chosen = flat(self._registers[items[0]])
        for i, item in enumerate(items[1:], 1):
            is_this = self.builder.icmp_unsigned("==", position, position.type(i))
            pairs = zip(flat(self._registers[item]), chosen)
            chosen = [self.builder.select(is_this, *pair) for pair in pairs]
        return [unflat(chosen, dtype.kind == "O")]


def split_float(emitter: ArithmeticEmitter, function: str, name: str, number: Any) -> Any:
    """One of the two results of C's ``frexp``."""
    builder = emitter.builder
    with builder.goto_entry_block():
        exponent = builder.alloca(number_type(I32))
    mantissa = emitter.external(function, number.type, [number, exponent])
    return mantissa if name == "mantissa" else builder.load(exponent)
