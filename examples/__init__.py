"""Programs that use numbatex. ``python -m examples`` runs them all."""

from examples.support.fallback import choose_if_no_gpu

#: Numba reads its settings on import, so this comes before any example's own imports.
FELL_BACK = choose_if_no_gpu()
