"""Arithmetic and conversions. Floats round to nearest at every step, and integers wrap."""

from functools import partial

from numbatex.ir.opcodes.syntax import exact, ptx_type, register_bits
from numbatex.ir.opcodes.table import OPCODES, Opcode, Operands
from numbatex.ir.program import F32, F64, Step


def _typed(expression: str, step: Step, args: Operands) -> str:
    """Python that computes ``expression`` exactly, and then rounds it or wraps it to its type."""
    operands, single = map(exact, step.inputs, args), step.outputs[0].dtype == F32
    expression = expression.replace("FMA", "fma32" if single else "fma")
    return f"{step.outputs[0].dtype}({expression.format(*operands)})"


def _arithmetic_ptx(step: Step, out: Operands, args: Operands) -> str:
    dtype, opcode = step.outputs[0].dtype, step.opcode
    if opcode in ("shl", "shr", "or", "and", "xor"):
        return f"{opcode}.b{8 * dtype.itemsize} {out[0]}, {', '.join(args)};"
    if dtype.kind == "f":
        # Without a rounding mode, ptxas may fuse steps and the simulator's bits would differ.
        opcode = {"fma_unit": "fma.rn.sat"}.get(opcode, opcode)
        opcode += ".rn" * (opcode in ("add", "sub", "mul", "div", "fma"))
    elif opcode == "mul":
        opcode += ".lo"
    return f"{opcode}.{ptx_type(dtype)} {out[0]}, {', '.join(args)};"


def _shift_right_python(step: Step, args: Operands) -> str:
    """It shifts zeros in, even if the type has a sign. A CPU cannot shift by all 64 at once."""
    return _typed(
        f"whole(uint{8 * step.outputs[0].dtype.itemsize}({{0}})) >> {{1}} // 2 >> ({{1}} + 1) // 2",
        step,
        args,
    )


for _name, _signature, _expression in (
    ("add", "a, b -> sum", "{} + {}"),
    ("sub", "a, b -> difference", "{} - {}"),
    ("mul", "a, b -> product", "{} * {}"),
    ("div", "a, b -> quotient of floats, or of small unsigned integers", "divide({}, {})"),
    ("min", "a, b -> the lesser, or the one that is not NaN", "least({}, {})"),
    ("max", "a, b -> the greater, or the one that is not NaN", "greatest({}, {})"),
    ("abs", "a -> its magnitude", "abs({})"),
    ("neg", "a -> its negative", "-{}"),
    ("fma", "a, b, c -> a * b + c, rounded once", "FMA({}, {}, {})"),
    ("fma_unit", "a, b, c -> the same within 0 to 1, with NaN as 0", "unit(FMA({}, {}, {}))"),
    ("shl", "a, count -> shifted bits", "{} << {}"),
    ("or", "a, b -> the bits of either", "{} | {}"),
    ("and", "a, b -> the bits of both", "{} & {}"),
    ("xor", "a, b -> the bits of just one", "{} ^ {}"),
):
    OPCODES[_name] = Opcode(_signature, _arithmetic_ptx, partial(_typed, _expression))
OPCODES["shr"] = Opcode("a, count -> shifted bits", _arithmetic_ptx, _shift_right_python)


def _fma_wide_ptx(step: Step, out: Operands, args: Operands) -> str:
    """The assembler makes one instruction of this, where it makes three of ``mad.wide``."""
    a, b, c = args
    return (
        f"{{ .reg .s32 low, high; mov.b64 {{low, high}}, {c}; mad.lo.cc.s32 low, {a}, {b}, low; "
        f"madc.hi.s32 high, {a}, {b}, high; mov.b64 {out[0]}, {{low, high}}; }}"
    )


OPCODES["fma_wide"] = Opcode(
    "a, b, c -> a * b + c, of two int32 and an int64",
    _fma_wide_ptx,
    partial(_typed, "{} * {} + {}"),
)


def _floor_fma_ptx(step: Step, out: Operands, args: Operands) -> str:
    name, result = ptx_type(step.outputs[0].dtype), out[0]
    if [value.immediate for value in step.inputs] == [None, 1, 0]:
        return f"cvt.rmi.{name}.{name} {result}, {args[0]};"
    # Rounding down first keeps the sum from crossing a whole number.
    return f"fma.rm.{name} {result}, {', '.join(args)}; cvt.rmi.{name}.{name} {result}, {result};"


OPCODES["floor_fma"] = Opcode(
    "a, b, c -> the floor of a * b + c", _floor_fma_ptx, partial(_typed, "floor_FMA({}, {}, {})")
)


def _rint_ptx(step: Step, out: Operands, args: Operands) -> str:
    name = ptx_type(step.outputs[0].dtype)
    return f"cvt.rni.{name}.{name} {out[0]}, {args[0]};"


