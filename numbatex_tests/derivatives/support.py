"""Comparing both modes with finite differences of the shader itself."""

import numpy as np

import numbatex as nt
from numbatex.shaders.outputs import flattened
from numbatex_tests.support import on_host, placed


def moved(given):
    if isinstance(given, tuple):
        return tuple(map(moved, given))
    return placed(given) if isinstance(given, np.ndarray) else given


def fetched(results):
    """Always a flat list of host arrays."""
    return [np.asarray(on_host(result)) for result in flattened(results)]


def random_like(rng, given):
    if isinstance(given, tuple):
        return tuple(random_like(rng, item) for item in given)
    drawn = rng.normal(size=np.shape(given))
    if np.iscomplexobj(given):
        drawn = drawn + 1j * rng.normal(size=np.shape(given))
    return np.asarray(drawn) if isinstance(given, np.ndarray) else np.asarray(drawn).item()


def shifted(given, direction, step):
    if isinstance(given, tuple):
        return tuple(shifted(*pair, step) for pair in zip(given, direction))
    total = given + step * direction
    return np.asarray(total) if isinstance(given, np.ndarray) else total


def inner(first, second):
    """The real inner product, under which PyTorch's complex gradients are transposes."""
    return sum(np.vdot(a, b).real for a, b in zip(flattened(first), flattened(second), strict=True))


def differences(run, arguments, directions, step=1e-6):
    """``directions`` has one for some of the arguments, which are by name."""

    def at(distance):
        changed = {name: shifted(arguments[name], t, distance) for name, t in directions.items()}
        return run(*(arguments | changed).values())

    return tuple((a - b) / (2 * step) for a, b in zip(at(step), at(-step)))


def check(function, wrt, shape=1, tolerance=2e-7, keywords=None, options=None, **arguments):
    """For float64 arguments. Each name in ``wrt`` is checked alone, along a random direction."""
    shader, rng = (
        nt.shader(precision=np.float64, **options or {})(function),
        np.random.default_rng(0),
    )
    keywords, given = {"shape": shape, **(keywords or {})}, moved(tuple(arguments.values()))
    wrt = tuple(wrt.split())

    def run(*values):
        return fetched(shader(*moved(values), **keywords))

    results = tuple(run(*arguments.values()))
    cotangent, directions = (
        random_like(rng, results),
        {n: random_like(rng, arguments[n]) for n in wrt},
    )
    gradients = nt.vjp(shader, wrt)(*given, cotangent=moved(cotangent), **keywords)
    total = [0] * len(results)
    for name, gradient in zip(wrt, gradients):
        slopes = differences(run, arguments, {name: directions[name]})
        expected, found = (
            inner(cotangent, slopes),
            inner(tuple(fetched(gradient)), directions[name]),
        )
        assert expected != 0
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=name)
        total = [a + b for a, b in zip(total, slopes)]
    values, changes = nt.jvp(shader, wrt)(
        *given, tangent=moved(tuple(directions.values())), **keywords
    )
    for found, expected in zip(fetched((values, changes)), [*results, *total], strict=True):
        np.testing.assert_allclose(found, expected, tolerance, tolerance)


def gradient(function, wrt, *arguments, cotangent=None, **keywords):
    """On the host. By default it is that of one element."""
    cotangent = np.ones(1, np.float32) if cotangent is None else cotangent
    found = nt.vjp(nt.shader(function), wrt)(
        *moved(arguments), cotangent=moved(cotangent), **keywords
    )
    return fetched(found) if isinstance(found, tuple) else fetched(found)[0]
