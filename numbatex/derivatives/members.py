"""One launch for all the members of a batch, whose arguments are described as one member's are."""

from typing import Any

import numpy as np

from numbatex.shaders.new_arrays import Output, replaced
from numbatex.shaders.outputs import Batch, Options, flattened
from numbatex.shaders.shader import Shader


class Batched:
    """An array whose first axis counts the members. It has the shape of one of them."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape = array, tuple(array.shape)[1:]

    @property
    def dtype(self) -> Any:
        return self.array.dtype


def launched(
    shader: Shader,
    arguments: tuple[object, ...],
    options: Options,
    count: int | None,
    out: Any = None,
    **where: Any,
) -> Any:
    """If there is a ``count`` of members, each has its own of every result."""
    if count is None:
        return shader.run(arguments, out, options, **where)
    whole = {
        place: leaf.array if isinstance(leaf, Batched) else Output((count, *leaf.shape), leaf.dtype)
        for place, leaf in enumerate(flattened(arguments))
        if isinstance(leaf, Batched | Output)
    }
    axes, rank = None, len(options.shape)
    if options.reduce:
        own = range(rank) if options.axis is None else options.axis
        axes = tuple(axis + 1 for axis in np.lib.array_utils.normalize_axis_tuple(own, rank))
    options = options._replace(shape=(count, *options.shape), axis=axes, batch=Batch(tuple(whole)))
    results = shader.run(replaced(arguments, whole), None, options, **where)
    if isinstance(results, tuple):
        return tuple(map(Batched, results))
    return None if results is None else Batched(results)
