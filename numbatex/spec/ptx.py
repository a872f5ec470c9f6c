"""Each step of a program as inline PTX, with the operand syntax of LLVM."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from numbatex.spec.geometry import Geometry
from numbatex.spec.program import F64, Step, Value


@dataclass(frozen=True)
class Asm:
    text: str
    constraints: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    #: It reads or writes memory that a kernel can change, so it must stay where it is.
    ordered: bool


def register_bits(dtype: np.dtype) -> int:
    """PTX has no 8-bit registers. A byte's upper half is unspecified."""
    return max(16, 8 * dtype.itemsize)


def in_float_register(dtype: np.dtype) -> bool:
    return dtype.kind == "f" and dtype.itemsize >= 4


def _constraint(dtype: np.dtype) -> str:
    letters = {32: "f", 64: "d"} if in_float_register(dtype) else {16: "h", 32: "r", 64: "l"}
    return letters[register_bits(dtype)]


def _type(dtype: np.dtype) -> str:
    return {"f": "f", "i": "s"}.get(dtype.kind, "u") + str(8 * dtype.itemsize)


def _immediate(value: Value) -> str:
    if not in_float_register(value.dtype):
        return str(int(value.immediate or 0))
    code = value.dtype.char
    return f"0{code}{struct.pack('>' + code, value.immediate).hex().upper()}"


def _vector(operands: Sequence[str]) -> str:
    """Three entries are padded to four."""
    padded = [*operands, operands[-1]] if len(operands) == 3 else operands
    return "{" + ", ".join(padded) + "}"


def _texture_geometry(geometry: Geometry) -> str:
    return "a" * geometry.layered + ("cube" if geometry.cubemap else f"{geometry.axes}d")


def _surface_geometry(geometry: Geometry) -> str:
    return "a" * (geometry.outer > 0) + f"{geometry.axes}d"


def _width(values: Sequence[Value]) -> str:
    return f".v{len(values)}" * (len(values) > 1) + f".b{8 * values[0].dtype.itemsize}"


Operands = list[str]


def _arithmetic(step: Step, out: Operands, args: Operands) -> str:
    dtype, opcode = step.outputs[0].dtype, step.opcode
    if opcode in ("shl", "shr", "or"):
        return f"{opcode}.b{8 * dtype.itemsize} {out[0]}, {', '.join(args)};"
    if dtype.kind == "f":
        # Without a rounding mode, ptxas may fuse steps and the simulator's bits would differ.
        opcode = {"fma_unit": "fma.rn.sat"}.get(opcode, opcode)
        opcode += ".rn" * (opcode in ("add", "sub", "mul", "div", "fma"))
    elif opcode == "mul":
        opcode += ".lo"
    return f"{opcode}.{_type(dtype)} {out[0]}, {', '.join(args)};"


def _floor_fma(step: Step, out: Operands, args: Operands) -> str:
    # Rounding down first keeps the sum from crossing a whole number.
    return f"fma.rm.f32 {out[0]}, {', '.join(args)}; cvt.rmi.f32.f32 {out[0]}, {out[0]};"


def _rint(step: Step, out: Operands, args: Operands) -> str:
    name = _type(step.outputs[0].dtype)
    return f"cvt.rni.{name}.{name} {out[0]}, {args[0]};"


def _convert(step: Step, out: Operands, args: Operands) -> str:
    source, target = step.inputs[0].dtype, step.outputs[0].dtype
    tail = f"{_type(target)}.{_type(source)} {out[0]}, {args[0]};"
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
    nan = f"setp.nan.{_type(source)} p, {args[0]}, {args[0]};"
    zero = f"@p mov.b{register_bits(target)} {out[0]}, 0;"
    return f"{{ .reg .pred p; {nan} cvt.rzi.{tail} {zero} }}"


def _move(step: Step, out: Operands, args: Operands) -> str:
    return f"mov.b{register_bits(step.outputs[0].dtype)} {out[0]}, {args[0]};"


def _select(step: Step, out: Operands, args: Operands) -> str:
    compared, (test,) = step.inputs[0].dtype, step.options
    comparison = f"lo.u{8 * compared.itemsize}" if test == "below" else f"{test}.{_type(compared)}"
    chosen = step.outputs[0].dtype
    suffix = _type(chosen) if in_float_register(chosen) else f"b{register_bits(chosen)}"
    return (
        f"{{ .reg .pred p; setp.{comparison} p, {args[0]}, {args[1]}; "
        f"selp.{suffix} {out[0]}, {args[2]}, {args[3]}, p; }}"
    )


def _modulo(step: Step, out: Operands, args: Operands) -> str:
    """Python's ``%`` on int64. It divides only when the index is more than a period outside."""
    index, period = args
    return (
        f"{{ .reg .pred p; .reg .s64 t; mov.b64 t, {index}; "
        f"setp.ge.s64 p, t, {period}; @p sub.s64 t, t, {period}; "
        f"setp.lt.s64 p, t, 0; @p add.s64 t, t, {period}; "
        f"setp.hs.u64 p, t, {period}; @p rem.s64 t, t, {period}; "
        f"setp.lt.s64 p, t, 0; @p add.s64 t, t, {period}; mov.b64 {out[0]}, t; }}"
    )


