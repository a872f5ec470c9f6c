"""Checks of single arguments, whose messages give the value, the rule and the fix."""

import functools
import inspect
import numbers
import operator
from collections.abc import Callable, Collection, Hashable
from typing import Any, TypeVar, cast

import numpy as np

Checked = TypeVar("Checked")
Function = TypeVar("Function", bound=Callable[..., Any])
#: Equal values of these types are alike in every way. Floats are not: -0.0 equals 0.0.
_PLAIN = frozenset({str, bool, int, type, type(None)})


def listing(options: Collection[object]) -> str:
    *first, last = map(repr, options)
    return f"{', '.join(first)} or {last}" if first else last


#: What SciPy, PyTorch, NumPy and OpenGL call our filters, address modes and surface boundaries.
#: A word with two meanings lists both, and the option that is being checked settles it.
_OUR_WORDS = {
    "nearest": ("point", "clamp"),
    **dict.fromkeys(("bilinear", "trilinear"), ("linear",)),
    **dict.fromkeys(("edge", "replicate", "clamp_to_edge"), ("clamp",)),
    **dict.fromkeys(("constant", "grid-constant", "zeros", "zero"), ("border", "zero")),
    **dict.fromkeys(("repeat", "periodic", "circular", "grid-wrap"), ("wrap",)),
    **dict.fromkeys(("reflect", "reflection", "symmetric", "grid-mirror"), ("mirror",)),
    "mirrored_repeat": ("mirror",),
}


def _hint(word: str, options: Collection[str]) -> str:
    if ours := [option for option in _OUR_WORDS.get(word, ()) if option in options]:
        return f" Did you mean {ours[0]!r}?"
    if word in ("cubic", "bicubic", "tricubic") and "linear" in options:
        return " The hardware has no cubic filter: call nt.interp.cubic in the kernel."
    import difflib

    close = difflib.get_close_matches(word, options, n=1)
    return f" Did you mean {close[0]!r}?" if close and word not in _OUR_WORDS else ""


def not_a_choice(name: str, value: object, options: Collection[str]) -> str:
    hint = _hint(str(value).lower(), options)
    return f"{name}={value!r} is not known: use {listing(options)}.{hint}"


def suggesting_keywords(function: Function) -> Function:
    """Answer an unknown keyword argument with the known ones, and with the nearest of them."""
    known = dict.fromkeys(inspect.signature(function).parameters)
    options = inspect.getfullargspec(function).kwonlyargs

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords:
            if name not in known:
                raise TypeError(not_a_choice("option", name, options))
        return function(*arguments, **keywords)

    return cast(Function, checked)


def choice(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str):
        raise TypeError(not_a_choice(name, value, options))
    if value not in options:
        raise ValueError(not_a_choice(name, value, options))
    return str(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name}={value!r} is not a flag: pass True or False.")
    return bool(value)


def integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name}={value!r} is a {type(value).__name__}: pass an integer.")
    return operator.index(value)


def integers(name: str, value: Any) -> tuple[int, ...]:
    """A shape or an origin, which may be a lone integer."""
    if isinstance(value, tuple) and set(map(type, value)) == {int}:  # Small calls pass here.
        return tuple(value)
    items = value if isinstance(value, tuple | list) or np.ndim(value) == 1 else (value,)
    try:
        return tuple(integer(name, item) for item in items)
    except TypeError:
        raise TypeError(f"{name}={value!r} must be an integer or a tuple of integers.") from None


def real(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name}={value!r} is a {type(value).__name__}: pass a real number.")
    return float(value)


def cached_for_plain_values(check: Callable[..., Checked]) -> Callable[..., Checked]:
    """Run ``check(subject, *given)`` once for each plain ``given``, such as strings and flags.

    Checking takes several times as long as making a small texture does.
    """
    cached = functools.lru_cache(256, typed=True)(check)

    def run(subject: Hashable, *given: Any) -> Checked:
        return (cached if _PLAIN.issuperset(map(type, given)) else check)(subject, *given)

    return run
