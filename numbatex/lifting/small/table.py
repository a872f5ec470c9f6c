"""NumPy's functions of whole small arrays, and their attributes. The manual lists them."""

import math
from functools import partial

import numpy as np

from numbatex.lifting import numbers
from numbatex.lifting.builder import Builder
from numbatex.lifting.small import algebra, making
from numbatex.lifting.symbols import Builtin, SmallArray, Thing, described, refuse

FUNCTIONS: dict[object, Builtin] = {
    np.array: Builtin(making.array),
    np.zeros: Builtin(partial(making.filled, 0.0)),
    np.ones: Builtin(partial(making.filled, 1.0)),
    np.full: Builtin(making.full),
    np.eye: Builtin(making.eye),
    np.concatenate: Builtin(partial(making.joined, "concatenate")),
    np.stack: Builtin(partial(making.joined, "stack")),
    np.append: Builtin(making.append),
    np.flip: Builtin(making.flip),
    np.dot: Builtin(algebra.dot),
    np.matmul: Builtin(algebra.matmul),
    np.cross: Builtin(algebra.cross),
    np.outer: Builtin(algebra.outer),
    np.linalg.norm: Builtin(algebra.norm),
    **{getattr(np, name): Builtin(partial(algebra.reduction, name)) for name in algebra.FOLDS},
}
#: Each takes the array first. A view has them too, and is loaded for them.
METHODS: dict[str, Thing] = {
    **{name: getattr(np, name) for name in (*algebra.FOLDS, "dot", "round")},
    "astype": np.array,
    "copy": lambda a: np.array(a),
    "clip": lambda a, min=None, max=None: np.clip(a, min, max),
    "conj": np.conjugate,
    "conjugate": np.conjugate,
    "reshape": Builtin(making.reshape),
}


def method(array: Thing, name: str) -> Builtin:
    return Builtin(lambda p, *given, **keywords: p.call(METHODS[name], array, *given, **keywords))


def attribute(p: Builder, small: SmallArray, name: str) -> Thing:
    if name in METHODS:
        return method(small, name)
    match name:
        case "shape":
            return small.shape
        case "ndim":
            return len(small.shape)
        case "size":
            return math.prod(small.shape)
        case "dtype" if small.items:
            first = small.items[0]
            return getattr(first, "dtype", None) or numbers.type_of(first).dtype
        case "T":
            return making.transposed(p, small)
        case "real" | "imag":
            return making.part(p, small, name)
    refuse(f"{described(small)} has no attribute {name} in a shader.")
