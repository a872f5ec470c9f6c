"""Calls: of the language's functions, of the library's, and of the user's own."""

import inspect
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from numbatex.device.shared import dynamic_shared_array, shared_array
from numbatex.errors import KernelMisuseError
from numbatex.internals import numba
from numbatex.ir.program import Place, Program
from numbatex.lifting import arrays, captured, cuda_names, intrinsics, language, unseen
from numbatex.lifting.builder import Builder
from numbatex.lifting.expressions import Activation, Raised, is_exception
from numbatex.lifting.references import package_of
from numbatex.lifting.small import sampling
from numbatex.lifting.symbols import (
    Builtin,
    Closure,
    FinalRefusal,
    Refusal,
    Thing,
    described,
    is_number,
    like,
    refuse,
)
from numbatex.lifting.walker import Walker
from numbatex.rules.operations import FUNCTIONS, Operation

Keywords = dict[str, Thing]
_DEEPEST = 24
#: Numba compiles more of these for the CPU than for a GPU, so the rest is refused everywhere.
_CLOSED_PACKAGES = "builtins", "cmath", "math", "numpy", "operator", "_operator", "random", "scipy"
_INSTEAD = {
    "str": "Give print each part in place of an f-string.",
    "np.arange": "Loop over a range, or list the numbers in np.array.",
    "np.asarray": "Use np.array.",
    "np.transpose": "Use .T.",
    **{f"np.{name}_like": f"Use np.{name}(a.shape)." for name in ("zeros", "ones")},
    **dict.fromkeys(("np.linalg.inv", "np.linalg.solve"), "Pass the inverse as an argument."),
}


def _defaults(p: Builder, function: FunctionType | Closure, missing: list[str]) -> Keywords:
    code = function.code if isinstance(function, Closure) else function.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    if isinstance(function, Closure):
        return dict(zip(names, reversed(function.defaults)))
    given = dict(zip(names, reversed(function.__defaults__ or ()))) | (
        function.__kwdefaults__ or {}
    )
    return {name: captured.adopted(p, given[name]) for name in missing if name in given}


def _bind(
    p: Builder, call: Activation, function: Any, given: Sequence[Thing], keywords: Keywords
) -> None:
    signature = call.body.signature
    try:
        arguments = signature.bind_partial(*given, **keywords)
        missing = [name for name in signature.parameters if name not in arguments.arguments]
        call.arguments = _defaults(p, function, missing) | arguments.arguments
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                call.arguments.setdefault(name, ())
            elif name not in call.arguments:
                raise TypeError(f"missing a required argument: {name!r}")
    except KernelMisuseError:
        raise
    except TypeError as error:
        refuse(f"{call.code.co_name if call.is_users else 'this function'}: {error}.")


def _inline(
    p: Builder, function: FunctionType | Closure, given: Sequence[Thing], keywords: Keywords
) -> Thing:
    if isinstance(function, FunctionType):
        p.references.enter(function)
    if p.depth > _DEEPEST:
        raise FinalRefusal(
            "a shader's function can call itself only to a depth that is a small constant. "
            "Write a loop."
        )
    try:
        call = Activation(p, function)
    except KernelMisuseError as error:
        code = function.code if isinstance(function, Closure) else function.__code__
        raise Refusal(str(error), [Place(code.co_filename, code.co_firstlineno)]) from None
    _bind(p, call, function, given, keywords)
    place, p.depth = p.place, p.depth + 1
    try:
        return Walker(call).run()
    finally:
        p.place, p.depth = place, p.depth - 1


def _builtin(p: Builder, function: Builtin, given: Sequence[Thing], keywords: Keywords) -> Thing:
    try:
        return function.record(p, *given, **keywords)
    except KernelMisuseError:
        raise
    except TypeError:
        try:
            inspect.signature(function.record).bind(p, *given, **keywords)
        except TypeError as error:
            refuse(f"this function's arguments do not suit it in a shader: {error}.")
        raise


def _python_function_of(function: Any) -> FunctionType | None:
    """The function under ``numba.njit``, ``cuda.jit`` or ``numba.vectorize``."""
    if package_of(type(function)) not in ("numba", "numba_cuda"):
        return None
    found = getattr(getattr(function, "_dispatcher", function), "py_func", None)
    return found if isinstance(found, FunctionType) and package_of(found) != "numba" else None


def _as_declared(p: Builder, thing: Thing, kind: Any) -> Thing:
    if isinstance(thing, tuple) and isinstance(kind, Iterable):
        return like(thing, [_as_declared(p, *pair) for pair in zip(thing, kind)])
    dtype = arrays.as_dtype(kind)
    return language.convert(dtype, p, thing) if dtype and is_number(thing) else thing


