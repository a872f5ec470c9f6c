"""The derivatives of SciPy's functions, for the tests of each framework."""

import numpy as np

MODES = "constant", "grid-constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap"
#: Each takes the module, the input and the keywords that all of them have.
FUNCTIONS = {
    "affine_transform": lambda m, a, **k: m.affine_transform(a, [[0.9, 0.3], [-0.2, 1]], 0.4, **k),
    "rotate": lambda m, a, **k: m.rotate(a, 25, **k),
    "shift": lambda m, a, **k: m.shift(a, (1.3, -0.6), **k),
    "zoom": lambda m, a, **k: m.zoom(a, (1.4, 0.7), **k),
    "spline_filter": lambda m, a, **k: m.spline_filter(a, output=np.float32, **k),
    "spline_filter1d": lambda m, a, **k: m.spline_filter1d(a, axis=0, output=np.float32, **k),
}


def random(*shape, low=0.0, high=1.0, seed=0):
    return np.float32(np.random.default_rng([seed, *shape]).uniform(low, high, shape))


def transposed(function, shape, cotangent):
    """The transpose of an affine function's linear part, which is built a column at a time."""
    constant, units = function(np.zeros(shape)), np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.reshape([np.vdot(function(unit) - constant, cotangent) for unit in units], shape)


def differences(function, point, cotangent, step=1e-6):
    """The gradient by central differences, in float64."""
    point = np.asarray(point, np.float64)
    steps = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [np.vdot(function(point + h) - function(point - h), cotangent) for h in steps]
    return np.reshape(slopes, point.shape) / (2 * step)