def _tex(step: Step, out: Operands, args: Operands) -> str:
    """Inputs: the handle, the layer if any, the coordinates, then the lod or the gradients."""
    geometry, mode = step.options
    count = geometry.coordinates
    handle, where, rest = args[0], *_split(args[1:], geometry.layered + count)
    extras = rest if mode != "grad" else [_vector(part) for part in _split(rest, count)]
    suffix = {"level": ".level", "grad": ".grad"}.get(mode, "")
    instruction = (
        f"tex{suffix}.{_texture_geometry(geometry)}.v4.{_type(step.outputs[0].dtype)}"
        f".{_type(step.inputs[-1].dtype)} "
        f"{', '.join([_vector(out), f'[{handle}, {_vector(where)}]', *extras])};"
    )
    return _predicated(instruction, handle, out)


def _predicated(fetch: str, handle: str, out: Operands) -> str:
    """A fetch in the form that CUDA 12 assembles correctly when handles differ within a warp.

    The assembler loops over the distinct handles. Unless the fetch is predicated, CUDA 12 may put a
    move in that loop which overwrites the results of lanes that have finished.
    """
    zeros = " ".join(f"mov.b32 {register}, 0;" for register in out)
    return f"{{ .reg .pred p; setp.ne.u64 p, {handle}, 0; {zeros} @p {fetch} }}"


def _split(operands: Operands, count: int) -> tuple[Operands, Operands]:
    return operands[:count], operands[count:]


def _gather(step: Step, out: Operands, args: Operands) -> str:
    (geometry, channel), result = step.options, _type(step.outputs[0].dtype)
    opcode = f"tld4.{'rgba'[channel]}.{_texture_geometry(geometry)}.v4.{result}.f32"
    instruction = f"{opcode} {_vector(out)}, [{args[0]}, {_vector(args[1:])}];"
    return _predicated(instruction, args[0], out)


def _extent(step: Step, out: Operands, args: Operands) -> str:
    role, geometry, axis = step.options
    # A 1D layered array reports its layers as the height.
    query = ("width", "height", "depth")[min(axis, 1) if geometry.axes == 1 else axis]
    text = f"{'suq' if role == 'surface' else 'txq'}.{query}.b32 {out[0]}, [{args[0]}];"
    if role == "surface" and geometry.cubemap and axis == 2:
        text += f" div.u32 {out[0]}, {out[0]}, 6;"  # suq counts faces, where txq counts cubes.
    return text


def _surface_read(step: Step, out: Operands, args: Operands) -> str:
    geometry, boundary = step.options
    opcode = f"suld.b.{_surface_geometry(geometry)}{_width(step.outputs)}.{boundary}"
    return f"{opcode} {_vector(out)}, [{args[0]}, {_vector(args[1:])}];"


def _surface_write(step: Step, out: Operands, args: Operands) -> str:
    geometry, boundary = step.options
    count = geometry.axes + (geometry.outer > 0)
    where, data = _split(args[1:], count)
    opcode = f"sust.b.{_surface_geometry(geometry)}{_width(step.inputs[1 + count :])}.{boundary}"
    return f"{opcode} [{args[0]}, {_vector(where)}], {_vector(data)};"


def _set_size(step: Step, out: Operands, args: Operands) -> str:
    return f"ld.global.nc.b64 {out[0]}, [{args[0]}];"


def _set_member(step: Step, out: Operands, args: Operands) -> str:
    """A set is a pointer to ``[count, handles..., fallback]``."""
    return (
        f"{{ .reg .u64 slot; mad.lo.u64 slot, {args[1]}, 8, {args[0]}; "
        f"ld.global.nc.b64 {out[0]}, [slot+8]; }}"
    )


def _load(step: Step, out: Operands, args: Operands) -> str:
    target = _vector(out) if len(out) > 1 else out[0]
    return f"ld.global{_width(step.outputs)} {target}, [{args[0]}];"


def _store(step: Step, out: Operands, args: Operands) -> str:
    data = _vector(args[1:]) if len(args) > 2 else args[1]
    return f"st.global{_width(step.inputs[1:])} [{args[0]}], {data};"


_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "div",
    "min",
    "max",
    "neg",
    "fma",
    "fma_unit",
    "shl",
    "shr",
    "or",
)
_RENDERERS: dict[str, Callable[[Step, Operands, Operands], str]] = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    "floor_fma": _floor_fma,
    "rint": _rint,
    "convert": _convert,
    "saturate": _convert,
    "move": _move,
    "select": _select,
    "modulo": _modulo,
    "tex": _tex,
    "gather": _gather,
    "extent": _extent,
    "surface_read": _surface_read,
    "surface_write": _surface_write,
    "set_size": _set_size,
    "set_member": _set_member,
    "load": _load,
    "store": _store,
}
_ORDERED = ("surface_read", "surface_write", "load", "store")


def render(step: Step) -> Asm:
    registers = tuple(dict.fromkeys(v for v in step.inputs if v.immediate is None))
    names = {value: f"${i}" for i, value in enumerate(step.outputs + registers)}
    out = [names[value] for value in step.outputs]
    args = [names.get(value) or _immediate(value) for value in step.inputs]
    ordered = step.opcode in _ORDERED
    # A fetch zeroes its outputs before it reads its inputs, so they must not share a register.
    written = "=&" if step.opcode in ("tex", "gather") else "="
    constraints = [f"{written}{_constraint(value.dtype)}" for value in step.outputs]
    constraints += [_constraint(value.dtype) for value in registers] + ["~{memory}"] * ordered
    text = _RENDERERS[step.opcode](step, out, args)
    return Asm(text, ",".join(constraints), registers, step.outputs, ordered)
