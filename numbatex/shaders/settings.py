"""The options of ``@nt.shader``."""

from typing import Any, NamedTuple

import numpy as np

from numbatex.spec import checks, formats

_MOST_PER_THREAD = 64


class Settings(NamedTuple):
    double: bool
    per_thread: int | None
    fastmath: bool
    cache: bool
    boundscheck: bool = True
    #: The reads of memory per element, where the library knows them better than a count can.
    reads: int | None = None
    #: Likewise, the blocks that should fit on a multiprocessor at once.
    resident_blocks: int = 0
    #: A form of the library's own function with no branch, so that the reads of a thread's
    #: elements overlap. It returns the result, and a flag that is 0 where the function must run.
    shortcut: Any = None
    #: A function with the shader's arguments. It is called for an element that a later block will
    #: make, and asks the GPU's cache to fetch what that element will read.
    prefetch: Any = None
    #: How a block's threads lie, if not as ``frames.TILE``.
    tile: str | None = None
    #: Whether a GPU's caches should drop the results before anything else.
    stores_once: bool = False

    @property
    def is_own(self) -> bool:
        """Whether it is the library's, which a user could not change on any advice."""
        return self.reads is not None


def checked_settings(
    precision: object, per_thread: object, fastmath: object, cache: object, boundscheck: object
) -> Settings:
    dtype = formats.as_dtype(precision)
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"precision={dtype} is not offered: pass np.float32 or np.float64.")
    count = None if per_thread is None else checks.integer("per_thread", per_thread)
    if count is not None and not 1 <= count <= _MOST_PER_THREAD:
        raise ValueError(
            f"per_thread={count} is out of range: pass 1 to {_MOST_PER_THREAD}, or None to let "
            "the library choose."
        )
    flags = {"fastmath": fastmath, "cache": cache, "boundscheck": boundscheck}
    fastmath, cache, boundscheck = map(checks.flag, flags, flags.values())
    return Settings(dtype == np.float64, count, fastmath, cache, boundscheck)
