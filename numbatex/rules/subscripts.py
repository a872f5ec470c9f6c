"""Subscripts and attributes of handles, in NumPy order and in elements."""

import functools
from collections.abc import Sequence

from numbatex.ir.kinds import Constant
from numbatex.ir.program import F32, I32, I64, U64, HandleValue, Program, Symbol, Value
from numbatex.rules import addressing, arguments, surfaces, textures
from numbatex.rules.surfaces import FAR_LAYER, capped
from numbatex.spec.geometry import LINEAR

#: Past every extent of every GPU, yet small enough to scale without overflow.
_FAR_TEXEL = 1 << 24


def _indices(p: Program, handle: HandleValue, index: Symbol) -> list[Value]:
    geometry = handle.description.geometry
    items = index if isinstance(index, tuple) else (index,)
    if len(items) != geometry.rank:
        wanted = f"{geometry.rank} integers for shape {geometry.pattern}"
        p.refuse_argument("the subscript", index, wanted, "Take a channel from the result.")
    return [arguments.integer(p, "each subscript", item) for item in items]


def _texture_texel(p: Program, tex: HandleValue, index: Symbol) -> Symbol:
    geometry = tex.description.geometry
    if geometry.cubemap:
        p.refuse(
            f"a {geometry.name} texture has no subscript, as it is read by direction. "
            f"Use nt.tex{geometry.cuda_name}, or a Surface over its array."
        )
    indices = _indices(p, tex, index)
    if geometry is LINEAR:
        return textures.fetch_linear(p, tex, indices[0])
    layer = indices.pop(0).saturated(I32) if geometry.layered else None
    texels = addressing.Texels(p, tex, layer)
    indices.reverse()
    if texels.sampler_is_exact:
        return textures.result(tex, texels.sampled([i.to(F32) + 0.5 for i in indices]))
    resolved = [addressing.resolve(p, *axis) for axis in zip(texels.modes, indices, texels.sizes)]
    return textures.result(tex, texels.at(resolved))


def surface_position(p: Program, surf: HandleValue, indices: Sequence[Value]) -> list[Value]:
    geometry = surf.description.geometry
    outer = [capped(p, index, FAR_LAYER) for index in indices[: geometry.outer]]
    if len(outer) == 2:
        cube, face = outer
        outer = [p.where(face, "below", 6, cube * 6 + face, FAR_LAYER)]
    x, *rest = (capped(p, index, _FAR_TEXEL) for index in reversed(indices[geometry.outer :]))
    return [*outer, x * surf.description.itemsize, *rest]


def _member(p: Program, textures: HandleValue, index: Symbol) -> HandleValue:
    wide = arguments.integer(p, "the subscript of a texture set", index).to(U64)
    slot = p.compute("min", wide, p.emit("set_size", [textures.value], [U64])[0])
    (member,) = p.emit("set_member", [textures.value, slot], [U64])
    return HandleValue(textures.description._replace(role="texture"), member)


def get(p: Program, handle: HandleValue, index: Symbol) -> Symbol:
    if handle.description.role == "texture set":
        return _member(p, handle, index)
    if handle.description.role == "texture":
        return _texture_texel(p, handle, index)
    where = surface_position(p, handle, _indices(p, handle, index))
    channels = surfaces.load(p, handle, where, surfaces.own_format(handle), "zero")
    return textures.as_texel(handle, channels)


def assign(p: Program, handle: HandleValue, index: Symbol, value: Symbol) -> None:
    if handle.description.role != "surface":
        p.refuse(
            f"a {handle.description.role} is read-only. To write, pass the kernel a surface "
            "over the same memory: nt.Surface(tex.array)."
        )
    where = surface_position(p, handle, _indices(p, handle, index))
    surfaces.store(p, handle, where, surfaces.texel_data(p, handle, value), "zero")


def length(p: Program, handle: HandleValue) -> Value:
    if handle.description.role != "texture set":
        return shape(p, handle)[0]
    return p.emit("set_size", [handle.value], [I64])[0]


def _require_texels(p: Program, handle: HandleValue) -> None:
    if handle.description.role == "texture set":
        p.refuse(f"a texture set has none. Ask a member: textures[i]{p.name}.")


def shape(p: Program, handle: HandleValue) -> tuple[Value, ...]:
    _require_texels(p, handle)
    geometry = handle.description.geometry
    extents = [textures.extent(p, handle, 2)] if geometry.layered else []
    extents += [p.constant(6, I32)] if geometry.cubemap else []
    extents += [textures.extent(p, handle, axis) for axis in reversed(range(geometry.axes))]
    return tuple(extent.to(I64) for extent in extents)


def size(p: Program, handle: HandleValue) -> Value:
    return functools.reduce(Value.__mul__, shape(p, handle))


def static(name: str, p: Program, handle: HandleValue) -> Constant:
    _require_texels(p, handle)
    return Constant(handle.description.attributes[name])


def itemsize(p: Program, handle: HandleValue) -> Value:
    _require_texels(p, handle)
    return p.constant(handle.description.itemsize, I64)
