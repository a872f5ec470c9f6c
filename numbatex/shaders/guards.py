"""The start of a repeat, which finds that the arguments are like an earlier call's."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from numbatex.handle import Handle
from numbatex.launch.arguments import handle_form, is_passed_by_value
from numbatex.runtime import streams
from numbatex.runtime.adapters import BY_TYPE, CUPY, TORCH, Adapter
from numbatex.runtime.adapters.base import ALIGNMENT
from numbatex.runtime.adapters.torch_internals import hidden_levels, internals
from numbatex.runtime.repeat_code import Code
from numbatex.runtime.repeats import NotRepeatable
from numbatex.shaders.frameworks import is_watched
from numbatex.shaders.new_arrays import Output

#: A variable, and what it held in the earlier call.
Leaf = tuple[str, Any]


def flattened(code: Code, given: Iterable[Leaf]) -> list[Leaf]:
    found = []
    for variable, item in given:
        if isinstance(item, tuple):
            code.require_like(variable, item)
            code.require(f"len({variable}) == {len(item)}")
            found += flattened(code, zip(code.unpacked(variable, len(item)), item))
        else:
            found.append((variable, item))
    return found


def _require_form(code: Code, name: str, item: Any) -> None:
    if isinstance(item, Handle):
        code.require_like(name, item, "_library", "_device", "closed")
        code.require(f"not ({name}._origins() and {code.constant(is_watched)}(({name},), None))")
    elif type(item) is Output or (is_passed_by_value(item) and item.dtype.kind != "c"):
        code.require_like(name, item, "shape", "dtype")
    elif type(item) is int and item < 2**63:
        code.require(f"type({name}) is int and {name} < {2**63}")
    elif type(item) in (float, bool, complex) or isinstance(item, np.number | np.bool_):
        code.require_like(name, item)
    elif not BY_TYPE[type(item)].require_like(code, name, item):
        raise NotRepeatable


def guarded(code: Code, given: tuple[Any, ...], out: Any) -> list[Leaf]:
    """A shader's ``out``, if it has one, and its flattened arguments."""
    leaves = flattened(code, zip(code.unpacked("arguments", len(given)), given))
    if out is None:
        code.require("out is None")
    else:
        leaves.insert(0, ("out", out))
    require_forms(code, leaves)
    return leaves


def require_unwatched(code: Code) -> None:
    """That PyTorch has no dispatch mode on, and no dual level."""
    things = internals.dispatch_modes, hidden_levels, internals.known_forward_level
    modes, hidden, level = map(code.constant, things)
    code.require(f"not ({modes}() or {hidden}) and {level}() < 0")


def require_forms(code: Code, leaves: list[Leaf]) -> None:
    """And that PyTorch watches them just as it did."""
    for name, item in leaves:
        _require_form(code, name, item)
    if tensors := [item for _, item in leaves if BY_TYPE[type(item)] is TORCH]:
        require_unwatched(code)
        if any(tensor.requires_grad for tensor in tensors):
            is_recording = TORCH.module.is_grad_enabled
            code.require(f"{code.constant(is_recording)}() is {is_recording()}")


def require_context(code: Code) -> None:
    """The current one, to which loaded kernels belong."""
    code.require(f"{code.constant(cu)}.cuCtxGetId(None)[1] == {cu.cuCtxGetId(None)[1]}")


def stream_of(code: Code, library: Adapter, device: int) -> str:
    current = f"{code.constant(streams.current)}({code.constant(library)}, {device})"
    if library is not TORCH:
        return code.let(current)
    stream = code.let(f"{code.constant(internals.current_stream)}({device})")
    code.add(f"if {stream} != {code.constant(CUPY.current_stream)}(): {stream} = {current}")
    return stream


def values_of(code: Code, name: str, item: Any) -> list[str]:
    """What a launch is passed for one leaf. To read a surface's counts as writing to it."""
    if isinstance(item, Handle):
        find, form = code.constant(handle_form), code.constant(handle_form(item))
        code.require(f"({name}._launch_form or {find}({name})) == {form}")
        return [code.let(f"{name}._held.number")]
    if type(item) is np.ndarray:
        return code.unpacked(f"{name}.ravel().tolist()", item.size)
    if isinstance(item, complex | np.complexfloating):
        return [f"{name}.real", f"{name}.imag"]
    if not (library := BY_TYPE[type(item)]).has_quick_read:
        return [name]
    address = code.let(library.address_code.format(name))
    code.require(f"{address} % {ALIGNMENT} == {library.address_of(item) % ALIGNMENT}")
    return [address]
