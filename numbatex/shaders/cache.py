"""Compiled shaders on disk, in the places where Numba keeps its own.

Each has a file that is named by its key. With Numba's index of numbered files, two processes that
save at the same moment can each be given the other's code.
"""

import hashlib
import os
import pickle
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.registry import cpu_target

from numbatex.shaders import references


class _Files(caching.CacheImpl):
    """It serves only to find the folder."""

    def reduce(self, data: object) -> None: ...

    def rebuild(self, context: object, data: object) -> None: ...

    def check_cachable(self, data: object) -> None: ...


def _hashed(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def _sources() -> str:
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


@cache
def _toolchain(on_cpu: bool) -> object:
    versions = [metadata.version(name) for name in ("numba", "numba-cuda", "llvmlite")]
    if on_cpu:
        return versions, cpu_target.target_context.codegen().magic_tuple()
    return versions, numba.cuda.cudadrv.runtime.get_version()


class DiskCache:
    """Its keys hold a hash of all that a shader refers to, which Numba's own keys do not."""

    def __init__(self, function: FunctionType, on_cpu: bool) -> None:
        try:
            files = _Files(function)
        except RuntimeError:  # The function has no file, as in a REPL, so it is kept under ours.
            files = _Files(_hashed)
        self._folder = Path(files.locator.get_cache_path())
        self._name = f"{files.filename_base}.shader"
        self._prefix = _toolchain(on_cpu), references.digest(function)

    def _path(self, key: str) -> Path:
        return self._folder / f"{self._name}.{_sources()}.{_hashed(self._prefix, key)}"

    def load(self, key: str) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None

    def save(self, key: str, data: object) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for path in self._folder.glob("*.shader.*"):
            if _sources() not in path.name:  # Another version of numbatex wrote it.
                path.unlink(missing_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
            file.write(serialize.dumps(data))
        os.replace(file.name, self._path(key))
