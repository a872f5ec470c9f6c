"""How a texture enters a compiled graph, which holds only tensors and numbers.

Each texture has a *ticket*: a tensor on the CPU whose one element names the texels as they are now,
and whose memory keeps them alive. It is an input of the graph, so one graph serves any texture of
that type, and it is saved for the backward pass as any tensor is. A write brings a new ticket.
"""

import ctypes
import gc
import itertools
import weakref
from typing import Any

import torch
from torch import Tensor

from numbatex.handle import Handle
from numbatex.host.history import Held
from numbatex.host.texture import Texture
from numbatex.spec.description import Description
from numbatex.torch import links

_by_number = weakref.WeakValueDictionary[int, Held]()
_numbers = itertools.count()


class _Renewed(Held):
    def __init__(self, texture: Texture) -> None:
        super().__init__(texture, is_written=False)
        self._texture = weakref.ref(texture)

    def note_write(self) -> None:
        was_valid, texture = self._handle is not None, self._texture()
        super().note_write()
        if was_valid and texture is not None:
            _issue(texture)


def _issue(texture: Texture) -> None:
    """A graph may put off its writes to a tensor, so a texture that reads one in place has none."""
    texture._ticket = None
    if texture.closed or texture._in_place:
        return
    memory: Any = (ctypes.c_int64 * 1)(next(_numbers))
    memory.held = _by_number[memory[0]] = _Renewed(texture)
    with torch.inference_mode(False):
        texture._ticket = torch.frombuffer(memory, dtype=torch.int64)


@torch.compiler.assume_constant_result
def start_issuing() -> bool:
    """No texture pays for a ticket until the compiler has met one."""
    if Texture._on_making is None:
        Texture._on_making = _issue
        for thing in gc.get_objects():
            # A handle that is being held is a copy that no user has.
            if issubclass(type(thing), Texture) and "_notes_writes" not in vars(thing):
                _issue(thing)
    return True


def redeemed(ticket: Tensor) -> Held:
    if (held := _by_number.get(int(ticket))) is None:
        raise RuntimeError(
            "a texture that a compiled graph read has been freed or written, and a hook for saved "
            "tensors has dropped what would have kept it. Keep it as it is until backward()."
        )
    return held


def for_graph(texture: Texture) -> tuple[Any, ...]:
    """The compiler reads this function, and so tests each of these before it reuses a graph."""
    kind = tuple(texture._description), texture._layout.shape, texture._device
    return *kind, texture._ticket, links.stand_in(texture)


def _fixed(given: Any) -> Any:
    """With ``dynamic=True``, the compiler makes a symbol of every integer that it reads."""
    return int(given) if isinstance(given, torch.SymInt) else given


class Ticketed(Handle[Any]):
    """Stands for a texture while a graph is traced, and is made of what ``for_graph`` gives."""

    def __init__(
        self, description: Any, shape: Any, device: Any, ticket: Tensor, stand_in: Tensor | None
    ) -> None:
        self._description = Description(*map(_fixed, description))
        self._device = _fixed(device)
        self.shape, self.ticket, self.stand_in = tuple(shape), ticket, stand_in

    def unchanged(self) -> Handle[Any]:
        return redeemed(self.ticket).unchanged()
