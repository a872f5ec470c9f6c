"""Shared memory in a kernel."""

import sys
import threading
from types import FrameType
from typing import Any, Protocol

import numpy as np

from numbatex.device.kinds import kind_of
from numbatex.rules import shared
from numbatex.spec.geometry import Shape


class BlockMemory(Protocol):
    """What the simulator keeps for the block that a thread belongs to."""

    dynamic: np.ndarray

    def static_array(
        self, frame: FrameType, dtype: np.dtype, shape: Shape, alignment: int
    ) -> Any: ...

    def dynamic_array(
        self, frame: FrameType, dtype: np.dtype, shape: Shape, offset: int
    ) -> Any: ...

    def require_static_fit(self) -> None: ...

    def require_permission(self) -> None: ...


def current_block(caller: str) -> BlockMemory:
    manager = getattr(threading.current_thread(), "_manager", None)
    if manager is None:
        raise TypeError(f"{caller} works only inside a @cuda.jit kernel, and this is host code.")
    return manager.shared_memory


def shared_array(dtype: Any, shape: Any, alignment: int | None = None) -> Any:
    """One uninitialised buffer per block, for each call in the source code.

    :param dtype: Any dtype, or an aligned record. It comes first, unlike in ``cuda.shared.array``.
    :param shape: A constant expression, or a tuple of them.
    :param alignment: The least alignment of the buffer in bytes, as a constant power of two.
    :returns: A C-ordered array. An index outside it is undefined, and the sanitizer reports it.
    """
    block = current_block("shared_array")
    layout: Any = shared.static_layout(*(kind_of(v, True) for v in (dtype, shape, alignment)))
    array = block.static_array(sys._getframe(1), layout.dtype, layout.shape, layout.alignment)
    block.require_static_fit()
    return array


def dynamic_shared_array(dtype: Any, shape: Any, offset: Any = 0) -> Any:
    """A view that starts ``offset`` bytes into the launch's dynamic shared memory.

    :param dtype: Any dtype, or an aligned record.
    :param shape: An integer or a tuple of them, which may be known only at run time.
    :param offset: A multiple of the dtype's alignment, which may also be known only then.
    :returns: A C-ordered array. What lies past the launch's bytes is undefined on a GPU, and raises
        in the simulator.
    """
    block = current_block("dynamic_shared_array")
    layout: Any = shared.dynamic_layout(*(kind_of(value, True) for value in (dtype, shape, offset)))
    block.require_permission()
    return block.dynamic_array(sys._getframe(1), layout.dtype, layout.shape, int(offset))
