"""What ``output=`` means, with SciPy's rules and its exceptions."""

import os
import warnings
from typing import Any, cast

import numpy as np

from numbatex.ndimage import kinds
from numbatex.ndimage.tiling import aliases, storage
from numbatex.ndimage.tiling.storage import Source, Stored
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


def result_dtype(output: object, given: np.dtype, depth: int) -> np.dtype:
    """Of a new result. The user's call is ``depth`` frames above this function's caller."""
    if output is None:
        return given if given.isnative else given.newbyteorder("=")
    if isinstance(output, os.PathLike) or (isinstance(output, str) and "." in output):
        raise TypeError(
            f"output={output!r} is neither a dtype nor an array. To write a file, make it first, "
            "for instance with zarr.create_array or np.lib.format.open_memmap, and pass that."
        )
    dtype = kinds.as_dtype(output)
    if given.kind == "c" and dtype.kind != "c" and not isinstance(output, str):
        warnings.warn("promoting specified output dtype to complex", stacklevel=depth + 2)
        return np.promote_types(dtype, np.complex64)
    _require_same_kind(given, dtype)
    return dtype


def _require_same_kind(given: np.dtype, result: np.dtype) -> None:
    if (given.kind == "c") != (result.kind == "c"):
        wanted = "complex" if given.kind == "c" else "real"
        raise RuntimeError(f"output is {result}, and must have a {wanted} dtype as the input does.")


def require_suitable(own: Shape, dtype: np.dtype, shape: Shape, given: np.dtype) -> None:
    """The first two describe an array to fill, and ``given`` is the input's dtype."""
    if own != shape:
        raise RuntimeError(f"output has shape {own}, and the result {shape}.")
    _require_same_kind(given, dtype)


def require_possible(shape: Shape) -> None:
    if shape and min(shape) < 0:
        raise ValueError(f"the result would have shape {shape}: no extent may be negative.")


class Output:
    """One call's result. Nothing is written until every argument has been checked."""

    #: Where the result ends up.
    storage: Source

    def __init__(
        self,
        space: Workspace,
        output: Any,
        kind: Kind,
        shape: Shape,
        given: np.dtype,
    ) -> None:
        self._space = space
        self._keeps_bfloat16 = kind.is_bfloat16 and output is None
        self._kind = kind
        self.is_new = not is_array(output)
        if self.is_new:
            dtype = result_dtype(output, given, depth=6)
            require_possible(shape)
            self.storage, self._result = space.new_result(kind, shape, dtype)
        else:
            kinds.refuse_gradient(output)
            if storage.is_stored(output):
                self.storage = Stored(output, writable=True)
            else:
                self.storage = space.view(output, writable=True)
            dtype, self._result = self.storage.dtype, lambda: output
            require_suitable(self.storage.shape, dtype, shape, given)
        self._temporary: View | None = None
        self.dtype = dtype if dtype.isnative else dtype.newbyteorder("=")

    def target(self, *reads: View) -> View:
        """The memory to fill in one piece, which overlaps nothing that is still to be read."""
        view, space = cast(View, self.storage), self._space
        overlaps = not self.is_new and any(aliases.may_alias(view, other) for other in reads)
        if overlaps or not space.is_usable(view):
            view = self._temporary = space.temporary(view.shape, self.dtype)
        return view

    def drop_target(self) -> None:
        self._temporary = None

    def finish(self) -> Any:
        if self._temporary is not None:
            self._space.copy(self._temporary, cast(View, self.storage))
        result = self._result()
        return self._space.as_bfloat16(self._kind, result) if self._keeps_bfloat16 else result
