"""Run an operation on Python values, by the same rules that give its PTX."""

import math
import operator
import threading
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from numbatex.device import integers
from numbatex.device.advice import advise
from numbatex.device.kinds import items, kind_of
from numbatex.handle import CPU, SIMULATED, Handle, TextureHandle
from numbatex.internals.numba_cuda import simulated_atomic_add
from numbatex.ir.program import ArrayValue, ComplexValue, HandleValue, Program, Symbol, Value
from numbatex.ir.texel import is_texel, row_mismatch
from numbatex.rules.operations import FUNCTIONS, OPERATORS, Operation

#: Types that say all there is to know about an argument's kind.
_SELF_DESCRIBING = frozenset({int, float, *(np.dtype(code).type for code in "bBhHiIlLqQefd")})
_adding = threading.Lock()
_compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}


class SetMember(TextureHandle[Any]):
    """What ``textures[i]`` gives in a simulated kernel."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._resource.layout.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    ndim, dtype, channels = (
        property(lambda self, name=name: self._description.attributes[name])  # type: ignore[misc]
        for name in ("ndim", "dtype", "channels")
    )

    @property
    def itemsize(self) -> int:
        return self._description.itemsize

    def __getitem__(self, index: Any) -> Any:
        return subscript(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        assign(self, index, value)


def _atomic_add(array: Any, index: tuple[int, ...], value: complex) -> None:
    if SIMULATED:
        simulated_atomic_add(array, index, value)
    else:
        with _adding:
            array[index] += value


class _PythonFunction:
    """A program as the text of one Python function, which is quicker than walking its steps."""

    def __init__(self, program: Program) -> None:
        from numbatex.ir import scalars  # Only a program that is run on the host needs these.
        from numbatex.ir.python import PythonWriter

        self.scope = scalars.NAMES | {"items": items, "atomic_add": _atomic_add}
        self.scope["__name__"] = __name__
        writer = PythonWriter()
        self._name, self.lines = writer.name, list[str]()
        parameters = [self._unpack(symbol) for symbol in program.arguments.values()]
        self.lines += writer.body(program.steps)
        body = "\n    ".join([*self.lines, f"return {self._result(program.result)}"])
        head = f"def run({', '.join(parameters)}):"
        self.text = "\n".join([*writer.definitions, head, f"    {body}"])
        self.scope |= writer.constants

    def _global(self, value: object) -> str:
        name = f"g{len(self.scope)}"
        self.scope[name] = value
        return name

    def _unpack(self, symbol: Symbol) -> str:
        if isinstance(symbol, Value | ArrayValue):
            return self._name(symbol if isinstance(symbol, Value) else symbol.value)
        name = self._global(None)
        if isinstance(symbol, HandleValue):
            self.lines.append(f"{self._name(symbol.value)} = {name}._held or {name}._resource")
        elif isinstance(symbol, ComplexValue):
            self.lines.append(
                f"{self._name(symbol.real)}, {self._name(symbol.imag)} = parts({name})"
            )
        elif isinstance(symbol, tuple):
            at = len(self.lines)
            self.lines.insert(at, f"[{', '.join(map(self._unpack, symbol))}] = items({name})")
        return name

    def _result(self, symbol: "Symbol | None") -> str:
        if isinstance(symbol, ComplexValue):
            parts = f"{self._name(symbol.real)}, {self._name(symbol.imag)}"
            return f"{self._global(symbol.dtype.type)}(complex({parts}))"
        if isinstance(symbol, Value):
            return f"{self._global(symbol.dtype.type)}({self._name(symbol)})"
        if isinstance(symbol, HandleValue):
            wrap = self._global(SetMember._from_resource)
            description = self._global(symbol.description)
            return f"{wrap}({self._name(symbol.value)}, {description})"
        if isinstance(symbol, tuple):
            wrap = self._global(type(symbol)) if is_texel(symbol) else ""
            return f"{wrap}({', '.join(map(self._result, symbol))},)"
        return "None"


def as_function(program: Program, **names: object) -> Callable[..., Any]:
    source = _PythonFunction(program)
    source.scope |= names
    exec(source.text, source.scope)
    return cast(Callable[..., Any], source.scope["run"])


def _compile(operation: Operation, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    program = operation.trace(tuple(map(kind_of, arguments)))
    if SIMULATED:
        advise(program.advice)
    return as_function(program)


def _refuse_gpu_memory(function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    for given in arguments:
        is_gpu_handle = isinstance(given, Handle) and given._device != CPU
        if is_gpu_handle or hasattr(given, "__cuda_array_interface__"):
            name = (FUNCTIONS.get(function) or OPERATORS[function]).name
            raise TypeError(
                f"{name} reads a GPU's memory only inside a @cuda.jit kernel or a shader, and this "
                'is host code. Read texels with .array.copy_to_host(), or use device="cpu".'
            )


def _key(value: Any) -> Any:
    if isinstance(value, Handle):
        return value._description
    if type(value) is tuple:
        return tuple([type(v) if type(v) in _SELF_DESCRIBING else _key(v) for v in value])
    return value if value is None or type(value) is str else kind_of(value)


def simulate(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call one of numbatex's functions, or one of Python's operators on its types."""
    if not SIMULATED:
        _refuse_gpu_memory(function, arguments)
    key = (function, *[type(a) if type(a) in _SELF_DESCRIBING else _key(a) for a in arguments])
    run = _compiled.get(key)
    if run is None:
        run = _compiled[key] = _compile(FUNCTIONS.get(function) or OPERATORS[function], arguments)
    return integers.widened(run(*arguments)) if integers.state.in_shader else run(*arguments)


def constant(value: Any) -> Any:
    """Mark an argument whose integers a compiler would have to know."""
    return value if value is None else kind_of(value, constant=True)


def subscript(handle: Handle[Any], index: Any) -> Any:
    return simulate(operator.getitem, handle, index)


def assign(handle: Handle[Any], index: Any, value: Any) -> None:
    if getattr(value, "ndim", 0) == 1 and len(value) != handle._description.channels:
        raise ValueError(row_mismatch(handle._description.channels, len(value)))
    simulate(operator.setitem, handle, index, value)
