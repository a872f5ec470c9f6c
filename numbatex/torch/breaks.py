"""The calls that end a compiled graph."""

from collections.abc import Callable
from typing import Any

import torch


@torch.compiler.disable(
    reason="a graph cannot make, fill or read back a texture, or call nt.vjp and its like. Make a "
    "texture outside the compiled function and pass it in, or read the tensor with nt.interp."
)
def on_host(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    return function(*arguments, **keywords)
