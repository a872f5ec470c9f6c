"""``reduce="min"`` and ``reduce="max"``, whose slope is shared by the elements that tie.

The elements are stored and then compared. Computed again they might round differently, and then
none would be found equal to the extreme.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numbatex.derivatives.calls import Call
from numbatex.derivatives.request import Seed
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
        self._keywords: dict[str, Any] = {"shape": call.extents, **call.where}
        values = _own(call.unreduced().value())
        reducing: dict[str, Any] = self._keywords | {"axis": call.options.axis}
        operation: Any = call.options.reduce
        self.best = self._shaders.element(values, reduce=operation, **reducing)
        counts = self._shaders.ties(values, self.best, reduce="sum", **reducing)
        self._found = values, self.best, counts
        self.channels = next(iter(tuple(values.shape)[len(call.extents) :]), None)

    def cotangents(self, cotangent: Any) -> tuple[Seed, Any]:
        """Those of the elements, from that of the extreme."""
        axes = *range(len(self._call.extents)), *[None][: self.channels is not None]
        return Seed(axes, self.channels), self._shaders.share(
            *self._found, cotangent, **self._keywords
        )

    def tangent(self, of_elements: Any) -> Any:
        """Any tangents of outputs follow that of the elements, and stay as they are."""
        keywords: dict[str, Any] = self._keywords | {
            "reduce": "sum",
            "axis": self._call.options.axis,
        }
        found = self._shaders.shared_tangent(*self._found, _own(of_elements), **keywords)
        return (found, *of_elements[1:]) if isinstance(of_elements, tuple) else found


def _own(results: Any) -> Any:
    return results[0] if isinstance(results, tuple) else results