OPCODES["rint"] = Opcode("a -> the nearest whole float", _rint_ptx, partial(_typed, "rint({})"))


def _modulo_ptx(step: Step, out: Operands, args: Operands) -> str:
    """Python's ``%`` on int64. It divides only when the index is more than a period outside."""
    index, period = args
    return (
        f"{{ .reg .pred p; .reg .s64 t; mov.b64 t, {index}; "
        f"setp.ge.s64 p, t, {period}; @p sub.s64 t, t, {period}; "
        f"setp.lt.s64 p, t, 0; @p add.s64 t, t, {period}; "
        f"setp.hs.u64 p, t, {period}; @p rem.s64 t, t, {period}; "
        f"setp.lt.s64 p, t, 0; @p add.s64 t, t, {period}; mov.b64 {out[0]}, t; }}"
    )


OPCODES["modulo"] = Opcode("index, period -> remainder", _modulo_ptx, partial(_typed, "{} % {}"))


def _floor_quotient_ptx(step: Step, out: Operands, args: Operands) -> str:
    a, b = args
    return (
        f"{{ .reg .pred p; .reg .s64 q, r; div.s64 q, {a}, {b}; mul.lo.s64 r, q, {b}; "
        f"setp.ne.s64 p, r, {a}; xor.b64 r, {a}, {b}; setp.lt.and.s64 p, r, 0, p; "
        f"@p sub.s64 q, q, 1; mov.b64 {out[0]}, q; }}"
    )


OPCODES["floor_quotient"] = Opcode(
    "a, b -> a // b of int64, where b is not 0", _floor_quotient_ptx, partial(_typed, "{} // {}")
)


def _shift_ptx(instruction: str, step: Step, out: Operands, args: Operands) -> str:
    count = f".reg .u32 n; cvt.sat.u32.u64 n, {args[1]};"
    return f"{{ {count} {instruction} {out[0]}, {args[0]}, n; }}"


for _name, _instruction, _expression in (
    ("shift_left", "shl.b64", "{0} << {1} if 0 <= {1} < 64 else 0"),
    ("shift_right", "shr.s64", "{0} >> ({1} if 0 <= {1} < 64 else 63)"),
):
    OPCODES[_name] = Opcode(
        "a, count -> an int64 times or over 2**count, where a negative count is a huge one",
        partial(_shift_ptx, _instruction),
        partial(_typed, _expression),
    )
OPCODES["power"] = Opcode(
    "a, b -> a**b of floats, whose last bits differ between back ends",
    None,
    partial(_typed, "power({}, {})"),
)


def _convert_ptx(step: Step, out: Operands, args: Operands) -> str:
    source, target = step.inputs[0].dtype, step.outputs[0].dtype
    tail = f"{ptx_type(target)}.{ptx_type(source)} {out[0]}, {args[0]};"
    if step.opcode == "saturate":
        return f"cvt.sat.{tail}"
    if target.kind == "f":
        widens = source.kind == "f" and source.itemsize < target.itemsize
        return f"cvt.{tail}" if widens else f"cvt.rn.{tail}"
    if source.kind != "f":
        return f"cvt.{tail}"
    if source != F64 and target.itemsize < 8:
        return f"cvt.rzi.{tail}"
    # Conversions that involve 64 bits turn NaN into the lowest integer, not into 0.
    nan = f"setp.nan.{ptx_type(source)} p, {args[0]}, {args[0]};"
    zero = f"@p mov.b{register_bits(target)} {out[0]}, 0;"
    return f"{{ .reg .pred p; {nan} cvt.rzi.{tail} {zero} }}"


def _convert_python(step: Step, args: Operands) -> str:
    source, target = step.inputs[0].dtype, step.outputs[0].dtype
    if step.opcode == "saturate" or (source.kind == "f" and target.kind != "f"):
        return f"saturated_{target}({exact(step.inputs[0], args[0])})"
    return f"{target}({args[0]})"


OPCODES["convert"] = Opcode("a -> its value in another type", _convert_ptx, _convert_python)
OPCODES["saturate"] = Opcode("integer -> the nearest in a type", _convert_ptx, _convert_python)


def _move_ptx(step: Step, out: Operands, args: Operands) -> str:
    return f"mov.b{register_bits(step.outputs[0].dtype)} {out[0]}, {args[0]};"


def _move_python(step: Step, args: Operands) -> str:
    source, target = step.inputs[0].dtype, step.outputs[0].dtype
    return args[0] if source == target else f"reinterpret({args[0]}, np.{source}, np.{target})"


OPCODES["move"] = Opcode("a -> its bits as another type", _move_ptx, _move_python)
