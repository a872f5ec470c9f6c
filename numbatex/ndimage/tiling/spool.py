"""Where finished tiles wait while the output's storage is still being read, or dask's chunks."""

import io
import shutil
import tempfile
import threading
from typing import IO

import numpy as np

from numbatex.ndimage.tiling import regions
from numbatex.ndimage.tiling.regions import Box


class Spool:
    """A ``with`` block. Its file has no name, so not even a killed process leaves it behind."""

    def __init__(self, nbytes: int, dtype: np.dtype, in_memory: bool, need: str) -> None:
        """``need`` says what must wait and why, and how to do without."""
        self._dtype, self._lock = dtype, threading.Lock()
        #: Each tile's box, with the tile itself or with where it starts in the file.
        self.entries: list[tuple[Box, np.ndarray | int]] = []
        self._file: IO[bytes] | None = None
        self._mapping: np.ndarray | None = None
        if in_memory:
            return
        folder = tempfile.gettempdir()
        if (free := shutil.disk_usage(folder).free) < nbytes:
            raise OSError(
                f"{nbytes} bytes must wait in {folder}, which has {free} free, because {need}, or "
                "name another folder in TMPDIR."
            )
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *error: object) -> None:
        self.entries.clear()
        self._mapping = None
        if self._file is not None:
            self._file.close()

    def keep(self, box: Box, tile: np.ndarray) -> None:
        with self._lock:
            if self._file is None:
                self.entries.append((box, tile))
            else:
                self.entries.append((box, self._file.seek(0, io.SEEK_END)))
                self._file.write(tile.data)
                self._file.flush()  # A full disk must show before the output is touched.

    def view_of(self, box: Box, kept: np.ndarray | int) -> np.ndarray:
        """It takes no memory, and is for use once everything has been kept."""
        if isinstance(kept, np.ndarray):
            return kept
        assert self._file is not None
        with self._lock:
            if self._mapping is None:
                self._mapping = np.memmap(self._file, mode="r")
        return np.ndarray(regions.extents_of(box), self._dtype, self._mapping, kept)

    def tile_of(self, box: Box, kept: np.ndarray | int) -> np.ndarray:
        if isinstance(kept, np.ndarray):
            return kept
        assert self._file is not None
        tile = np.empty(regions.extents_of(box), self._dtype)
        with self._lock:
            self._file.seek(kept)
            self._file.readinto(tile.data)  # type: ignore[attr-defined]
        return tile
