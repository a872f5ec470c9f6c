"""Where texels came from and whether they have changed since, as autograd needs to know."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from numbatex.runtime import adapters


@dataclass
class History:
    """That of one level."""

    #: It goes up whenever the texels may have been written.
    version: int = 0
    #: A tensor with the shape of ``copy_to_host()``. It passes gradients to the one copied.
    origin: Any = None
    #: The version that the copy made.
    copied: int = 0
    #: What keeps the texels for a backward pass, and must be told when they change.
    holders: "WeakSet[Any] | None" = None

    @property
    def is_as_copied(self) -> bool:
        return self.version == self.copied

    def note_write(self) -> None:
        self.version += 1
        if self.holders:
            for holder in list(self.holders):
                holder.note_write()

    def note_copy(self, origin: Any) -> None:
        """All of the texels have been replaced."""
        self.note_write()
        self.origin, self.copied = origin, self.version


def refuse_to_drop_gradient(what: str, origins: Iterable[Any]) -> None:
    if any(x is not None and adapters.of(x).requires_grad(x) for x in origins):
        raise RuntimeError(
            f"these texels come from a tensor that requires grad, and {what} would pass no "
            "gradient back. Make them from tensor.detach(), or do this under torch.no_grad()."
        )
