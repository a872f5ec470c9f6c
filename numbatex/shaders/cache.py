"""Compiled shaders on disk, in the places and the files that Numba uses for its own."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path
from types import FunctionType
from typing import Any

from numba.core.registry import cpu_target
from numba.cuda.core import caching
from numba.cuda.cudadrv import runtime

from numbatex.compilers.dialect import generator_version
from numbatex.shaders import references


class _Files(caching.CacheImpl):
    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return str(super().get_filename_base(f"{fullname}.shader", abiflags))

    def reduce(self, data: object) -> object:
        return data

    def rebuild(self, context: object, data: object) -> object:
        return data

    def check_cachable(self, data: object) -> bool:
        return True


class _Cache(caching.Cache):
    _impl_class = _Files


@cache
def _toolchain(on_cpu: bool) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    versions = [metadata.version(name) for name in ("numba", "numba-cuda")]
    ours = hashlib.sha256(sources).hexdigest(), generator_version()
    machine = cpu_target.target_context.codegen().magic_tuple() if on_cpu else runtime.get_version()
    return repr((ours, versions, machine))


class DiskCache:
    """Its keys hold a hash of all that a shader refers to, which Numba's own keys do not."""

    def __init__(self, function: FunctionType, on_cpu: bool) -> None:
        try:
            self._cache = _Cache(function)
        except RuntimeError:  # The function has no file, as in a REPL, so it is kept under ours.
            self._cache = _Cache(_toolchain.__wrapped__)
        self._prefix = _toolchain(on_cpu), references.digest(function)

    def load(self, key: str) -> Any:
        return self._cache._cache_file.load((*self._prefix, key))

    def save(self, key: str, data: object) -> None:
        self._cache._impl.locator.ensure_cache_path()
        self._cache._cache_file.save((*self._prefix, key), data)
