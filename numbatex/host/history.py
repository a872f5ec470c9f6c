"""Where texels came from and whether they have changed since, as autograd needs to know."""

from collections.abc import Iterable
from typing import Any
from weakref import WeakSet

from numbatex.handle import Closable, Handle
from numbatex.runtime import adapters


class History:
    """That of one level."""

    #: A tensor with the shape of ``copy_to_host()``. It passes gradients to the one copied.
    origin: Any = None
    #: It is False once the texels may have been written since that copy.
    is_as_copied: bool = True
    #: What keeps the texels for a backward pass, and must be told when they change.
    holders: "WeakSet[Any] | None" = None

    def note_write(self) -> None:
        self.is_as_copied = False
        if self.holders:
            for holder in list(self.holders):
                holder.note_write()

    def note_copy(self, origin: Any) -> None:
        """All of the texels have been replaced."""
        if self.holders:
            self.note_write()
        self.origin, self.is_as_copied = origin, True
        if origin is not None and not Closable._any_had_origin:
            Closable._any_had_origin = True


class Held:
    """A handle as it was at a call. It stays open until its texels change or are not needed."""

    def __init__(self, handle: Handle[Any], is_written: bool) -> None:
        self._handle: Handle[Any] | None = object.__new__(type(handle))
        vars(self._handle).update(vars(handle), _notes_writes=is_written)
        for history in () if is_written else handle._histories:
            history.holders = history.holders or WeakSet()
            history.holders.add(self)

    def note_write(self) -> None:
        """The array may now hold the graph that holds this, and nothing collects such a cycle."""
        self._handle = None

    def unchanged(self) -> Handle[Any]:
        if self._handle is None:
            raise RuntimeError(
                "texels that a shader read may have been written since, by a copy or through a "
                "surface, and its gradient needs them as they were. Make a new texture for each "
                "call, or write to it after backward()."
            )
        return self._handle


def refuse_to_drop_gradient(what: str, origins: Iterable[Any]) -> None:
    if any(x is not None and adapters.of(x).requires_grad(x) for x in origins):
        raise RuntimeError(
            f"these texels come from a tensor that requires grad, and {what} would pass no "
            "gradient back. Make them from tensor.detach(), or do this under torch.no_grad()."
        )
