"""The CPU's shaders for ``grid_sample``; see ``sampling.runs``. A launch has one element.

Their arrays are flat. With the grid and the upstream gradient come their strides in elements, for
the batch, the samples, and the coordinates or the channels.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numbatex.rules.operations import operation_of
from numbatex.sampling import runs
from numbatex.sampling.grids import Sampling
from numbatex.sampling.runs import BLOCK, COORDINATES, PITCH, RUN, TILE_PITCH, UPSTREAM
from numbatex.shaders.own import OwnShader

_copy = operation_of(runs.copy)


def _copy_row(given: Any, n: Any, first: Any, count: Any, k: Any, floats: Any, row: Any) -> None:
    array, strides = given
    start = n * strides[0] + first * strides[1] + k * strides[2]
    for i in range(count):
        _copy(array, start + i * strides[1], floats, row * PITCH + i)


def _beginning(axes: int, locate: Any) -> Callable[..., Any]:
    coordinates = tuple(range(axes))

    def begin(n: Any, first: Any, count: Any, given: Any, sheets: Any) -> None:
        grid, form, strides, aligned = given
        array, (each, step, across) = grid
        if step == axes and across == 1:  # Vector instructions can part these.
            for i in range(count):
                for k in coordinates:
                    index = n * each + (first + i) * axes + k
                    _copy(array, index, sheets[0], (COORDINATES + k) * PITCH + i)
        else:
            for k in range(axes):
                _copy_row(grid, n, first, count, k, sheets[0], COORDINATES + k)
        for i in range(count):
            locate(sheets, i, form, strides, aligned)

    return begin


def _shader(function: Callable[..., None], plan: Sampling) -> OwnShader:
    return OwnShader(function, 1, plan.work == np.float64)


@cache
def forward(plan: Sampling, paired: bool) -> OwnShader:
    steps = runs.locate, runs.fetch, runs.blend
    locate, fetch, blend = (operation_of(rule, plan, paired) for rule in steps)
    begin = _beginning(plan.axes, locate)

    def sample(at: Any, span: Any, given: Any, sheets: Any, image: Any, out: Any) -> None:
        (start, stop, samples, length), (texels, strides), form = span, image, given[1]
        each, channels = (samples + length - 1) // length, form.shape[1]
        for run in range(start, stop):
            n, first = run // each, run % each * length
            count = min(samples - first, length)
            begin(n, first, count, given, sheets)
            for c in range(channels):
                for i in range(count):
                    fetch(sheets, i, texels, n * strides[0] + c * strides[1])
                for i in range(count):
                    blend(sheets, i, out, (n * channels + c) * samples + first)

    return _shader(sample, plan)


@cache
def forward_across_channels(plan: Sampling) -> OwnShader:
    """The sheet of taps is its tile, which has a row for each sample and is then turned round."""
    begin, move = (
        _beginning(plan.axes, operation_of(runs.locate, plan, False)),
        operation_of(runs.move),
    )
    recall, blend = operation_of(runs.recall, plan), operation_of(runs.blend_channel, plan)

    def sample(at: Any, span: Any, given: Any, sheets: Any, image: Any, out: Any) -> None:
        (start, stop, samples, length), (texels, strides), tile = span, image, sheets[2]
        each, channels = (samples + length - 1) // length, given[1].shape[1]
        for run in range(start, stop):
            n, first = run // each, run % each * length
            count = min(samples - first, length)
            begin(n, first, count, given, sheets)
            for low in range(0, channels, BLOCK):
                width = min(channels - low, BLOCK)
                for i in range(count):
                    known = recall(sheets, i)
                    for c in range(width):
                        blend(known, texels, n * strides[0] + low + c, tile, i * TILE_PITCH + c)
                for c in range(width):
                    row = (n * channels + low + c) * samples + first
                    for i in range(count):
                        move(tile, i * TILE_PITCH + c, out, row + i)

    return _shader(sample, plan)


@cache
def for_grid(plan: Sampling, paired: bool) -> OwnShader:
    steps = runs.locate, runs.fetch, runs.add_slopes
    locate, fetch, add_slopes = (operation_of(rule, plan, paired) for rule in steps)
    clear, finish = (operation_of(rule, plan) for rule in (runs.clear_slopes, runs.finish_slopes))
    begin = _beginning(plan.axes, locate)

    def slopes(
        at: Any, span: Any, given: Any, sheets: Any, image: Any, upstream: Any, out: Any
    ) -> None:
        (start, stop, samples, length), (texels, strides), form = span, image, given[1]
        each = (samples + length - 1) // length
        for run in range(start, stop):
            n, first = run // each, run % each * length
            count = min(samples - first, length)
            begin(n, first, count, given, sheets)
            for i in range(count):
                clear(sheets, i)
            for c in range(form.shape[1]):
                _copy_row(upstream, n, first, count, c, sheets[0], UPSTREAM)
                for i in range(count):
                    fetch(sheets, i, texels, n * strides[0] + c * strides[1])
                for i in range(count):
                    add_slopes(sheets, i)
            for i in range(count):
                finish(sheets, i, out, n * samples + first)

    return _shader(slopes, plan)


@cache
def for_grid_across_channels(plan: Sampling) -> OwnShader:
    begin = _beginning(plan.axes, operation_of(runs.locate, plan, False))
    steps = runs.clear_slopes, runs.recall, runs.note_slopes, runs.add_noted, runs.finish_slopes
    clear, recall, note, add_noted, finish = (operation_of(rule, plan) for rule in steps)

    def slopes(
        at: Any, span: Any, given: Any, sheets: Any, image: Any, upstream: Any, out: Any
    ) -> None:
        (start, stop, samples, length), (texels, strides), tiles = span, image, sheets[2]
        each, channels = (samples + length - 1) // length, given[1].shape[1]
        for run in range(start, stop):
            n, first = run // each, run % each * length
            count = min(samples - first, length)
            begin(n, first, count, given, sheets)
            for i in range(count):
                clear(sheets, i)
            for low in range(0, channels, BLOCK):
                width = min(channels - low, BLOCK)
                for i in range(count):
                    known = recall(sheets, i)
                    for c in range(width):
                        note(known, texels, n * strides[0] + low + c, tiles, i * TILE_PITCH + c)
                for c in range(width):
                    _copy_row(upstream, n, first, count, low + c, sheets[0], UPSTREAM)
                    for i in range(count):
                        add_noted(sheets, i, c)
            for i in range(count):
                finish(sheets, i, out, n * samples + first)

    return _shader(slopes, plan)


@cache
def for_image(plan: Sampling) -> OwnShader:
    """It fills a span of the planes, as many at a time as ``sums`` holds. Those start as zeros."""
    begin = _beginning(plan.axes, operation_of(runs.weigh, plan))
    share, deposit = operation_of(runs.share, plan), operation_of(runs.deposit, plan)

    def scatter(
        at: Any, span: Any, given: Any, sheets: Any, upstream: Any, sums: Any, out: Any
    ) -> None:
        (plane, stop, samples, size), channels = span, given[1].shape[1]
        while plane < stop:
            n, low = plane // channels, plane % channels
            group = min(len(sums) // size, channels - low, stop - plane)
            for first in range(0, samples, RUN):
                count = min(samples - first, RUN)
                begin(n, first, count, given, sheets)
                for c in range(group):
                    _copy_row(upstream, n, first, count, low + c, sheets[0], UPSTREAM)
                    for i in range(count):
                        share(sheets, i)
                    for i in range(count):
                        deposit(sheets, i, sums, c * size)
            finished = out[plane * size :]
            for i in range(group * size):
                finished[i], sums[i] = sums[i], 0
            plane += group

    return _shader(scatter, plan)
