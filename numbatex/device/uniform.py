"""``nt.uniform``."""

from typing import Any, SupportsIndex

from numbatex.device.evaluate import simulate
from numbatex.device.vectors import has_vectors, is_vector
from numbatex.errors import KernelMisuseError
from numbatex.rules import uniform as rules
from numbatex.rules.operations import intrinsic


def _checked(given: Any) -> Any:
    """A compiler refuses an integer that Python alone can hold."""
    if isinstance(given, tuple) or (is_vector(given) and has_vectors()):
        return tuple(map(_checked, given))
    if isinstance(given, int) and not -(2**63) <= given < 2**64:
        raise KernelMisuseError(f"uniform: {given} does not fit in 64 bits. Pass it % 2**64.")
    return given


@intrinsic(rules.uniform)
def uniform(seed: SupportsIndex, /, *counters: SupportsIndex | tuple[SupportsIndex, ...]) -> Any:
    """A random float32 from 0 up to but not including 1, which depends only on the arguments.

    It has the same bits on every device, in shaders and in kernels. The generator is Philox4x32-10.

    :param seed: An integer of up to 64 bits. Another seed gives independent numbers.
    :param counters: Integers of up to 64 bits, or tuples of them such as a shader's ``at``. Give
        each number that is drawn its own counters, as in ``nt.uniform(seed, at, step, 0)``.
    """
    return simulate(uniform, _checked(seed), _checked(counters))
