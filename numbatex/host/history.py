"""Where texels came from and whether they have changed since, as autograd needs to know."""

from dataclasses import dataclass
from typing import Any


@dataclass
class History:
    """That of one level."""

    #: It goes up whenever the texels may have been written.
    version: int = 0
    #: A tensor with the shape of ``copy_to_host()``. It passes gradients to the one copied.
    origin: Any = None
    #: The version that the copy made.
    copied: int = 0

    @property
    def is_as_copied(self) -> bool:
        return self.version == self.copied

    def note_write(self) -> None:
        self.version += 1

    def note_copy(self, origin: Any) -> None:
        """All of the texels have been replaced."""
        self.version += 1
        self.origin, self.copied = origin, self.version
