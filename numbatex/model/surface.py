"""Surface loads and stores, which move bytes and convert nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numbatex.errors import OutOfBoundsError

#: What compiled code knows of a surface. Each call gets its own copy, to note a trap in.
SURFACE = np.dtype(
    [(name, "i8") for name in ("address", "length", "width", "height", "depth", "trapped")]
)


def place_of(
    length: int, height: int, depth: int, x: int, y: int, z: int, width: int, clamps: bool
) -> int:
    """The byte at which an access of ``width`` starts, or -1 for none. ``length`` is a row's."""
    start = x & -width
    if not (0 <= start <= length - width and 0 <= y < height and 0 <= z < depth):
        if not clamps or length < width:
            return -1
        start = min(max(start, 0), (length & -width) - width)
        y, z = min(max(y, 0), height - 1), min(max(z, 0), depth - 1)
    return (z * height + y) * length + start


#: The hardware reads this much of the index of a layer or a face.
LAYER_MASK = 0xFFFF


class SurfaceUnit:
    def __init__(self, rows: np.ndarray, layered: bool) -> None:
        """``rows`` holds bytes, by depth, row and offset in the row."""
        self.rows, self.layered = rows, layered

    def locate(
        self, x: int, y: int, z: int, width: int, boundary: str
    ) -> tuple[int, int, slice] | None:
        """The bytes that an access of ``width`` touches, if any."""
        depth, height, length = self.rows.shape
        z = z & LAYER_MASK if self.layered else z
        place = place_of(length, height, depth, x, y, z, width, boundary == "clamp")
        if place < 0 and boundary == "trap":
            raise OutOfBoundsError(
                f"surface access out of bounds: {width} bytes at x={x}, y={y}, z or layer={z}, "
                f"where rows have {length} bytes, the height is {height} and the depth "
                f'{depth}. x counts bytes. A GPU would fault: guard it, or use boundary="zero".'
            )
        row, start = divmod(place, length)
        return None if place < 0 else (row // height, row % height, slice(start, start + width))

    def read(self, x: int, y: int, z: int, dtype: DTypeLike, count: int, boundary: str) -> Any:
        place = self.locate(x, y, z, np.dtype(dtype).itemsize * count, boundary)
        return tuple(np.zeros(count, dtype) if place is None else self.rows[place].view(dtype))

    def write(
        self, x: int, y: int, z: int, dtype: DTypeLike, values: Sequence[Any], boundary: str
    ) -> None:
        place = self.locate(x, y, z, np.dtype(dtype).itemsize * len(values), boundary)
        if place is not None:
            self.rows[place].view(dtype)[:] = values
