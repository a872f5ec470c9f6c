"""Where one call runs: its device and stream, its temporaries and its result."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from numbatex.runtime import interop, streams, views
from numbatex.runtime.adapters.base import Array
from numbatex.runtime.interop import Kind
from numbatex.runtime.views import DeviceView, View
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape
from numbatex.workspaces import memory

#: A shader runs over at most this many axes. A loop on the host covers any before them.
MOST_AXES = 4


def _element(at: Any, source: Any) -> Any:
    return source[at]


_copy = OwnShader(_element, 1)


class Workspace:
    """The CPU's, on which the GPU's builds. It is a ``with`` block."""

    on_gpu = is_capturing = False
    #: None on the CPU.
    stream: int | None = None

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        return

    def lane(self, index: int) -> AbstractContextManager["Workspace"]:
        """For another thread of this call to enter. Its work is in no order with this one's."""
        return self

    def wait(self) -> None:
        """Until all that has been queued has run."""

    def reusing(self, nbytes: int, afterwards: int = 0) -> AbstractContextManager[None]:
        """That much of dropped temporaries stays at hand, within the block and after it."""
        return nullcontext()

    def is_pinned(self, array: np.ndarray) -> bool:
        return False

    def free_memory(self) -> int:
        return memory.free_on_host()

    def view(self, array: Any, writable: bool = False) -> View:
        """An argument's own memory, wherever that is."""
        view = interop.as_view(array, streams.DEFAULT, writable=writable)
        if not isinstance(view, np.ndarray):
            raise TypeError(
                f"a {type(array).__name__} is on a GPU, and this call runs on the CPU. Copy it to "
                "the host, or put the input on the GPU too."
            )
        return view

    def is_usable(self, view: View) -> bool:
        """Whether a shader can reach the view as it is."""
        if self.on_gpu:
            return isinstance(view, DeviceView) and view.is_aligned
        return isinstance(view, np.ndarray) and view.dtype.isnative and view.flags.aligned

    def usable(self, view: View) -> View:
        if self.is_usable(view):
            return view
        self.copy_unusable(view, copy := self.temporary(view.shape, view.dtype.newbyteorder("=")))
        return copy

    def temporary(self, shape: Shape, dtype: np.dtype) -> View:
        return np.empty(shape, dtype)

    def new_result(
        self, kind: Kind, shape: Shape, dtype: np.dtype
    ) -> tuple[View, Callable[[], Any]]:
        """Its memory, and a function that gives the user's array once that has been filled."""
        array = np.empty(shape, dtype)
        return array, lambda: kind.adapter.from_host(array)

    def as_bfloat16(self, kind: Kind, result: Array) -> Array:
        """A finished result of float32, rounded by its own library."""
        return kind.adapter.converted(result, "bfloat16")

    def run(
        self,
        shader: OwnShader,
        given: tuple[object, ...],
        out: View | None,
        shape: Shape | None = None,
        channel_axis: int | None = None,
    ) -> None:
        """Give ``out``, or ``shape`` if the shader returns nothing."""
        shader.run(self.stream, given, out, shape, channel_axis)

    def copy(self, source: View, target: View) -> None:
        """The source is usable, and does not overlap the target."""
        if not self.is_usable(target):
            self.copy_unusable(source, target)
        elif math.prod(target.shape):
            if target.ndim > MOST_AXES and views.is_packed(source) and views.is_packed(target):
                line = (math.prod(target.shape),)  # That takes one launch.
                source, target = views.reshaped(source, line), views.reshaped(target, line)
            for index in np.ndindex(target.shape[:-MOST_AXES]):
                at: Any = index if target.ndim else (None,)
                self.run(_copy, (source[at],), target[at])

    def copy_unusable(self, source: View, target: View) -> None:
        """A shader cannot reach one of the two. A source like that is copied to a temporary."""
        assert isinstance(source, np.ndarray) and isinstance(target, np.ndarray)
        target[...] = source

    def texture(self, source: View) -> Any:
        """A texture of the source, if the device can gather from one."""
        return None

    def kept(self, source: View, order: int) -> Any:
        """A lasting copy, in the form that samples fastest."""
        return self.converted(source, source.dtype)

    def converted(self, source: View, dtype: np.dtype) -> View:
        """A packed copy."""
        self.copy(source, copy := self.temporary(source.shape, dtype))
        return copy
