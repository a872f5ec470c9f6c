"""How a texture stands in autograd's graph for the tensor that it was made from."""

from typing import Any

import torch
from torch import Tensor

from numbatex.handle import Handle
from numbatex.host.texture import Texture
from numbatex.runtime.untraced import untraced
from numbatex.spec.layout import Layout


class _Link(torch.autograd.Function):
    """Like ``clone``, but the texture holds the copy, so this result needs no memory."""

    @staticmethod
    def forward(ctx: Any, texels: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.is_complex = texels.is_complex()
        return torch.zeros((), dtype=dtype, device=texels.device).expand(texels.shape)

    @staticmethod
    @untraced
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient if ctx.is_complex else gradient.real, None


def link(tensor: Tensor, channel_axis: int | None, layout: Layout) -> Tensor:
    has_channels = channel_axis is not None and tensor.ndim > len(layout.shape)
    texels = tensor.movedim(channel_axis, -1) if has_channels else tensor
    dtype = torch.complex64 if layout.is_complex else torch.float32
    made: Tensor = _Link.apply(texels.reshape(layout.host_shape), dtype)
    return made


def _dropped(what: str) -> RuntimeError:
    return RuntimeError(
        f"these texels come from a tensor that requires grad, but {what} passes no gradient back. "
        "Make them from tensor.detach(), or call the shader under torch.no_grad()."
    )


def stand_in(handle: Handle[Any]) -> Tensor | None:
    """The tensor through which a handle's gradient flows, or whose version it shares."""
    origins = [origin for origin in handle._origins() if isinstance(origin, Tensor)]
    if isinstance(handle, Texture) and handle._in_place and origins:
        # Its channels are innermost in memory, wherever their axis is.
        by_stride = sorted(range(origins[0].ndim), key=origins[0].stride, reverse=True)
        return origins[0].permute(by_stride).reshape(handle._layout.host_shape)
    if not torch.is_grad_enabled() or not any(origin.requires_grad for origin in origins):
        return None
    if not isinstance(handle, Texture) or handle._description.geometry.cubemap:
        raise _dropped("a surface, a set or a cubemap")
    history = handle._histories[0]
    if history.origin is None or not history.is_as_copied:
        raise _dropped("a lower mip level, or an array that may have been written since,")
    origin: Tensor = history.origin
    return origin
