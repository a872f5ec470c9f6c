"""Random shaders on each device and in the simulator, against the plain reference.

``NUMBATEX_TEST_SEEDS=1000`` runs that many.
"""

import math
import os
import random

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.shaders import random_shaders, reference
from numbatex_tests.shaders.random_shaders import SHAPE
from numbatex_tests.support import HAS_GPU, define, on_host, placed

SEEDS = range(int(os.environ.get("NUMBATEX_TEST_SEEDS", 60)))
#: A result that differs may still be one that other rounding gives, and so many are tried.
TRIES = 100


def by_reference(function, seed, noise=None):
    given, written = random_shaders.arguments(seed)
    reference.noise = noise
    with np.errstate(all="ignore"):
        for at in np.ndindex(SHAPE):
            function(at, *given, *written)
    return written


def require_within_rounding(function, seed, results, expected):
    """Each element must lie among those that the reference gives under slightly other rounding."""
    wrong = [(a != b) & ((a == a) | (b == b)) for a, b in zip(results, expected)]
    lows, highs = list(expected), list(expected)
    for attempt in range(TRIES):
        if not any(flags.any() for flags in wrong):
            return
        try:
            others = by_reference(function, seed, random.Random(attempt))
        except IndexError:
            continue
        for i, (result, other) in enumerate(zip(results, others)):
            lows[i], highs[i] = np.fmin(lows[i], other), np.fmax(highs[i], other)
            with np.errstate(all="ignore"):
                low, high = lows[i].astype("f8"), highs[i].astype("f8")
                is_near = (low < high) & (2 * low - high <= result) & (result <= 2 * high - low)
            is_among = (lows[i] <= result) & (result <= highs[i])
            wrong[i] &= ~(is_among | is_near | ((result != result) & (other != other)))
    assert not [
        (a[flags], b[flags]) for a, b, flags in zip(results, expected, wrong) if flags.any()
    ]


@pytest.mark.sampled(4)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_shader(seed, device):
    source = random_shaders.Generator(seed).sources()
    print(source.shader)
    shader = nt.shader(define(source.shader, "shader", math=math))
    function = define(source.reference, "shader", math=math, R=reference)
    given, written = random_shaders.arguments(seed)
    given = [placed(x) if isinstance(x, np.ndarray) else x for x in given]
    written = list(map(placed, written))
    try:
        expected = by_reference(function, seed)
    except IndexError:
        if device == "cuda" and HAS_GPU:
            pytest.skip("a failed check ends a GPU's context")
        with pytest.raises(IndexError, match="outside"):
            shader(*given, *written, shape=SHAPE)
        return
    shader(*given, *written, shape=SHAPE)
    require_within_rounding(function, seed, list(map(on_host, written)), expected)
