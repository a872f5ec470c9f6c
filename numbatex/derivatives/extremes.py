"""``reduce="min"`` and ``reduce="max"``, whose slope is shared by the elements that tie.

The elements are stored and then compared. Computed again they might round differently, and then
none would be found equal to the extreme.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numbatex.derivatives.calls import Call
from numbatex.derivatives.members import launched
from numbatex.derivatives.request import Seed
from numbatex.shaders.outputs import Options
from numbatex.shaders.shader import Shader, shader
from numbatex.spec.geometry import Shape

KINDS = "min", "max"


class _Shaders(NamedTuple):
    element: Shader
    ties: Shader
    share: Shader
    shared_tangent: Shader


@cache
def _shaders(kept: tuple[int, ...]) -> _Shaders:
    def of_group(at: Shape, totals: Any) -> Any:
        index: Shape = ()
        for axis in kept:
            index = (*index, at[axis])
        return totals if isinstance(totals, int | float) else totals[index]

    def element(at: Shape, values: Any) -> Any:
        return +values[at]

    def ties(at: Shape, values: Any, best: Any) -> Any:
        return (values[at] == of_group(at, best)) | np.isnan(values[at])

    def share(at: Shape, values: Any, best: Any, counts: Any, totals: Any) -> Any:
        return np.where(ties(at, values, best), of_group(at, totals) / of_group(at, counts), 0)

    def shared_tangent(at: Shape, values: Any, best: Any, counts: Any, tangents: Any) -> Any:
        return np.where(ties(at, values, best), tangents[at] / of_group(at, counts), 0)

    return _Shaders(shader(element), shader(ties), shader(share), shader(shared_tangent))


class Extreme:
    def __init__(self, call: Call) -> None:
        self._call, self._shaders = call, _shaders(call.kept)
        values = _own(call.unreduced().value())
        self.best = self._run(self._shaders.element, call.options.reduce, values)
        self._found = values, self.best, self._run(self._shaders.ties, "sum", values, self.best)
        self.channels = next(iter(tuple(values.shape)[len(call.extents) :]), None)

    def _run(self, shader: Shader, reduce: str | None, *arguments: object) -> Any:
        call = self._call
        options = Options(call.extents, None, None, reduce, call.options.axis if reduce else None)
        return launched(shader, arguments, options, None, **call.where)

    def cotangents(self, cotangent: Any) -> tuple[Seed, Any]:
        """Those of the elements, from that of the extreme."""
        axes: list[int | None] = list(range(len(self._call.extents)))
        if self.channels is not None:
            axes.append(None)
        shares = self._run(self._shaders.share, None, *self._found, cotangent)
        return Seed(tuple(axes), self.channels), shares

    def tangent(self, of_elements: Any) -> Any:
        """Any tangents of outputs follow that of the elements, and stay as they are."""
        found = self._run(self._shaders.shared_tangent, "sum", *self._found, _own(of_elements))
        return (found, *of_elements[1:]) if isinstance(of_elements, tuple) else found


def _own(results: Any) -> Any:
    return results[0] if isinstance(results, tuple) else results
