"""``nt.stop_gradient``."""

from typing import TypeVar

Anything = TypeVar("Anything")


def stop_gradient(x: Anything) -> Anything:
    """Within a shader: ``x``, which every derivative treats as a constant.

    :param x: A number, a tuple, a texel, a vector, an array or a texture.
    """
    return x
