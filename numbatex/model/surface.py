"""Surface loads and stores, which move bytes and convert nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numbatex.errors import OutOfBoundsError


class SurfaceUnit:
    def __init__(self, rows: np.ndarray, layered: bool) -> None:
        """``rows`` holds bytes, by depth, row and offset in the row."""
        self.rows, self.layered = rows, layered

    def locate(
        self, x: int, y: int, z: int, width: int, boundary: str
    ) -> tuple[int, int, slice] | None:
        """The bytes that an access of ``width`` touches, if any."""
        depth, height, length = self.rows.shape
        start = x - x % width
        z = z & 0xFFFF if self.layered else z  # A layer or a face is 16 unsigned bits.
        if not (0 <= start <= length - width and 0 <= y < height and 0 <= z < depth):
            if boundary == "trap":
                raise OutOfBoundsError(
                    f"surface access out of bounds: {width} bytes at x={x}, y={y}, z or layer={z}, "
                    f"where rows have {length} bytes, the height is {height} and the depth "
                    f'{depth}. x counts bytes. A GPU would fault: guard it, or use boundary="zero".'
                )
            if boundary == "zero" or length < width:
                return None
            start = min(max(start, 0), length - length % width - width)
            y, z = min(max(y, 0), height - 1), min(max(z, 0), depth - 1)
        return z, y, slice(start, start + width)

    def read(self, x: int, y: int, z: int, dtype: DTypeLike, count: int, boundary: str) -> Any:
        place = self.locate(x, y, z, np.dtype(dtype).itemsize * count, boundary)
        return tuple(np.zeros(count, dtype) if place is None else self.rows[place].view(dtype))

    def write(
        self, x: int, y: int, z: int, dtype: DTypeLike, values: Sequence[Any], boundary: str
    ) -> None:
        place = self.locate(x, y, z, np.dtype(dtype).itemsize * len(values), boundary)
        if place is not None:
            self.rows[place].view(dtype)[:] = values
