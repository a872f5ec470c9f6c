"""The emitter of whole shaders for a GPU."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from llvmlite import ir

from numbatex.compilers.emitter import ArrayParts
from numbatex.compilers.llvm_emitter import BYTE, INT64, register_type
from numbatex.compilers.nvvm_emitter import NVVMEmitter
from numbatex.ir.program import F32, U32, Program, Step, Value, all_steps, leaves, trace
from numbatex.lifting.emitters.arithmetic import BIT, flat, split_float, unflat
from numbatex.lifting.emitters.whole import WholeEmitter, contiguous
from numbatex.lifting.unseen import Unseen
from numbatex.rules import trigonometry

_WORD = ir.IntType(32)
_GLOBAL_ADDRESS_SPACE = 1
#: CUDA's own versions of these hold float64 instructions, even for a float32 argument.
_IN_FLOAT32 = {"sin": trigonometry.sine, "cos": trigonometry.cosine, "tan": trigonometry.tangent}
_APPROXIMATE = "sin", "cos", "tan", "exp", "log", "log2", "log10", "pow"
_IN_LIBDEVICE = {"abs": "fabs", "min": "fmin", "max": "fmax", "remainder_nearest": "remainder"}


class _Module:
    """What the functions of one kernel share."""

    def __init__(self, module: Any, kernel: Program) -> None:
        self.is_all_global = not _has_own_memory(kernel)
        self.has_small_arrays = kernel.known.is_small
        #: Each failure's code, from 1 up.
        self.failures: dict[tuple[str, str], int] = {}
        self.functions: dict[Program, Any] = {}
        self.tables: dict[int, tuple[np.ndarray, Any]] = {}
        self.report = _inlined_function(module, ir.VoidType(), [_WORD])


def _inlined_function(module: Any, result: Any, parameters: Sequence[Any]) -> Any:
    name = module.get_unique_name("numbatex_part")
    function = ir.Function(module, ir.FunctionType(result, parameters), name)
    function.linkage = "internal"
    function.attributes.add("alwaysinline")
    return function


def _has_own_memory(program: Program) -> bool:
    return any(
        step.opcode in ("local_array", "shared_array")
        or (step.opcode == "call" and _has_own_memory(step.options[0]))
        for step in all_steps(program.steps)
    )


def _has_checks(steps: Sequence[Step]) -> bool:
    return any(
        step.opcode == "require"
        or (step.opcode == "index" and step.options[1])
        or (
            step.opcode == "call"
            and step.options[0].is_lifted
            and _has_checks(step.options[0].steps)
        )
        for step in all_steps(steps)
    )


class GpuEmitter(WholeEmitter, NVVMEmitter):
    """A failed check is only noted, as a branch would keep reads from overlapping.

    The thread goes on with a harmless index. It reports the fault when it ends, and
    whenever it goes round a loop that might not end.
    """

    _module: _Module
    #: Points to the code of the last check that failed, or to 0.
    _fault: Any
    _may_have_fault = False

    def emit_kernel(self, types: Sequence[Any], values: Sequence[Any]) -> None:
        self._module, self._fault = (
            _Module(self.builder.module, self._program),
            self.on_stack(_WORD),
        )
        self._may_have_fault = _has_checks(self._program.steps)
        self.builder.store(_WORD(0), self._fault)
        self.emit_for(types, values)
        self._report_fault()
        (code,) = self._module.report.args
        self.builder = builder = ir.IRBuilder(self._module.report.append_basic_block())
        for (error, message), number in self._module.failures.items():
            flag = Value(self._program, U32)
            self._registers[flag] = builder.zext(
                builder.icmp_unsigned("==", code, _WORD(number)), _WORD
            )
            self.instruction(Step("fail", (flag,), (), (error, message)))
        builder.ret_void()

    def is_all_global(self) -> bool:
        return self._module.is_all_global

    def instruction(self, step: Step) -> list[Any]:
        # The code for other memory is long, and takes the assembler 10 ms for each addition.
        if step.opcode == "array_atomic_add" and self._module.is_all_global:
            step = replace(step, options=(*step.options, True))
        if step.opcode == "array_is_global" and self._module.is_all_global:
            return [_WORD(1)]
        return super().instruction(step)

    def _short(self, count: Any, stride: Any) -> list[Any]:
        """Two numbers of 32 bits are multiplied and added to an address in one instruction."""
        pair, builder = list(map(self._int64, (count, stride))), self.builder
        is_constant = isinstance(stride, int | ir.Constant)
        if is_constant or not self._module.has_small_arrays:
            return pair
        return [builder.sext(builder.trunc(number, _WORD), INT64) for number in pair]

    def advanced(self, pointer: Any, count: Any, stride: Any) -> Any:
        return super().advanced(pointer, *self._short(count, stride))

    def _moved(self, pointer: Any, index: Any, stride: Any) -> Any:
        return super()._moved(pointer, *self._short(index, stride))

    def _code_of(self, error: type[BaseException], message: str) -> Any:
        failures = self._module.failures
        return _WORD(failures.setdefault((error.__name__, message), len(failures) + 1))

    def _report(self, code: Any) -> None:
        self.builder.call(self._module.report, [code])
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "trap;", "", [], True)
        self.builder.unreachable()

    def _report_fault(self) -> None:
        if self._may_have_fault:
            code = self.builder.load(self._fault)
            with self.builder.if_then(self.builder.icmp_unsigned("!=", code, _WORD(0)), False):
                self._report(code)

    def check(self, holds: Any, error: type[BaseException], message: str) -> None:
        code, earlier = self._code_of(error, message), self.builder.load(self._fault)
        self.builder.store(self.builder.select(holds, earlier, code), self._fault)

    def within(self, index: Any, extent: Any, wraps: bool, is_checked: bool) -> Any:
        builder, one = self.builder, index.type(1)

        def lesser(a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_unsigned("<", a, b), a, b)

        if not is_checked and index.type == INT64:  # LLVM can often prove this form needless.
            return super().within(index, extent, wraps, is_checked)
        # Without its sign, a negative index is the greater of the two.
        index = lesser(index, builder.add(index, extent)) if wraps else index
        last = builder.sub(extent, lesser(extent, one))
        return lesser(index, last) if is_checked else index

    def narrowly_within(self, index: Any, extent: Any, wraps: bool, is_checked: bool) -> Any:
        """A GPU's integers have 32 bits, so this takes half the instructions."""
        index, extent = (self.builder.trunc(number, _WORD) for number in (index, extent))
        return self.builder.zext(self.within(index, extent, wraps, is_checked), INT64)

    def fail(self, error: type[BaseException], message: str) -> None:
        self._report_fault()
        self._report(self._code_of(error, message))

    def _loop(self, step: Step) -> list[Any]:
        first, body = step.options[1].steps, step.options[1]
        is_counted = any(s.options == ("rounds",) for s in first)
        start = self._targets[step.options[0]] = self.builder.append_basic_block()
        self.builder.branch(start)
        self.builder.position_at_end(start)
        if not is_counted:
            self._report_fault()
        return self._block(body)

    def _function_for(self, program: Program, registers: list[Any]) -> Any:
        """A frame makes several elements, and writing out each one's steps would take long."""
        sizes = [len(flat(register)) for register in registers]
        parameters = [self._fault.type, *(part.type for r in registers for part in flat(r))]
        result = ir.LiteralStructType([register_type(v.dtype) for v in leaves(program.result)])
        function = _inlined_function(
            self.builder.module, result if result.elements else ir.VoidType(), parameters
        )
        builder = ir.IRBuilder(function.append_basic_block())
        body = function.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        inner = GpuEmitter(self.context, builder, program, self.fastmath)
        inner._module, inner._may_have_fault = self._module, self._may_have_fault
        inner._fault, *rest = function.args
        inputs = []
        for size, register in zip(sizes, registers):
            # A stride that is a constant here must be one there, before the function is inlined.
            parts = [
                old if isinstance(old, ir.Constant) and size > 1 else new
                for old, new in zip(flat(register), rest)
            ]
            inputs.append(unflat(parts, isinstance(register, tuple)))
            rest = rest[size:]
        packed = result(ir.Undefined)
        for i, output in enumerate(inner.inline(program, inputs)):
            packed = builder.insert_value(packed, output, i)
        builder.ret(packed) if result.elements else builder.ret_void()
        return function

    def _call(self, step: Step) -> list[Any]:
        (program,), functions = step.options, self._module.functions
        if not program.is_lifted:
            return super()._call(step)
        registers = [self._registers[value] for value in step.inputs]
        if program not in functions:
            functions[program] = self._function_for(program, registers)
        given = [self._fault, *(part for register in registers for part in flat(register))]
        result = self.builder.call(functions[program], given)
        return [self.builder.extract_value(result, i) for i in range(len(step.outputs))]

    def mathematics(self, name: str, operands: list[Any], dtype: np.dtype) -> Any:
        kind, suffix = operands[0].type, "f" if dtype == F32 else ""
        is_rough = self.fastmath and dtype == F32
        if name == "product":
            return self.by_opcode("mul", operands, dtype, dtype)
        if name == "div":
            return (
                self.external("__nv_fast_fdividef", kind, operands)
                if is_rough
                else self.builder.fdiv(*operands)
            )
        if name in ("mantissa", "exponent"):
            return split_float(self, f"__nv_frexp{suffix}", name, operands[0])
        if is_rough and name in _APPROXIMATE:
            return self.external(f"__nv_fast_{name}f", kind, operands)
        if dtype == F32 and name in _IN_FLOAT32:
            return self.inline(trace(name, _IN_FLOAT32[name], ("x",), (F32,)), operands)[0]
        return self.external(f"__nv_{_IN_LIBDEVICE.get(name, name)}{suffix}", kind, operands)

    def saturated(self, number: Any, source: np.dtype, target: np.dtype) -> Any:
        return self.by_opcode("convert", [number], source, target)

    def small(self, number: Any) -> Any:
        # LLVM would merge a bare truncation and extension, and then convert all 64 bits.
        word = self.by_opcode("move", [self.builder.trunc(number, _WORD)], U32, U32)
        return self.builder.zext(word, number.type)

    def table(self, array: np.ndarray) -> Any:
        tables = self._module.tables
        if id(array) not in tables:
            tables[id(array)] = array, self.global_bytes(array, _GLOBAL_ADDRESS_SPACE)
        return self.builder.addrspacecast(tables[id(array)][1], BYTE.as_pointer())

    def add_float(self, pointer: Any, number: Any) -> Any:
        name = "f32" if number.type == ir.FloatType() else "f64"
        return self.external(
            f"llvm.nvvm.atomic.load.add.{name}.p0{name}", number.type, [pointer, number]
        )

    def load_fresh(self, pointer: Any, is_global: bool = False) -> Any:
        bits = pointer.type.pointee.width
        kind, letter = ir.IntType(max(bits, 16)), {32: "r", 64: "l"}.get(bits, "h")
        signature, text = ir.FunctionType(kind, [INT64]), f"ld.volatile.u{bits} $0, [$1];"
        if is_global:
            text = f"{{ .reg .u64 at; cvta.to.global.u64 at, $1; ld.global.cg.u{bits} $0, [at]; }}"
        loaded = self.builder.asm(signature, text, f"={letter},l", [self.address(pointer)], True)
        return self.builder.trunc(loaded, pointer.type.pointee)

    def compare_and_swap(self, pointer: Any, expected: Any, new: Any) -> Any:
        builder = self.builder
        if new.type.width >= 32:
            return builder.extract_value(builder.cmpxchg(pointer, expected, new, "monotonic"), 0)
        # A narrower element is swapped with the word around it, again if only the rest had changed.
        skew = builder.and_(self.address(pointer), INT64(3))
        start = builder.gep(builder.bitcast(pointer, BYTE.as_pointer()), [builder.neg(skew)])
        word = builder.bitcast(start, _WORD.as_pointer())
        shift = builder.trunc(builder.mul(skew, INT64(8)), _WORD)
        mask, old_bits, new_bits = (
            builder.shl(builder.zext(bits, _WORD), shift) for bits in (new.type(-1), expected, new)
        )
        attempt, done = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(attempt)
        builder.position_at_end(attempt)
        rest = builder.and_(self.load_fresh(word), builder.not_(mask))
        seen = self.compare_and_swap(word, builder.or_(rest, old_bits), builder.or_(rest, new_bits))
        is_rest_same = builder.icmp_unsigned("==", builder.and_(seen, builder.not_(mask)), rest)
        builder.cbranch(is_rest_same, done, attempt)
        builder.position_at_end(done)
        return builder.trunc(builder.lshr(seen, shift), new.type)

    def call_unseen(self, unseen: Unseen, compiled: Any, values: list[Any]) -> Any:
        self._report_fault()
        status, result = self.context.call_internal_no_propagate(
            self.builder, compiled.fndesc, compiled.signature, values
        )
        with self.builder.if_then(status.is_error, likely=False):
            self.fail(RuntimeError, unseen.message)
        return result

    def _array_of_rows(self, step: Step) -> list[Any]:
        """The masks change nothing, but they show the alignment, where an assumption may not."""
        (pointer, shape, strides), builder = self._registers[step.inputs[0]], self.builder
        length, itemsize, alignment = step.options
        if alignment > itemsize:
            in_global, mask = BYTE.as_pointer(_GLOBAL_ADDRESS_SPACE), INT64(-alignment)
            start = builder.and_(self.address(builder.addrspacecast(pointer, in_global)), mask)
            pointer = builder.addrspacecast(builder.inttoptr(start, in_global), pointer.type)
            strides = [builder.and_(stride, mask) for stride in strides]
        strides = [*strides[:-2], INT64(length * itemsize), INT64(itemsize)]
        return [ArrayParts(pointer, [*shape[:-1], INT64(length)], strides)]

    def _thread_index(self, step: Step) -> list[Any]:
        group, axis = step.options
        register = "tid" if group == "threadIdx" else "ctaid"
        return [self.external(f"llvm.nvvm.read.ptx.sreg.{register}.{axis}", _WORD, [])]

    def _barrier(self, step: Step) -> list[Any]:
        self.external("llvm.nvvm.barrier0", ir.VoidType(), [])
        return []

    def _shuffle(self, step: Step) -> list[Any]:
        value, lanes = map(self.number, step.inputs)
        builder = self.builder

        def shuffled(word: Any) -> Any:
            every_lane, by_xor, last_lane = _WORD(-1), _WORD(3), _WORD(31)
            operands, pair = [every_lane, by_xor, word, lanes, last_lane], [_WORD, BIT]
            found = self.external("llvm.nvvm.shfl.sync.i32", ir.LiteralStructType(pair), operands)
            return builder.extract_value(found, 0)

        if step.inputs[0].dtype.itemsize == 4:
            return [builder.bitcast(shuffled(builder.bitcast(value, _WORD)), value.type)]
        bits = builder.bitcast(value, INT64)
        halves = (builder.trunc(half, _WORD) for half in (bits, builder.lshr(bits, INT64(32))))
        low, high = (builder.zext(shuffled(half), INT64) for half in halves)
        return [builder.bitcast(builder.or_(low, builder.shl(high, INT64(32))), value.type)]

    def _shared_array(self, step: Step) -> list[Any]:
        number, layout = step.options
        start = self._shared_bytes(f"numbatex_own_{number}", layout.nbytes, layout.alignment)
        return [contiguous(start, layout.shape, layout.dtype)]
