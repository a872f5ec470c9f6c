"""Instructions of the texture unit. In Python, a handle is its resource in the model.

The PTX ISA describes them under "Texture Instructions" and "Surface Instructions".
"""

from typing import TypeVar

from numbatex.ir.opcodes.syntax import ptx_type, ptx_vector, ptx_width, python_tuple, register_bits
from numbatex.ir.opcodes.table import OPCODES, Effects, Opcode, Operands
from numbatex.ir.program import Step
from numbatex.spec.geometry import Geometry

#: A name in Python's text, or a compiler's value.
Operand = TypeVar("Operand")


def _texture_geometry(geometry: Geometry) -> str:
    name = "cube" if geometry.cubemap else f"{geometry.axes}d"
    return f"a{name}" if geometry.layered else name


def _surface_geometry(geometry: Geometry) -> str:
    return f"a{geometry.axes}d" if geometry.outer else f"{geometry.axes}d"


def _predicated(read: str, step: Step, out: Operands, handle: str) -> str:
    """A read in the form that CUDA 12 assembles correctly when handles differ within a warp.

    The assembler loops over the distinct handles. Unless the read is predicated, CUDA 12 may put a
    move in that loop which overwrites the results of lanes that have finished. No handle is 0.
    The same form avoids a fault before sm_90, which ``test_assembler.py`` describes.
    """
    bits = register_bits(step.outputs[0].dtype)
    zeros = " ".join(f"mov.b{bits} {register}, 0;" for register in out)
    return f"{{ .reg .pred p; setp.ne.u64 p, {handle}, 0; {zeros} @p {read} }}"


def _split(operands: list[Operand], count: int) -> tuple[list[Operand], list[Operand]]:
    return operands[:count], operands[count:]


def _tex_ptx(step: Step, out: Operands, args: Operands) -> str:
    geometry, mode = step.options
    count = geometry.coordinates
    handle, where, rest = args[0], *_split(args[1:], geometry.layered + count)
    extras = rest if mode != "grad" else [ptx_vector(part) for part in _split(rest, count)]
    suffix = {"level": ".level", "grad": ".grad"}.get(mode, "")
    instruction = (
        f"tex{suffix}.{_texture_geometry(geometry)}.v4.{ptx_type(step.outputs[0].dtype)}"
        f".{ptx_type(step.inputs[-1].dtype)} "
        f"{', '.join([ptx_vector(out), f'[{handle}, {ptx_vector(where)}]', *extras])};"
    )
    return _predicated(instruction, step, out, handle)


def _xyz(operands: list[Operand], zero: Operand) -> list[Operand]:
    """The model takes a zero for each axis that is not there."""
    return [*operands, zero, zero][:3]


def texture_call(step: Step, args: list[Operand], zero: Operand) -> tuple[str, list[Operand]]:
    """The method of the model's texture unit that a ``tex`` step calls, and its arguments."""
    geometry, mode = step.options
    layer, rest = _split(args[1:], geometry.layered)
    where, rest = _split(rest, geometry.coordinates)
    if mode == "grad":
        rest = [name for part in _split(rest, geometry.coordinates) for name in _xyz(part, zero)]
    method = {"": "sample", "level": "sample_lod", "grad": "sample_grad", "index": "fetch"}[mode]
    return method, [*_xyz(where, zero), *(layer or [zero]), *rest]


def _tex_python(step: Step, args: Operands) -> str:
    method, operands = texture_call(step, args, "0")
    if method == "fetch":
        operands = [f"whole({operand})" for operand in operands]
    return f"{args[0]}.unit.{method}({', '.join(operands)})"


OPCODES["tex"] = Opcode(
    "handle, [layer], coordinates, [lod or gradients] -> four channels; geometry, mode",
    _tex_ptx,
    _tex_python,
    Effects.EARLY_OUTPUTS,
)


def _gather_ptx(step: Step, out: Operands, args: Operands) -> str:
    (geometry, channel), result = step.options, ptx_type(step.outputs[0].dtype)
    opcode = f"tld4.{'rgba'[channel]}.{_texture_geometry(geometry)}.v4.{result}.f32"
    instruction = f"{opcode} {ptx_vector(out)}, [{args[0]}, {ptx_vector(args[1:])}];"
    return _predicated(instruction, step, out, args[0])


def _gather_python(step: Step, args: Operands) -> str:
    *layer, x, y = args[1:]
    return f"{args[0]}.unit.gather({', '.join([x, y, str(step.options[1]), *(layer or ['0'])])})"


OPCODES["gather"] = Opcode(
    "handle, [layer], x, y -> one channel of four texels; geometry, channel",
    _gather_ptx,
    _gather_python,
    Effects.EARLY_OUTPUTS,
)


