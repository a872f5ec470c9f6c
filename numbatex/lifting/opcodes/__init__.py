"""The steps that only a whole shader has. No rule records them."""

import math

from numbatex.lifting.opcodes import mathematics, plain, structure, views  # noqa: F401

_FUNCTIONS = views.inside, views.sliced, views.of_rows, views.atomically, views.add_into, views.swap
_OF_FLOATS = mathematics.mathematics, mathematics.ldexp, mathematics.exact_fma
#: What their Python calls, beside the names of ``ir.scalars``.
NAMES: dict[str, object] = {"math": math} | {f.__name__: f for f in (*_FUNCTIONS, *_OF_FLOATS)}
