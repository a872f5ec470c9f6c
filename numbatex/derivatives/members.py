"""A derivative's launches. One serves all the members of a batch, described as one of them is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from numbatex.handle import SIMULATED, Closable
from numbatex.host.contexts import CUDA, OnDevice
from numbatex.runtime import interop, streams
from numbatex.runtime.driver import RelaxedCapture
from numbatex.shaders import placement
from numbatex.shaders.new_arrays import Output, replaced
from numbatex.shaders.outputs import Batch, Options, Share, flattened
from numbatex.shaders.shader import Shader

#: A framework's own way to make a call that has no ``out``, for arrays that only it can reach.
Launcher = Callable[[Shader, tuple[object, ...], Options], Any]


class Batched:
    """An array whose first axis counts the members. It has the shape of one of them."""

    def __init__(self, array: Any, share: Share | None = None) -> None:
        """With a ``share``, several members have each slice."""
        self.array, self.shape, self.share = array, tuple(array.shape)[1:], share

    @property
    def dtype(self) -> Any:
        return self.array.dtype


@dataclass(frozen=True)
class Summed:
    """Stands for a gradient that members add into together."""

    output: Output
    #: With none they all add into one, and the result has no axis for them.
    share: Share | None


def _keep_until_done(arrays: tuple[object, ...], device: Any, stream: object) -> None:
    """A library may reuse a dropped array's memory at once, as it knows only its own stream."""
    from numbatex.host.gpu.current import current_gpu

    with OnDevice(device), RelaxedCapture():
        queue = streams.resolve(stream)
        for array in () if queue.capturing else arrays:
            if view := interop.device_view(array, queue):
                current_gpu().keep_until_done(view, queue.handle)


def _run(
    shader: Shader,
    arguments: tuple[object, ...],
    out: Any,
    options: Options,
    device: Any = None,
    stream: object = None,
    launcher: Launcher | None = None,
) -> Any:
    """Some of the arguments and results are temporaries, which go when the call returns."""
    if launcher is not None:
        return launcher(shader, arguments, options)
    results = shader.run(arguments, out, options, device, stream)
    if stream is not None and not SIMULATED:
        leaves = (x for x in flattened((arguments, results)) if not isinstance(x, Closable))
        arrays = (x for x in leaves if placement.of_argument(x) == CUDA)
        if held := tuple(x for x in arrays if not interop.holds_bfloat16(x)):
            _keep_until_done(held, device, stream)
    return results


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
        return _run(shader, arguments, out, options, **where)
    whole, summed, shares = dict[int, object](), dict[int, object](), dict[int, Share]()
    for place, leaf in enumerate(flattened(arguments)):
        if isinstance(leaf, Batched):
            whole[place] = leaf.array
        elif isinstance(leaf, Output):
            whole[place] = Output((count, *leaf.shape), leaf.dtype)
        elif isinstance(leaf, Summed):
            one = summed[place] = leaf.output
            if leaf.share:
                whole[place] = Output((leaf.share.extent, *one.shape), one.dtype)
        if isinstance(leaf, Batched | Summed) and leaf.share:
            shares[place] = leaf.share
    axes, rank = None, len(options.shape)
    if options.reduce:
        own = range(rank) if options.axis is None else options.axis
        axes = tuple(axis + 1 for axis in np.lib.array_utils.normalize_axis_tuple(own, rank))
    batch = Batch(tuple(whole), summed=tuple(summed), shares=tuple(shares.items()))
    options = options._replace(shape=(count, *options.shape), axis=axes, batch=batch)
    results = _run(shader, replaced(arguments, summed | whole), None, options, **where)
    if isinstance(results, tuple):
        return tuple(map(Batched, results))
    return None if results is None else Batched(results)
