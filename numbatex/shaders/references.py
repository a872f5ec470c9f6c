"""What a shader's code refers to, found from its bytecode, so that it needs no source file."""

import dis
import hashlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

import numpy as np
from numba import cuda

from numbatex.device.shared import dynamic_shared_array, shared_array
from numbatex.errors import KernelMisuseError
from numbatex.handle import Closable
from numbatex.rules.operations import FUNCTIONS

_LIBRARIES = ("numba", "numba_cuda", "numbatex", "numpy")
#: These speak of threads and blocks, which are the library's to arrange.
_FOR_KERNELS = {
    *("threadIdx", "blockIdx", "blockDim", "gridDim", "grid", "gridsize", "laneid", "shared", "cg"),
    *("activemask", "lanemask_lt", "syncwarp"),
    *(f"syncthreads{vote}" for vote in ("", "_count", "_and", "_or")),
    *(f"{name}_sync" for name in ("shfl", "shfl_up", "shfl_down", "shfl_xor", "ballot")),
    *(f"{name}_sync" for name in ("all", "any", "eq", "match_any", "match_all")),
}
_MISSING = object()


class Reference(NamedTuple):
    name: str
    value: object
    #: The module that the name was looked up in, if it is an attribute of one.
    module: ModuleType | None
    place: str


def is_users(value: object) -> bool:
    """Whether a value is a plain Python function that belongs to no library that we know."""
    if not isinstance(value, FunctionType):
        return False
    return (value.__module__ or "").partition(".")[0] not in _LIBRARIES


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _direct_references(function: FunctionType) -> Iterator[Reference]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    for code in _codes(function.__code__):
        value = _MISSING
        for step in dis.get_instructions(code):
            owner, name, value = value, step.argval, _MISSING
            module = owner if isinstance(owner, ModuleType) and "LOAD_" in step.opname else None
            if step.opname == "LOAD_GLOBAL":
                module, value = None, function.__globals__.get(name, _MISSING)
            elif step.opname == "LOAD_DEREF" and name in cells:
                module, value = None, cells[name].cell_contents
            elif module and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                value = getattr(module, name, None)
            place = f'File "{code.co_filename}", line {step.positions and step.positions.lineno}'
            if value is not _MISSING:
                yield Reference(name, value, module, place)
            if isinstance(owner, ModuleType) and module is None:
                # The module is given another name, so any attribute in the code may be its own.
                for attribute in filter(vars(owner).__contains__, code.co_names):
                    yield Reference(attribute, vars(owner)[attribute], owner, place)


def _source_of(value: object) -> object:
    """The Python function behind one that ``njit``, ``cuda.jit`` or ``vectorize`` has made."""
    if isinstance(value, ModuleType | FunctionType):
        return value
    return getattr(value, "py_func", None) or getattr(value, "__wrapped__", value)


def functions_and_references(shader: FunctionType) -> Iterator[FunctionType | Reference]:
    """The shader, the functions that it can reach, and every name that one of them reads."""
    pending, seen = [shader], {shader}
    while pending:
        yield (function := pending.pop())
        for reference in _direct_references(function):
            yield reference
            inner = _source_of(reference.value)
            if isinstance(inner, FunctionType) and is_users(inner) and inner not in seen:
                seen.add(inner)
                pending.append(inner)


def refuse_kernel_features(shader: FunctionType) -> None:
    for_kernels = {id(getattr(cuda, name)) for name in _FOR_KERNELS if hasattr(cuda, name)}
    for_kernels |= {id(shared_array), id(dynamic_shared_array)}
    for found in functions_and_references(shader):
        if isinstance(found, Reference):
            in_cuda = found.module is not None and "cuda" in found.module.__name__.split(".")
            if id(found.value) in for_kernels or (in_cuda and found.name in _FOR_KERNELS):
                raise KernelMisuseError(
                    f"a shader cannot use {found.name}, as the library arranges its threads. Use "
                    "`at` for the element's index, or write a @cuda.jit kernel if you need "
                    f"barriers, shared memory or thread indices.\n{found.place}"
                )


def _fingerprint(value: object) -> object:
    if isinstance(value, tuple):
        return type(value).__name__, getattr(value, "_fields", ()), *map(_fingerprint, value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.descr, value.shape, value.tobytes()
    if isinstance(value, CodeType):
        names = value.co_names, value.co_varnames, value.co_freevars
        return value.co_code, names, _fingerprint(value.co_consts)
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if isinstance(value, FunctionType) and value in FUNCTIONS:
        return value.__name__, repr(getattr(FUNCTIONS[value].rule, "args", ()))
    if isinstance(value, FunctionType) and str(value.__module__).startswith("numbatex."):
        # No walk enters the library's own functions, so what one closes over is taken here.
        return value.__qualname__, [_fingerprint(c.cell_contents) for c in value.__closure__ or ()]
    if isinstance(value, ModuleType | FunctionType | Closable) or hasattr(value, "py_func"):
        return getattr(value, "__name__", ""), repr(getattr(value, "targetoptions", None))
    if isinstance(value, type):  # An enum's members are among these.
        return value.__qualname__, [(k, repr(v)) for k, v in vars(value).items() if k[0] != "_"]
    return repr(value)


def digest(shader: FunctionType) -> str:
    """A hash of the code and of all the values that compiling it would freeze."""
    parts = [
        (found.name, _fingerprint(found.value))
        if isinstance(found, Reference)
        else _fingerprint((found.__code__, found.__defaults__, repr(found.__kwdefaults__)))
        for found in functions_and_references(shader)
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()