def _extent_ptx(step: Step, out: Operands, args: Operands) -> str:
    role, geometry, axis = step.options
    # A 1D layered array reports its layers as the height.
    query = ("width", "height", "depth")[min(axis, 1) if geometry.axes == 1 else axis]
    text = f"{'suq' if role == 'surface' else 'txq'}.{query}.b32 {out[0]}, [{args[0]}];"
    text = _predicated(text, step, out, args[0])
    if role == "surface" and geometry.cubemap and axis == 2:
        text += f" div.u32 {out[0]}, {out[0]}, 6;"  # suq counts faces, where txq counts cubes.
    return text


def _extent_python(step: Step, args: Operands) -> str:
    _, geometry, axis = step.options
    extent = f"{args[0]}.extents[{axis}]"
    return f"int32({extent} // 6)" if geometry.cubemap and axis == 2 else f"int32({extent})"


OPCODES["extent"] = Opcode(
    "handle -> extent; role, geometry, axis", _extent_ptx, _extent_python, Effects.EARLY_OUTPUTS
)


def surface_place(geometry: Geometry, where: list[Operand], zero: Operand) -> list[Operand]:
    """The model takes x, y, and then z or the layer."""
    layer, spatial = _split(where, geometry.outer > 0)
    x, y, z = _xyz(spatial, zero)
    return [x, y, *(layer or [z])]


def _surface_place(geometry: Geometry, where: Operands) -> str:
    return ", ".join(f"whole({operand})" for operand in surface_place(geometry, where, "0"))


def _surface_read_ptx(step: Step, out: Operands, args: Operands) -> str:
    geometry, boundary = step.options
    opcode = f"suld.b.{_surface_geometry(geometry)}{ptx_width(step.outputs)}.{boundary}"
    instruction = f"{opcode} {ptx_vector(out)}, [{args[0]}, {ptx_vector(args[1:])}];"
    return _predicated(instruction, step, out, args[0])


def _surface_read_python(step: Step, args: Operands) -> str:
    (geometry, boundary), count = step.options, len(step.outputs)
    access = f"np.{step.outputs[0].dtype}, {count}, {boundary!r}"
    elements = f"{args[0]}.unit.read({_surface_place(geometry, args[1:])}, {access})"
    return elements if count > 1 else f"{elements}[0]"


OPCODES["surface_read"] = Opcode(
    "handle, [layer], x in bytes, [y, z] -> elements; geometry, boundary",
    _surface_read_ptx,
    _surface_read_python,
    Effects.MEMORY | Effects.EARLY_OUTPUTS,
)


def _surface_write_ptx(step: Step, out: Operands, args: Operands) -> str:
    geometry, boundary = step.options
    count = geometry.axes + (geometry.outer > 0)
    where, data = _split(args[1:], count)
    opcode = f"sust.b.{_surface_geometry(geometry)}{ptx_width(step.inputs[1 + count :])}.{boundary}"
    return f"{opcode} [{args[0]}, {ptx_vector(where)}], {ptx_vector(data)};"


def _surface_write_python(step: Step, args: Operands) -> str:
    geometry, boundary = step.options
    where, data = _split(args[1:], geometry.axes + (geometry.outer > 0))
    access = f"np.{step.inputs[-1].dtype}, {python_tuple(data)}, {boundary!r}"
    return f"{args[0]}.unit.write({_surface_place(geometry, where)}, {access})"


OPCODES["surface_write"] = Opcode(
    "handle, [layer], x in bytes, [y, z], elements -> nothing; geometry, boundary",
    _surface_write_ptx,
    _surface_write_python,
    Effects.MEMORY,
)


def _set_size_ptx(step: Step, out: Operands, args: Operands) -> str:
    return f"ld.global.nc.b64 {out[0]}, [{args[0]}];"


def _set_member_ptx(step: Step, out: Operands, args: Operands) -> str:
    """A set is a pointer to ``[count, handles..., fallback]``."""
    return (
        f"{{ .reg .u64 slot; mad.lo.u64 slot, {args[1]}, 8, {args[0]}; "
        f"ld.global.nc.b64 {out[0]}, [slot+8]; }}"
    )


OPCODES["set_size"] = Opcode(
    "set -> its count of members",
    _set_size_ptx,
    lambda step, args: f"{step.outputs[0].dtype}(len({args[0]}.members) - 1)",
)
OPCODES["set_member"] = Opcode(
    "set, slot -> handle", _set_member_ptx, lambda step, args: f"{args[0]}.members[{args[1]}]"
)