def _compiled(
    p: Builder, function: Any, inner: FunctionType, given: Sequence[Thing], keywords: Keywords
) -> Thing:
    """It follows a shader's rules like any helper, but keeps the types in its own signature."""
    signatures = numba.declared_signatures(function)
    if signatures is None or len(signatures) > 1:  # Only Numba knows which types then apply.
        if not p.options.compiler.knows(function):
            refuse(f"{inner.__name__} declares its variables' types, which only the CPU can keep.")
        return unseen.call(p, function, given, keywords)
    if not signatures:
        return _inline(p, inner, given, keywords)
    types = dict(zip(inner.__code__.co_varnames, signatures[0].args))
    given = [*map(partial(_as_declared, p), given, types.values()), *given[len(types) :]]
    keywords = {name: _as_declared(p, thing, types.get(name)) for name, thing in keywords.items()}
    return _as_declared(p, _inline(p, inner, given, keywords), signatures[0].return_type)


def _construct(p: Builder, kind: Any, given: Sequence[Thing], keywords: Keywords) -> Thing:
    defaults = {n: captured.adopted(p, value) for n, value in kind._field_defaults.items()}
    defaults = {n: value for n, value in defaults.items() if n in kind._fields[len(given) :]}
    try:
        return kind(*given, **defaults | keywords)
    except TypeError as error:
        refuse(f"{error}.")


def _package(function: object) -> str:
    """A ufunc, or a method of ``random``'s hidden generator, names no module of its own."""
    if isinstance(function, FunctionType):
        return package_of(function)
    owner = getattr(function, "__self__", None)
    names = [package_of(thing) for thing in (function, type(function), type(owner))]
    return names[0] if names[0] != "None" else names[1] if owner is None else names[2]


def _full_name(function: object, package: str) -> str:
    """As its user wrote it, such as np.linalg.inv."""
    parts = str(getattr(function, "__module__", "")).split(".")
    inner = [part for part in parts[1:2] if not part.startswith("_")]
    outer = {"numpy": ["np"], "builtins": []}.get(package, [package])
    return ".".join([*outer, *inner, described(function)])


def call(p: Builder, function: Thing, given: Sequence[Thing], keywords: Keywords) -> Thing:
    function = cuda_names.recognised(p, p.present(function))
    if isinstance(function, Builtin):
        return _builtin(p, function, given, keywords)
    if isinstance(function, Closure):
        return _inline(p, function, given, keywords)
    if isinstance(function, Operation):
        return intrinsics.apply(p, function, given)
    if isinstance(function, Program):
        return intrinsics.called(p, function, given)
    if not callable(function) and arrays.as_dtype(function) is None:
        refuse(f"{described(function)} cannot be called.")
    if isinstance(function, Hashable) and function in language.LANGUAGE:
        return call(p, language.LANGUAGE[function], given, keywords)
    if isinstance(function, FunctionType) and function in FUNCTIONS:
        return sampling.call(p, function, given, keywords)
    if function is shared_array:
        return cuda_names.shared_array(p, *given, **keywords)
    if function is dynamic_shared_array:
        cuda_names.refuse_kernel_feature("dynamic_shared_array")
    if (dtype := arrays.as_dtype(function)) is not None and len(given) <= 1 and not keywords:
        return language.convert(dtype, p, *given)
    if is_exception(function):
        return Raised(function, next((text for text in given if isinstance(text, str)), ""))
    if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
        return _construct(p, function, given, keywords)
    if (inner := _python_function_of(function)) is not None:
        return _compiled(p, function, inner, given, keywords)
    package = _package(function)
    if package in _CLOSED_PACKAGES and function is not print:
        name = _full_name(function, package)
        fix = _INSTEAD.get(name, "Write it with loops, operators and the functions that it lists.")
        if package == "random" or ".random" in str(type(getattr(function, "__self__", None))):
            fix = "For random numbers, use nt.uniform(seed, at)."
        refuse(f"{name} is not in the language of shaders, which the manual describes. {fix}")
    is_plain = isinstance(function, FunctionType)
    is_helper = is_plain and package != "numba" and not numba.is_in_a_registry(function)
    is_known = not is_helper and p.options.compiler.knows(function)
    if is_plain and (not is_known or (package != "numba" and numba.is_jitable(function))):
        return _inline(p, function, given, keywords)
    if isinstance(function, MethodType) or not is_known:
        refuse(f"a shader cannot call {described(function)}, which is not a plain function.")
    return unseen.call(p, function, given, keywords)
