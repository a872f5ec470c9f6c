"""What ``output=`` means, with SciPy's rules and its exceptions."""

import warnings
from typing import Any

import numpy as np

from numbatex.ndimage import kinds
from numbatex.runtime import views
from numbatex.runtime.interop import Kind
from numbatex.runtime.views import View
from numbatex.spec.geometry import Shape
from numbatex.workspaces.cpu import Workspace


def is_array(output: object) -> bool:
    return (
        output is not None
        and not isinstance(output, type | np.dtype | str)
        and hasattr(output, "shape")
    )


def _dtype(output: object, given: np.dtype) -> np.dtype:
    if output is None:
        return given if given.isnative else given.newbyteorder("=")
    dtype = kinds.as_dtype(output)
    if given.kind == "c" and dtype.kind != "c" and not isinstance(output, str):
        warnings.warn("promoting specified output dtype to complex", stacklevel=5)
        return np.promote_types(dtype, np.complex64)
    return dtype


class Output:
    """One call's result. Nothing is written until every argument has been checked."""

    def __init__(
        self, space: Workspace, output: Any, kind: Kind, shape: Shape, given: np.dtype
    ) -> None:
        self._space = space
        self._keeps_bfloat16 = kind.is_bfloat16 and output is None
        self._kind = kind
        self._is_new = not is_array(output)
        if self._is_new:
            dtype = _dtype(output, given)
        else:
            kinds.refuse_gradient(output)
            self._view, self._result = space.view(output, writable=True), lambda: output
            dtype = self._view.dtype
            if self._view.shape != shape:
                raise RuntimeError(f"output has shape {self._view.shape}, and the result {shape}.")
        if (given.kind == "c") != (dtype.kind == "c"):
            wanted = "complex" if given.kind == "c" else "real"
            raise RuntimeError(
                f"output is {dtype}, and must have a {wanted} dtype as the input does."
            )
        if self._is_new:
            if shape and min(shape) < 0:
                raise ValueError(f"the result would have shape {shape}: no extent may be negative.")
            self._view, self._result = space.new_result(kind, shape, dtype)
        self._filled = self._view
        self.dtype = dtype if dtype.isnative else dtype.newbyteorder("=")

    def target(self, *reads: View) -> View:
        """The memory to fill, which overlaps nothing that is still to be read."""
        view, space = self._view, self._space
        overlaps = not self._is_new and any(views.may_overlap(view, other) for other in reads)
        if overlaps or not space.is_usable(view):
            view = space.temporary(view.shape, self.dtype)
        self._filled = view
        return view

    def finish(self) -> Any:
        if self._filled is not self._view:
            self._space.copy(self._filled, self._view)
        result = self._result()
        return self._space.as_bfloat16(self._kind, result) if self._keeps_bfloat16 else result
