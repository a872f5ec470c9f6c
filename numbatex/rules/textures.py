"""The ``tex*`` functions, and the steps that other rules build on."""

from collections.abc import Sequence

import numpy as np

from numbatex.ir.kinds import Constant
from numbatex.ir.program import F32, I32, U32, ComplexValue, HandleValue, Program, Symbol, Value
from numbatex.ir.texel import packed
from numbatex.rules import arguments
from numbatex.spec.geometry import GEOMETRIES, LINEAR, Geometry
from numbatex.spec.sampler import layer_modes


def _register_dtype(tex: HandleValue) -> np.dtype:
    """The instruction's suffix converts nothing, so it must agree with the descriptor."""
    return {"f": F32, "i": I32, "u": U32}[tex.description.fetched_dtype.kind]


def fetch(p: Program, tex: HandleValue, operands: Sequence[Value], mode: str = "") -> list[Value]:
    """One ``tex`` instruction, by channel."""
    geometry = tex.description.geometry
    result = p.emit("tex", [tex.value, *operands], [_register_dtype(tex)] * 4, geometry, mode)
    return list(result[: tex.description.channels])


def fetch_by_index(p: Program, tex: HandleValue, indices: Sequence[Value]) -> list[Value]:
    """Integer coordinates ignore the sampler, and give zero outside."""
    if tex.description.geometry_name == "1d":
        # tex.1d with an integer serves linear memory alone, and reads zero from an array.
        tex = HandleValue(tex.description._replace(geometry_name="2d"), tex.value)
        indices = [*indices, p.constant(0, I32)]
    return fetch(p, tex, indices, "index")


def gather_footprint(
    p: Program, tex: HandleValue, where: Sequence[Value], channel: int
) -> list[Value]:
    """``where`` is the layer, if there is one, then x and y."""
    dtypes, geometry = [_register_dtype(tex)] * 4, tex.description.geometry
    return list(p.emit("gather", [tex.value, *where], dtypes, geometry, channel))


def layers_of(handle: HandleValue) -> HandleValue:
    """A sliced texture as the layered one that the hardware sees. Any other stays as it is."""
    kind = handle.description
    if not kind.sliced:
        return handle
    layers = kind._replace(geometry_name="2d_layered", address=layer_modes(kind.address))
    return HandleValue(layers._replace(sliced=False), handle.value)


def extent(p: Program, handle: HandleValue, axis: int) -> Value:
    """Width (0), height (1), or the count of slices, layers or cubes (2)."""
    description = layers_of(handle).description
    return p.emit("extent", [handle.value], [I32], description.role, description.geometry, axis)[0]


def as_texel(handle: HandleValue, channels: Sequence[Value]) -> Symbol:
    """One value for each of the hardware's channels, as a user receives them."""
    return ComplexValue(*channels) if handle.description.is_complex else packed(channels)


def result(tex: HandleValue, channels: Sequence[Value]) -> Symbol:
    return as_texel(tex, [channel.to(tex.description.fetched_dtype) for channel in channels])


def sample(geometry: Geometry, form: str, p: Program, tex: Symbol, **given: Symbol) -> Symbol:
    """``form`` is what follows the geometry in CUDA's name: nothing, "Lod" or "Grad"."""
    tex = arguments.shaped_handle(p, "tex", tex, "texture", geometry, form)
    operands = [arguments.index(p, "layer", given["layer"])] if geometry.layered else []
    for name in arguments.AXES[: geometry.coordinates]:
        operands.append(arguments.coordinate(p, name, given[name]))
    if form == "Lod":
        operands.append(arguments.coordinate(p, "lod", given["lod"]))
    for name in ("dPdx", "dPdy") if form == "Grad" else ():
        parts = given[name]
        if geometry.coordinates == 3 and isinstance(parts, tuple) and len(parts) == 4:
            parts = parts[:3]  # CUDA C++ passes a float4 and ignores its w.
        operands += [v.to(F32) for v in arguments.numbers(p, name, parts, geometry.coordinates)]
    return result(tex, fetch(p, tex, operands, {"": "", "Lod": "level", "Grad": "grad"}[form]))


def fetch_linear(p: Program, tex: Symbol, i: Symbol) -> Symbol:
    tex = arguments.shaped_handle(p, "tex", tex, "texture", LINEAR, "")
    return result(tex, fetch_by_index(p, tex, [arguments.index(p, "i", i)]))


def gather(p: Program, tex: Symbol, x: Symbol, y: Symbol, comp: Symbol) -> Symbol:
    tex = arguments.handle(p, "tex", tex, "texture")
    if tex.description.geometry is not GEOMETRIES["2d"]:
        fix = "Only plain 2D textures can gather: read the four texels by subscript."
        p.refuse_argument("tex", tex, "a 2d texture", fix)
    if not tex.description.may_gather:
        p.refuse(
            "this GPU gathers only from a 2D array that has CUDA's gather flag. Make the texture "
            "with nt.Texture(array), within limits().gather, or read the four texels by subscript."
        )
    channels = 1 if tex.description.is_complex else tex.description.channels
    if not isinstance(comp, Constant) or not isinstance(comp.value, int):
        p.refuse_argument("comp", comp, "a constant integer", "Write it as a literal or a global.")
    if not 0 <= comp.value < channels:
        p.refuse(
            f"comp={comp.value} is not one of the texture's {channels} channels: "
            f"pass 0 to {channels - 1}."
        )
    x, y = arguments.coordinate(p, "x", x), arguments.coordinate(p, "y", y)
    if tex.description.is_complex:
        parts = (gather_footprint(p, tex, [x, y], part) for part in range(2))
        return packed(list(map(ComplexValue, *parts)))
    return result(tex, gather_footprint(p, tex, [x, y], comp.value))
