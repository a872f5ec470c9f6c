"""The checks of ``tangent=`` and ``cotangent=``."""

from collections.abc import Sequence
from typing import Any

from numbatex.derivatives.calls import Call
from numbatex.derivatives.operands import NUMBER, dtype_of, is_array, without_axis
from numbatex.derivatives.request import Seed
from numbatex.shaders.outputs import flattened


def tangents(call: Call, given: object) -> list[Any]:
    """One for each place. ``given`` is nested as the chosen arguments are."""

    def matched(places: Any, thing: Any) -> Any:
        if not isinstance(places, tuple):
            what = f"the tangent of {call.name_at(places)}"
            return [call.conformed(what, thing, call.leaves[places])]
        if not isinstance(thing, tuple | list) or len(thing) != len(places):
            names = ", ".join(map(call.name_at, flattened(places)))
            raise TypeError(f"tangent needs a tuple of {len(places)} for ({names}).")
        return [leaf for pair in zip(places, thing) for leaf in matched(*pair)]

    found: list[Any] = matched(call.chosen if call.derivative.is_tuple else call.chosen[0], given)
    return found


def split_cotangent(given: object, outputs: int) -> tuple[Sequence[Any], Sequence[Any]]:
    """That of the function's own result if there is one, and then those of the outputs."""
    items = given if isinstance(given, tuple) else (given,)
    if not 0 <= len(items) - outputs <= 1 or all(item is None for item in items):
        raise TypeError(
            f"cotangent has {len(items)} items, and needs an array for the shader's own result, if "
            f"it has one, and for each of its {outputs} nt.Output. None may stand for some of them."
        )
    return items[: len(items) - outputs], items[len(items) - outputs :]


def seed_for(call: Call, cotangent: Any) -> Seed:
    if not (isinstance(cotangent, NUMBER) or is_array(cotangent)):
        raise TypeError(f"a cotangent is an array or a number, and got {cotangent!r:.80}.")
    given, axes = tuple(getattr(cotangent, "shape", ())), list[int | None](call.kept)
    wanted, channels = tuple(call.extents[axis] for axis in call.kept), None
    channel_axis = -1 if call.channel_axis is None else call.channel_axis
    has_channels = len(given) > len(wanted)
    if (without_axis(given, channel_axis) if has_channels else given) != wanted:
        raise ValueError(
            f"the cotangent has shape {given}, and the result has shape {wanted}, apart from any "
            "channels. Give it the result's shape."
        )
    if has_channels:
        axes.insert(channel_axis % len(given), None)
        channels = given[channel_axis]
    is_complex = dtype_of(cotangent).kind == "c"
    return Seed(tuple(axes), channels, is_complex)
