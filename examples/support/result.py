"""What an example hands back."""

from dataclasses import dataclass

from PIL import Image


class UnavailableError(Exception):
    """The example cannot run here."""


@dataclass(frozen=True)
class Check:
    """How far a result is from an independent answer, and how far it may be."""

    name: str
    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return bool(self.error <= self.limit)  # False for NaN.

    def __str__(self) -> str:
        verdict = "ok" if self.passed else "FAILED"
        return f"{self.name}: {self.error:.2g} (limit {self.limit:.2g}) {verdict}"


@dataclass(frozen=True)
class Result:
    frames: list[Image.Image]  #: One picture, or an animation.
    work: str
    seconds: float
    checks: list[Check]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def time(self) -> str:
        return f"{self.seconds:.1f} s" if self.seconds >= 0.9995 else f"{self.seconds * 1e3:.3g} ms"
