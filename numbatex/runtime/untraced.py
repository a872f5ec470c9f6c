"""Keeping ``torch.compile`` from reading the library's work on the host."""

import functools
from collections.abc import Callable
from sys import modules
from typing import Any, TypeVar, cast

from numbatex.runtime.adapters.torch_internals import internals

Function = TypeVar("Function", bound=Callable[..., Any])


def is_being_compiled() -> bool:
    """Whether ``torch.compile`` is reading the caller, and not running it."""
    return "torch._dynamo" in modules and modules["torch.compiler"].is_dynamo_compiling()


def is_under_compiler() -> bool:
    """It may run a function as it stands, and still read each function which that one calls."""
    if "torch._dynamo" not in modules:
        return False
    return bool(modules["torch.compiler"].is_dynamo_compiling() or internals.frame_hook())


def untraced(function: Function) -> Function:
    """The compiler ends its graph before a call, and starts another after it."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        if not is_under_compiler():
            return function(*arguments, **keywords)
        import numbatex.torch.breaks

        return numbatex.torch.breaks.on_host(function, arguments, keywords)

    # The compiler keeps only a few versions of each code object.
    call.__code__ = call.__code__.replace()
    return cast(Function, functools.update_wrapper(call, function))
