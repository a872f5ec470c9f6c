"""What a call must know of memory that two of its arguments share, or that one shares with ``out``.

A shader's elements run in no set order. So what one writes, no other may read by another name.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from numbatex.handle import handles_in
from numbatex.host.backend import LinearMemory, Resource, SurfaceObject, Table
from numbatex.lifting.results import Use
from numbatex.runtime import views
from numbatex.runtime.interop import is_read_only
from numbatex.runtime.repeat_code import Code
from numbatex.runtime.views import DeviceView, View
from numbatex.shaders.errors import NotDeterministicError, SeenWhileSummed
from numbatex.shaders.settings import Settings
from numbatex.spec.description import Description
from numbatex.spec.geometry import Shape

#: NumPy's exact test is a search, which only very odd strides make this long.
_MOST_WORK = 100_000
_MOST_REMEMBERED = 256
#: No parameter can have this name.
OUT = "out="
#: The place of an array that is passed by value, and so has no address.
BY_VALUE = -1


class Memory(NamedTuple):
    """An array or a handle in a call."""

    #: An array is at address 0.
    layout: DeviceView | Description
    shape: Shape
    #: An array's place among the call's addresses, or a handle's among its handles.
    place: int
    #: Whether it is a texture that reads an ordinary array.
    in_place: bool = False


class Operand:
    def __init__(self, name: str, use: Use, memory: Memory, is_summed: bool = False) -> None:
        self.name, self.use, self.is_summed = name, use, is_summed
        self.layout, _, self.place, self.in_place = memory

    def at(self, address: int) -> DeviceView:
        assert isinstance(self.layout, DeviceView)
        return replace(self.layout, pointer=address)


def share_an_element(first: View, second: View) -> bool:
    def as_array(view: View) -> np.ndarray:
        """Only its addresses are looked at, so it may be in a GPU's memory."""
        interface: dict[str, object] = {"shape": view.shape, "strides": view.strides, "version": 3}
        interface |= {"typestr": f"|V{view.dtype.itemsize}", "data": (views.address_of(view), True)}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    try:
        return np.shares_memory(as_array(first), as_array(second), max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _by_element(operand: Operand) -> object:
    """Equal for two arrays at one address if each ``at`` reaches the same bytes of both."""
    layout, at_axes = operand.layout, operand.use.at_axes
    if at_axes is None or not isinstance(layout, DeviceView):
        return at_axes or object()
    axes = [(n, step if n > 1 else 0) for n, step in zip(layout.shape, layout.strides)]
    others = sorted(pair for axis, pair in enumerate(axes) if axis not in at_axes and pair[0] > 1)
    return layout.dtype.itemsize, [axes[axis] for axis in at_axes], others


def _under_texture(written: Operand, texture: Operand) -> ValueError:
    return ValueError(
        f"{written.name.rstrip('=')} is also the memory under a texture argument, {texture.name}, "
        "which breaks the coherency rule: a texture sees writes only in a later launch. Write to "
        "a second array, and alternate between the two."
    )


def _is_read_from(
    written: Operand, other: Operand, is_at_same_address: bool, runs_twice: bool
) -> bool:
    """Given that the two overlap. It is True if ``out`` needs a copy, and any other raises."""
    if written.name != OUT and other.use.writes and written.is_summed != other.is_summed:
        raise SeenWhileSummed
    if is_at_same_address and _by_element(written) == _by_element(other):
        if written.is_summed or other.is_summed:
            raise SeenWhileSummed
        if runs_twice and other.use.reads and written.name != OUT:
            raise NotDeterministicError(
                f"the shader cannot give the same bits on every run: it writes {written.name} and "
                f"reads {other.name}, which share memory, so it cannot run twice. Pass a copy as "
                "one of them."
            )
        return False
    if written.name == OUT:
        return True
    if other.use.reads:
        raise ValueError(
            f"the shader writes {written.name} and reads {other.name}, which share memory, so the "
            "result would depend on the order of its elements. Pass a copy as one of them."
        )
    return False


class Overlaps:
    """The pairs of operands that could clash, found once for each form of a call."""

    def __init__(self, operands: Sequence[Operand], runs_twice: bool) -> None:
        """A shader that ``runs_twice`` writes nothing the first time."""
        self._runs_twice = runs_twice
        #: Two arrays, and the distances between their addresses at which their bytes interleave.
        self._arrays: list[tuple[int, int, range, Operand, Operand]] = []
        self._handles: list[tuple[Operand, Operand]] = []
        self._known: dict[tuple[int, int, int], bool] = {}
        used = [x for x in operands if not isinstance(x.layout, DeviceView) or x.layout.nbytes]
        for written in filter(lambda operand: operand.use.writes, used):
            if isinstance(written.layout, DeviceView) and is_read_only(written.layout):
                raise ValueError(
                    f"the shader writes {written.name}, which is read-only or repeats its "
                    "elements, as a broadcast does. Pass an array that can be written."
                )
        for written, other in itertools.permutations(used, 2):
            if written.use.writes and other.name != OUT:
                self._add(written, other)

    def _add(self, written: Operand, other: Operand) -> None:
        # These writes come later than the shader makes them, and so would undo the other's.
        is_late = written.name == OUT or (written.is_summed and not other.is_summed)
        is_used = other.use.reads or (other.use.writes and is_late)
        if isinstance(other.layout, Description):
            is_seen = is_used or other.layout.role != "surface"
            if is_seen if isinstance(written.layout, Description) else other.in_place:
                self._handles.append((written, other))
        elif is_used and isinstance(written.layout, DeviceView):
            (start, end), (low, high) = map(views.byte_bounds, (written.layout, other.layout))
            distances = range(start - high + 1, end - low)
            self._arrays.append((written.place, other.place, distances, written, other))

    def __bool__(self) -> bool:
        return bool(self._arrays or self._handles)

    def _of_arrays(self, written: Operand, other: Operand, distance: int) -> bool:
        key = written.place, other.place, distance
        if (known := self._known.get(key)) is None:
            far = 1 << 56  # Any address will do that leaves room below it.
            is_shared = share_an_element(written.at(far), other.at(far + distance))
            known = is_shared and _is_read_from(written, other, not distance, self._runs_twice)
            if len(self._known) < _MOST_REMEMBERED:
                self._known[key] = known
        return known

    def _of_handle(self, written: Operand, other: Operand, target: Any, resource: Resource) -> bool:
        if isinstance(target, SurfaceObject):
            level = target.source.storage, target.source.first
            if level in resource.reads.levels:
                raise _under_texture(written, other)
            is_same = isinstance(resource, SurfaceObject) and level == (
                resource.source.storage,
                resource.source.first,
            )
            return is_same and _is_read_from(written, other, True, self._runs_twice)
        if resource.reads.spans:
            start, end = views.byte_bounds(view := written.at(target))
            if any(low < end and start < high for low, high in resource.reads.spans):
                members: Any = resource.members if isinstance(resource, Table) else [resource]
                sources = [m.source for m in members if isinstance(m.source, LinearMemory)]
                if any(share_an_element(view, source.view) for source in sources):
                    raise _under_texture(written, other)
        return False

    def out_needs_copy(self, addresses: Sequence[Any], arguments: tuple[object, ...]) -> bool:
        """It raises for any clash that a separate ``out`` would not mend."""
        needs_copy = False
        for first, second, distances, written, other in self._arrays:
            if (distance := addresses[second] - addresses[first]) in distances:
                needs_copy |= self._of_arrays(written, other, distance)
        if self._handles:
            resources = [handle._resource for handle in handles_in(arguments)]
            for written, other in self._handles:
                target = (addresses if isinstance(written.layout, DeviceView) else resources)[
                    written.place
                ]
                needs_copy |= self._of_handle(written, other, target, resources[other.place])
        return needs_copy

    def require_like(
        self, code: Code, names: list[str], addresses: Sequence[Any], new: set[str]
    ) -> None:
        """That a repeat's arrays overlap only as these did. Those that are ``new`` cannot."""
        for first, second, distances, written, other in self._arrays:
            if new.isdisjoint((names[first], names[second])):
                now, then = (
                    f"{names[second]} - {names[first]}",
                    addresses[second] - addresses[first],
                )
                start, stop = map(code.constant, (distances.start, distances.stop))
                apart = f"not {start} <= {now} < {stop}"
                if then in distances and not self._of_arrays(written, other, then):
                    apart += f" or {now} == {code.constant(then)}"
                code.require(apart)
        if self._handles:
            check = code.constant(self.out_needs_copy)
            code.require(f"not {check}([{', '.join(names)}], (out, arguments))")


def copying(channels: int | None) -> tuple[Any, Settings]:
    """The shader that fills ``out`` from the array that stood in for it."""
    each = tuple((channel,) for channel in range(channels or 0))

    def copy(at: Any, source: Any) -> Any:
        values: tuple[Any, ...] = ()
        for last in each:
            values += (source[at + last],)
        return values or source[at]

    return copy, Settings(False, None, False, cache=True, reads=channels or 1)
