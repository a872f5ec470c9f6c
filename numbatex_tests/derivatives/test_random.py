"""The differential test's random shaders in float64, against differences of their plain reference.

``NUMBATEX_TEST_SEEDS=1000`` runs that many.
"""

import math
import os

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.derivatives.support import differences, fetched, moved
from numbatex_tests.shaders import random_shaders, reference
from numbatex_tests.shaders.random_shaders import LENGTH, PARAMETERS, SHAPE
from numbatex_tests.support import define

SEEDS = range(int(os.environ.get("NUMBATEX_TEST_SEEDS", 8)))
WRT = "u", "v", "f32", "f64"


def generated(seed):
    generator = random_shaders.Generator(seed)
    generator.may_stray = False
    source = generator.sources()
    print(source.shader)
    shader = nt.shader(precision=np.float64)(define(source.shader, "shader", math=math))
    text = source.reference.replace("np.float32", "np.float64")
    return shader, define(text, "shader", math=math, R=reference)


@pytest.mark.sampled(1)
@pytest.mark.filterwarnings("ignore:the derivative by")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_shader(seed, device):
    shader, function = generated(seed)
    rng, reference.noise = np.random.default_rng(seed), None
    given, written = random_shaders.arguments(seed)
    arguments = dict(zip(PARAMETERS.split(", ")[1:], given))
    arguments |= {"v": 0.37, "f32": rng.normal(0, 3, LENGTH), "f64": rng.normal(0, 3, LENGTH)}
    directions = {name: rng.normal(size=np.shape(arguments[name])) for name in WRT}
    directions |= {name: float(directions[name]) for name in "uv"}
    outputs = [nt.Output(array.shape, np.float64) for array in written[-2:]]

    def run(*values):
        arrays = [*map(np.zeros_like, written[:-2]), *(np.zeros(x.shape) for x in outputs)]
        for at in np.ndindex(SHAPE):
            function(at, *values, *arrays)
        return [np.concatenate(arrays[-2:], -1)]

    with np.errstate(all="ignore"):
        (values,) = run(*arguments.values())
        (coarse,), (fine,) = (differences(run, arguments, directions, h) for h in (1e-5, 1e-6))
        # Differences tell nothing at a jump, or where rounding swamps them.
        is_smooth = (abs(coarse - fine) < 1e-5 * (1 + abs(fine))) & (abs(values) < 1e3)

    passed = moved((*arguments.values(), *written[:-2], *outputs))
    tangent = moved(tuple(directions.values()))
    changes = np.concatenate(
        fetched(nt.jvp(shader, WRT)(*passed, tangent=tangent, shape=SHAPE)[1]), -1
    )
    np.testing.assert_allclose(changes[is_smooth], fine[is_smooth], 1e-4, 1e-4)

    weights = np.where(is_smooth, rng.normal(size=changes.shape), 0)
    cotangent = moved(tuple(np.ascontiguousarray(part) for part in np.split(weights, [2], -1)))
    gradients = fetched(nt.vjp(shader, WRT)(*passed, cotangent=cotangent, shape=SHAPE))
    terms = weights[is_smooth] * changes[is_smooth]
    found = sum(np.sum(gradient * directions[name]) for name, gradient in zip(WRT, gradients))
    np.testing.assert_allclose(found, terms.sum(), 0, 1e-8 * (1 + abs(terms).sum()))
