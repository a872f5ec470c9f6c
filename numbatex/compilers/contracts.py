"""Refuse a compiler whose internals are not the ones that we lean on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numbatex.handle import Handle
from numbatex.spec.description import Description

WORKING_VERSIONS = {"numba-cuda": ">=0.30.4,<0.31", "numba-cuda-mlir": ">=0.6.1,<0.7"}


class BrokenContractError(Exception):
    pass


class Probe(Handle[Any]):
    """A handle that counts how often a launcher asks whether it is still open."""

    NUMBER = 0x1234_5678_9ABC
    _description = Description("texture", "1d", "float32", 1, address=("clamp",))
    _held, _id, _device, asked = None, "", 0, 0

    @property
    def value(self) -> int:
        self.asked += 1
        return self.NUMBER


def require_passed(probe: Probe, launched: list[int]) -> None:
    if launched != [probe.NUMBER] or not probe.asked:
        raise BrokenContractError("its launcher no longer passes a handle as one checked integer")


def require_attributes(owner: Any, names: str) -> None:
    for name in names.split():
        if not hasattr(owner, name):
            raise BrokenContractError(f"{owner.__name__}.{name} is gone")


@contextmanager
def refusing_on_failure(compiler: str, typeof_impl: Callable[[], Any]) -> Iterator[None]:
    """If registration fails, any kernel that is passed a handle raises. Others are unaffected."""
    try:
        yield
    except Exception as error:
        from importlib.metadata import version

        cause, working = error, WORKING_VERSIONS[compiler]
        message = (
            f"numbatex cannot use {compiler} {version(compiler)}: {error}. The versions that "
            f"work are {working}: pip install '{compiler}{working}'."
        )

        def refuse(handle: Handle, context: Any) -> None:
            raise RuntimeError(message) from cause  # A launcher would swallow a TypeError.

        try:
            typeof_impl().register(Handle)(refuse)
        except Exception:
            raise ImportError(message) from cause
