"""Many textures as one kernel argument."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from numbatex.device.evaluate import assign, subscript
from numbatex.errors import ClosedError
from numbatex.handle import Handle
from numbatex.host.array import array_of
from numbatex.host.backend import AnyContext, Level, Table
from numbatex.host.texture import Texture
from numbatex.runtime.untraced import untraced
from numbatex.spec.description import OPTIONS_IN_TYPE, Description
from numbatex.spec.formats import COMPLEX64
from numbatex.spec.geometry import GEOMETRIES, LINEAR
from numbatex.spec.layout import Layout


def _blank(kind: Description, context: AnyContext) -> Texture:
    """One zero texel of that type."""
    geometry, options = kind.geometry, {name: getattr(kind, name) for name in OPTIONS_IN_TYPE}
    dtype, channels = (COMPLEX64, 1) if kind.is_complex else (kind.dtype, kind.channels)
    if geometry is LINEAR:
        zero = context.upload(np.zeros((1, channels), dtype))
        return Texture.from_linear(
            zero, channel_axis=1, read=options["read"], device=context.device
        )
    shape = [1] * geometry.rank
    if geometry.cubemap:
        shape[-3] = 6
    stored = GEOMETRIES["2d_layered"] if kind.sliced else geometry
    layout = Layout.of(stored, tuple(shape), dtype, channels)
    return Texture(array_of(Level(context.zeros(layout))), **options)


def _require_member(index: int, member: object, first: Texture) -> None:
    if not isinstance(member, Texture):
        raise TypeError(
            f"member {index} is a {type(member).__name__}: a TextureSet holds Texture objects. "
            "Wrap each array with nt.Texture."
        )
    if member.closed:
        raise ClosedError(f"member {index} is closed: close textures after making the set.")
    if member.device != first.device:
        raise ValueError(
            f"member {index} is on device {member.device!r}, and member 0 on {first.device!r}: "
            "make a set for each device."
        )
    if member._description._replace(may_gather=first._description.may_gather) != first._description:
        raise MixedTypesError(
            f"member {index} is {member._description}, and member 0 is {first._description}. "
            "A set's members must be of one type; make a set for each."
        )


class MixedTypesError(TypeError, ValueError):
    """Members that are each a texture, but not of one type."""


class TextureSet(Handle[Table]):
    """Any number of textures of one type and any sizes, passed to a kernel as one argument.

    There, ``textures[i]`` is a texture like any other, ``i`` may differ between threads, and
    ``len(textures)`` and ``for tex in textures`` work. An index outside the set, a negative one
    included, gives a texture of one texel that reads zero. The set goes on working after its
    members are closed or dropped.
    """

    _count: int

    @untraced
    def __new__(cls, textures: Iterable[Texture]) -> Self:
        if isinstance(textures, Handle) or not isinstance(textures, Iterable):
            raise TypeError(f"TextureSet takes a list of textures, and got {textures!r}.")
        members = list(textures)
        if not members:
            raise ValueError(
                "the list is empty: a TextureSet needs a texture to take its type from."
            )
        for index, member in enumerate(members):
            _require_member(index, member, members[0])
        kind, resources = members[0]._description, [member._resource for member in members]
        context = resources[0].context
        table = context.table([*resources, _blank(kind, context)._resource])
        may_gather = all(resource.may_gather for resource in resources)
        self = cls._from_resource(table, kind._replace(role="texture set", may_gather=may_gather))
        self._count, self._library = len(members), members[0]._library
        self._histories = tuple(history for member in members for history in member._histories)
        self._in_place = tuple(array for member in members for array in member._in_place)
        return self

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self._count))

    __getitem__ = subscript
    __setitem__ = assign
