"""An operation's work on the host, noted at its first call of each form and then replayed.

Following the rules takes several times as long as a small launch does. What they decide depends
only on the operands' types and shapes, so later calls just put their operands in the same places.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbatex.derivatives.members import Summed, launched
from numbatex.derivatives.operands import is_array, oddity
from numbatex.derivatives.operations import Operation
from numbatex.derivatives.request import Places
from numbatex.handle import Handle
from numbatex.host.texture import Texture
from numbatex.runtime.plans import picker
from numbatex.shaders.new_arrays import Output, replaced, with_leaves
from numbatex.shaders.outputs import Options, flattened
from numbatex.shaders.shader import Shader
from numbatex.spec.geometry import Shape


class _Readers(dict[type, Callable[[Any], Any]]):
    def __missing__(self, kind: type) -> Callable[[Any], Any]:
        return self.setdefault(kind, self._reader_for(kind))

    @staticmethod
    def _reader_for(kind: type) -> Callable[[Any], Any]:
        if issubclass(kind, tuple):
            return lambda items: (kind, *signature(items))
        if issubclass(kind, Texture):
            return lambda texture: (texture._description, texture._layout, oddity(texture))
        if issubclass(kind, Handle):
            return lambda handle: (handle._description, getattr(handle, "shape", ()))
        if issubclass(kind, int):
            return lambda number: kind if abs(number) < 2**63 else (kind, number)
        if issubclass(kind, float | complex | np.generic):
            return type
        return lambda array: (kind, getattr(array, "dtype", None), getattr(array, "shape", None))


#: By an argument's type, what gives its part of a signature.
READERS = _Readers()


def signature(given: Sequence[Any]) -> list[Hashable]:
    """All that the rules on the host read of these arguments."""
    return [READERS[type(item)](item) for item in given]


class Launch(NamedTuple):
    shader: Shader
    options: Options
    members: int | None
    #: Its arguments' tuples, or None if there are none within them.
    nesting: tuple[object, ...] | None
    #: It takes the flattened arguments from the operands and then the constants.
    leaves: Callable[[Sequence[Any]], Any]
    constants: list[object]
    #: It takes the operation's results from the launch's.
    results: Callable[[Sequence[Any]], Sequence[Any]]

    def play(self, given: Sequence[Any], device: Any = None) -> Sequence[Any]:
        shader, options, members, nesting, leaves, constants, results = self
        arguments, made = leaves((*given, *constants)), NotImplemented
        if nesting is not None:
            arguments = with_leaves(nesting, iter(arguments))
        if device is members is None:
            made = shader._repeats.run(options, arguments, None)
        if made is NotImplemented:
            made = launched(shader, arguments, options, members, device=device)
        return results(made if type(made) is tuple else (made,))


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _sources(
    leaves: Sequence[Any], given: Sequence[Any], own: int
) -> tuple[list[int], list[object]] | None:
    """The first ``own`` operands are arguments. None means that a replay could go wrong."""
    in_slots = {id(array): i for i, array in enumerate(given) if i >= own and is_array(array)}
    if len(in_slots) < len(given) - own:  # A number, or an array that is given twice, has no trail.
        return None
    sources, constants = list[int](), list[object]()
    for place, leaf in enumerate(leaves):
        if place < own and leaf is given[place]:
            sources.append(place)
        elif id(leaf) in in_slots:
            sources.append(in_slots[id(leaf)])
        elif isinstance(leaf, Output | Summed | float):
            sources.append(len(given) + len(constants))
            constants.append(leaf)
        else:  # It is a copy that another launch made.
            return None
    return sources, constants


def _observed(
    operation: Operation, given: Sequence[Any], shape: Shape, count: int | None, **keywords: Any
) -> tuple[Sequence[Any], Launch | None]:
    launches = []

    def launch(shader: Shader, arguments: Any, options: Options, *rest: Any, **where: Any) -> Any:
        made = launched(shader, arguments, options, *rest, **where)
        launches.append((shader, arguments, options, _as_tuple(made)))
        return made

    results = operation.run(given, shape, count, launch, **keywords)
    ((shader, arguments, options, made),) = launches
    leaves = list(flattened(arguments))
    if not (found := _sources(leaves, given, operation.form.count)):
        return results, None
    is_nested = any(isinstance(argument, tuple) for argument in arguments)
    nesting = replaced(arguments, dict.fromkeys(range(len(leaves)))) if is_nested else None
    places = {id(result): place for place, result in enumerate(made)}
    (sources, constants), picked = found, picker([places[id(result)] for result in results])
    return results, Launch(shader, options, count, nesting, picker(sources), constants, picked)


def _key(
    operation: Operation, given: Sequence[Any], shape: Shape, count: int | None, summed: Places
) -> Hashable:
    return operation.keys, operation.open, shape, count, summed, *signature(given)


def noted(operation: Operation, given: Sequence[Any], shape: Shape) -> Launch | None:
    """The one launch that does the work of a call with no batch, if an earlier one has shown it."""
    launch: Launch | None = operation.form.replays.get(_key(operation, given, shape, None, ()))
    return launch


def run(
    operation: Operation,
    given: Sequence[Any],
    shape: Shape,
    count: int | None,
    device: Any,
    summed: Places,
) -> Sequence[Any]:
    """What ``operation.run`` gives. All the members add into the gradients at ``summed``."""
    known, key = operation.form.replays, _key(operation, given, shape, count, summed)
    if launch := known.get(key):
        results: Sequence[Any] = launch.play(given, device)
        return results
    sums = {"summed": tuple((place, None) for place in summed)} if summed else {}
    results, launch = _observed(operation, given, shape, count, device=device, **sums)
    known.keep(key, launch)
    return results
