"""Whether a framework has to see a shader's call, in order to differentiate, map or compile it."""

from collections.abc import Callable
from sys import modules
from typing import Any

from numbatex.handle import Closable
from numbatex.runtime.adapters import BY_TYPE, JAX, TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.untraced import is_being_compiled as is_being_compiled

_HOLDERS = tuple, Closable


class _MayBeWatched(dict[type, bool]):
    def __missing__(self, kind: type) -> bool:
        is_holder = issubclass(kind, tuple | list | Closable)
        return self.setdefault(kind, is_holder or BY_TYPE[kind] in (TORCH, JAX))


#: By an argument's type, whether it is a framework's array or could lead to one.
MAY_BE_WATCHED = _MayBeWatched()


def _any_tensor(given: tuple[Any, ...], test: Callable[[Any], bool]) -> bool:
    """It looks within tuples, and at what each texture was made from."""
    for item in given:
        if BY_TYPE[type(item)] is TORCH:
            is_found = test(item)
        elif isinstance(item, _HOLDERS):
            is_found = _any_tensor(item if isinstance(item, tuple) else item._origins(), test)
        else:
            continue
        if is_found:
            return True
    return False


def _has_derivatives(tensor: Any) -> bool:
    return TORCH.requires_grad(tensor) or TORCH.is_transformed(tensor)


def _is_watched(tensor: Any) -> bool:
    is_all_watched = internals.in_transform() or internals.has_modes()
    return is_all_watched or _has_derivatives(tensor) or not TORCH.has_own_memory(tensor)


def is_watched(arguments: tuple[Any, ...], out: Any) -> bool:
    """Whether PyTorch would lose track of something, if these were read as plain memory."""
    tensor = getattr(modules.get("torch"), "Tensor", None)
    if tensor is None:
        return False
    if TORCH.watches_everything():
        return _any_tensor((arguments, out), _is_watched)
    if internals.is_jit_tracing() and _any_tensor((arguments, out), lambda _: True):
        raise RuntimeError(
            "torch.jit.trace cannot see what numbatex computes, and would keep the result as a "
            "constant. Use torch.compile or torch.export."
        )
    # Every call comes here, so the usual arguments are ruled out with as little as possible.
    for item in (*arguments, out):
        kind = type(item)
        if kind is tensor:
            if item.requires_grad and modules["torch"].is_grad_enabled():
                return True
        elif isinstance(item, Closable):
            if (origins := item._origins()) and _any_tensor(origins, _is_watched):
                return True
        elif MAY_BE_WATCHED[kind] and _any_tensor((item,), _is_watched):
            return True
    return False


def refuse_tracked(caller: str, given: tuple[Any, ...]) -> None:
    if "torch" in modules and _any_tensor(given, _has_derivatives):
        raise RuntimeError(
            f"{caller} is given a tensor that requires grad or is being transformed, or texels "
            "from one, and its result would have no gradient. Pass tensor.detach(), or make the "
            "call under torch.no_grad()."
        )


def for_torch() -> Any:
    """It imports PyTorch. The compiler can follow this statement, and not ``import_module``."""
    import numbatex.torch.shaders

    return numbatex.torch.shaders


def is_for_jax(arguments: tuple[Any, ...], out: Any = None) -> bool:
    """Whether JAX is tracing one of these, or one is JAX's way to hold a number."""
    for item in (*arguments, out):
        if BY_TYPE[type(item)] is JAX:
            if not item.shape or JAX.is_traced(item):
                return True
        elif is_for_jax(item) if isinstance(item, tuple) else JAX.is_literal(item):
            return True
    return False


def for_jax() -> Any:
    import numbatex.jax.shaders

    return numbatex.jax.shaders
