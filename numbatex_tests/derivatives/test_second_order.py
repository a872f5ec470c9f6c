"""Second derivatives, in each order of the two modes, against differences of the gradient."""

import cmath
import math

import numpy as np
import pytest
from numba import cuda

import numbatex as nt
from numbatex.derivatives.calls import Call
from numbatex.derivatives.family import Family
from numbatex.derivatives.request import Gradients, Seed, Tangents
from numbatex.shaders.outputs import Options
from numbatex_tests.derivatives.support import differences, fetched, inner, moved, random_like


def smooth(at, a, x):
    z = cmath.sqrt(cmath.exp(complex(a[0, at[0]], 0) * x[0])) ** x[1]
    return z.real * a[1, 1] ** 3 + math.lgamma(x[0]) * x[0] ** x[1] + math.hypot(x[0], a[2, 2]) % 1


def looping(at, a, x):
    kept, light, i = cuda.local.array(2, np.float64), 1.0, at[0]
    while light > 0.2:
        i += 1
        kept[i % 2] += light * a[i % 3, 0]
        light *= math.exp(-(kept[0] ** 2 + x[0]) * 0.3)
    return kept[0] * kept[1] * x[1]


def interpolating(at, a, x):
    p = np.array([x[0] + at[0], x[1] * x[0]])
    value, across, down = nt.interp.cubic_and_gradient(a, p, address="border", border_color=x[1])
    return value * across + down + nt.interp.linear(a, p) ** 2 + nt.interp.catmull_rom(a, p[::-1])


MODES = "forward forward", "reverse forward", "forward reverse", "reverse reverse"


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("function", "modes"),
    [*((looping, modes) for modes in MODES), (smooth, MODES[0]), (interpolating, MODES[1])],
)
def test_a_hessian_between_two_directions(function, modes, device):
    rng, shader = np.random.default_rng(0), nt.shader(precision=np.float64)(function)
    arguments = {"a": rng.uniform(0.2, 1, (3, 4)), "x": np.array([0.8, 1.3])}
    u, v = (random_like(rng, tuple(arguments.values())) for _ in range(2))
    back, weights = nt.vjp(shader, ("a", "x")), rng.normal(size=3)

    def first(*given):
        return fetched(back(*moved(given), cotangent=moved(weights)))

    expected = inner(differences(first, arguments, dict(zip(arguments, v))), u)
    outputs = tuple(nt.Output(given.shape, np.float64) for given in u)
    forward, reverse = Tangents((0, 1)), Gradients((0, 1), Seed((0,)))
    stages, further, other = {
        "forward forward": ((forward, forward), (*u, *v), (weights,)),
        "reverse forward": ((reverse, forward), (weights, 1.0, *outputs, *v), u),
        "forward reverse": ((forward, reverse), (*v, weights, 1.0, *outputs), u),
        "reverse reverse": (
            (reverse, Gradients((0, 1), None, seeded=(4, 5))),
            (weights, 1.0, *v, 0.0, 1.0, *outputs),
            u,
        ),
    }[modes]
    call = Call(Family(shader), moved(tuple(arguments.values())), Options((3,), None, None))
    found = call._run(
        stages, (), {}, {str(i): x for i, x in enumerate(moved(further))}, call.options
    )
    np.testing.assert_allclose(inner(tuple(fetched(found)), other), expected, 1e-6)
