"""The one hash of the library's own code."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from numbatex._version import __version__
from numbatex.disk_cache import files

_COARSEST_STAMP_NS = 2 * 10**9
# Python's own parser would add half a second to a first call. A test holds this to its answers.
_STRINGS = [rf"{q * 3}(?s:\\.|.)*?{q * 3}|{q}(?:[^{q}\\\n]|\\.)*{q}" for q in "\"'"]
_STRING_OR_COMMENT = "|".join([*_STRINGS, "#.*"]).encode()


def _on_one_line(found: re.Match[bytes]) -> bytes:
    return b"" if found[0].startswith(b"#") else found[0].replace(b"\n", b"\\n")


def bare_code(source: bytes) -> bytes:
    """A module without its comments, docstrings and blank lines."""
    kept, may_be_docstring = [], True
    for line in re.sub(
        _STRING_OR_COMMENT, _on_one_line, source.replace(b"\r\n", b"\n")
    ).splitlines():
        text = line.strip()
        is_docstring = may_be_docstring and text.startswith(b'"""') and text.endswith(b'"""')
        if text and not is_docstring:
            kept.append(line.rstrip())
            may_be_docstring = text.endswith(b":")
    return b"\n".join(kept)


def _hashed(parts: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def _modules(package: Path) -> Iterator[str]:
    for place, folders, names in os.walk(package):
        folders[:] = (folder for folder in folders if folder != "__pycache__")
        for name in names:
            if name.endswith(".py") and name.removesuffix(".py").isidentifier():
                yield os.path.join(place, name)


def hash_of(package: Path) -> str:
    paths = sorted(_modules(package))
    stamps = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, paths)]
    # Reading the sources takes longer than loading a kernel, so the result is kept.
    key = f"sources {_hashed([repr((paths, stamps)).encode()])}"
    if stored := files.read(key):
        return stored.decode()
    version = _hashed([bare_code(Path(path).read_bytes()) for path in paths])
    # A file that has only just changed could change again with no new stamp.
    if time.time_ns() - max(max(stamp[2:]) for stamp in stamps) > _COARSEST_STAMP_NS:
        files.write(key, version.encode())
    return version


@cache
def code_version() -> str:
    """A frozen application has no sources, and so only the release's number tells it apart."""
    return f"{__version__}+{hash_of(Path(__file__).parent.parent)}"
