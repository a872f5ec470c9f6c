"""The prefilter as an operation of a framework, whose derivatives are prefilters again.

It solves a system of equations along each axis. That system is symmetric, but for a mirror's end
samples, which have no image and so count half as much as the others.
"""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from numbatex.resamplers.prefilter import Prefilter
from numbatex.sampling.boundaries import Boundary
from numbatex.sampling.prefilter import Extension


def as_text(plan: Prefilter) -> str:
    """A compiled graph can hold this, and no plan."""
    constant = np.asarray(plan.constant).tolist()
    extensions = list(plan.extensions.items())
    return json.dumps([plan.order, plan.dtype.name, extensions, constant, plan.keeps_padding])


@lru_cache(256)
def from_text(text: str) -> Prefilter:
    order, dtype, pairs, constant, keeps_padding = json.loads(text)
    extensions = {axis: Extension(Boundary(*boundary), *rest) for axis, (boundary, *rest) in pairs}
    constant = np.array(constant, dtype) if isinstance(constant, list) else constant
    return Prefilter(order, np.dtype(dtype), extensions, constant, keeps_padding)


def batched(plan: Prefilter) -> Prefilter:
    """For an array with one more axis in front."""
    constant = plan.constant[None] if isinstance(plan.constant, np.ndarray) else plan.constant
    extensions = {axis + 1: extension for axis, extension in plan.extensions.items()}
    return plan._replace(extensions=extensions, constant=constant)


def linear_part(plan: Prefilter) -> Prefilter:
    """The plan for a tangent, to which the constant adds nothing."""
    return plan._replace(constant=0.0)


def _transposed(extension: Extension) -> Extension:
    """It runs over the padding as over any other samples."""
    if extension.is_odd:
        return extension
    has_half_ends = extension.boundary.shortfall > 0
    return Extension(extension.boundary, is_transposed=has_half_ends != extension.is_transposed)


def pulled_back(
    plan: Prefilter,
    cotangent: Any,
    filtered: Callable[[Any, Prefilter], Any],
    concatenated: Callable[[Sequence[Any], int], Any],
) -> Any:
    """The gradient of the samples, by the framework's own two operations."""
    extensions = {axis: _transposed(each) for axis, each in plan.extensions.items()}
    gradient = filtered(cotangent, Prefilter(plan.order, plan.dtype, extensions))
    for axis, extension in plan.extensions.items():
        if not (padding := plan.kept_padding(axis)):
            continue
        before, extent = (slice(None),) * axis, gradient.shape[axis]
        if extension.boundary.has_constant:
            gradient = gradient[(*before, slice(padding, -padding))]
        elif extent == 2 * padding + 1:
            gradient = gradient.sum(axis, keepdims=True)
        else:  # The padding repeats each end sample.
            spans = slice(padding + 1), slice(padding + 1, -padding - 1), slice(-padding - 1, None)
            first, middle, last = (gradient[(*before, span)] for span in spans)
            ends = [end.sum(axis, keepdims=True) for end in (first, last)]
            gradient = concatenated([ends[0], middle, ends[1]], axis)
    return gradient
