"""A noted launch on a GPU, for tensors whose forms are known, so that only addresses are read."""

from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from numbatex.derivatives.replays import Launch
from numbatex.host.contexts import CUDA
from numbatex.runtime.adapters import BY_TYPE, TORCH
from numbatex.runtime.adapters.base import ALIGNMENT
from numbatex.shaders.new_arrays import Output

_NUMBERS = float, int, bool


def player(launch: Launch, given: Sequence[Any]) -> Callable[[Sequence[Any]], Sequence[Any]] | None:
    """What ``launch.play`` does, for operands with the types, shapes and strides of these.

    The launch has no batch, writes only to its results, and has been made with such operands.
    """
    pool: list[Any] = [*given, *launch.constants]
    sources = [source for source in launch.sources if type(pool[source]) is not Output]
    arrays, numbers = list[tuple[int, int, int]](), list[tuple[int, int]]()
    for place, source in enumerate(sources):
        if BY_TYPE[type(leaf := pool[source])] is TORCH and leaf.is_cuda:
            arrays.append((place, source, leaf.data_ptr() % ALIGNMENT))
        elif type(leaf) not in _NUMBERS:
            return None
        elif source < len(given):
            numbers.append((place, source))
    if not arrays or 0 in launch.options.shape or TORCH.wants_determinism():
        return None
    found = launch.shader._runner(CUDA).shortcut(launch.arguments(given), launch.options, TORCH)
    if found is None:
        return None
    shortcut = found._replace(then=found.then._replace(overlaps=None))
    blanks = [pool[source] if source >= len(given) else None for source in sources]
    context, results = cu.cuCtxGetId(None)[1], launch.results

    def play(given: Sequence[Any]) -> Sequence[Any]:
        if cu.cuCtxGetId(None)[1] != context or TORCH.wants_determinism():
            return launch.play(given, None)
        values = blanks.copy()
        for place, source, misalignment in arrays:
            values[place] = address = given[source].data_ptr()
            if address % ALIGNMENT != misalignment:
                return launch.play(given, None)
        for place, source in numbers:
            values[place] = given[source]
        made = shortcut.run(values, ())
        return [made[place] for place in results] if type(made) is tuple else (made,)

    return play
