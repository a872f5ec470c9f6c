"""Run an operation on Python values, by the same rules that give its PTX."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numbatex.device.kinds import items, kind_of
from numbatex.device.steps import evaluator
from numbatex.handle import SIMULATED, Handle, TextureHandle
from numbatex.spec.description import Description
from numbatex.spec.operations import FUNCTIONS, OPERATORS, Operation
from numbatex.spec.program import HandleValue, Program, Value
from numbatex.spec.texel import is_texel

#: Types that say all there is to know about an argument's kind.
_SELF_DESCRIBING = frozenset({int, float, *(np.dtype(code).type for code in "bBhHiIlLqQefd")})
_compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}


class SetMember(TextureHandle[Any]):
    """What ``textures[i]`` gives in a simulated kernel."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._resource.layout.shape

    @property
    def itemsize(self) -> int:
        return self._description.itemsize

    def __getitem__(self, index: Any) -> Any:
        return subscript(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        assign(self, index, value)


class _Source:
    """A program as the text of one Python function: twice as quick as walking its steps."""

    def __init__(self, program: Program) -> None:
        self.scope: dict[str, Any] = {"items": items, "__name__": __name__}
        self.names: dict[Value, str] = {}
        self.lines: list[str] = []
        parameters = [self._unpack(symbol) for symbol in program.arguments.values()]
        for step in program.steps:
            inputs = ", ".join(map(self._name, step.inputs))
            outputs = ", ".join(map(self._name, step.outputs)) or "_"
            self.lines.append(f"{outputs} = {self._global(evaluator(step))}({inputs})")
        body = "\n    ".join([*self.lines, f"return {self._result(program.result)}"])
        self.text = f"def run({', '.join(parameters)}):\n    {body}"

    def _global(self, value: Any) -> str:
        name = f"g{len(self.scope)}"
        self.scope[name] = value
        return name

    def _name(self, value: Value) -> str:
        if value.immediate is not None:
            return self._global(value.immediate)
        return self.names.setdefault(value, f"v{len(self.names)}")

    def _unpack(self, symbol: Any) -> str:
        if isinstance(symbol, Value):
            return self._name(symbol)
        name = self._global(None)
        if isinstance(symbol, HandleValue):
            self.lines.append(f"{self._name(symbol.value)} = {name}._held or {name}._resource")
        elif isinstance(symbol, tuple):
            at = len(self.lines)
            self.lines.insert(at, f"[{', '.join(map(self._unpack, symbol))}] = items({name})")
        return name

    def _result(self, symbol: Any) -> str:
        if isinstance(symbol, Value):
            return f"{self._global(symbol.dtype.type)}({self._name(symbol)})"
        if isinstance(symbol, HandleValue):
            wrap, description = (
                self._global(SetMember._from_resource),
                self._global(symbol.description),
            )
            return f"{wrap}({self._name(symbol.value)}, {description})"
        if isinstance(symbol, tuple):
            wrap = self._global(type(symbol)) if is_texel(symbol) else ""
            return f"{wrap}({', '.join(map(self._result, symbol))},)"
        return "None"


def _compile(operation: Operation, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    kinds = tuple(map(kind_of, arguments))
    if not SIMULATED and any(isinstance(kind, Description) for kind in kinds):
        raise TypeError(
            f"{operation.name} works only inside a @cuda.jit kernel, and this is host code. Read "
            "texels with .array.copy_to_host(), or set NUMBA_ENABLE_CUDASIM=1 to debug."
        )
    source = _Source(operation.trace(kinds))
    exec(source.text, source.scope)
    return source.scope["run"]


def _key(value: Any) -> Any:
    if isinstance(value, Handle):
        return value._description
    if type(value) is tuple:
        return tuple([type(v) if type(v) in _SELF_DESCRIBING else _key(v) for v in value])
    return value if value is None or type(value) is str else kind_of(value)


def simulate(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call one of numbatex's functions, or one of Python's operators on its types."""
    key = (function, *[type(a) if type(a) in _SELF_DESCRIBING else _key(a) for a in arguments])
    run = _compiled.get(key)
    if run is None:
        run = _compiled[key] = _compile(FUNCTIONS.get(function) or OPERATORS[function], arguments)
    return run(*arguments)


def constant(value: Any) -> Any:
    """Mark an argument whose integers a compiler would have to know."""
    return value if value is None else kind_of(value, constant=True)


def subscript(handle: Handle, index: Any) -> Any:
    return simulate(operator.getitem, handle, index)


def assign(handle: Handle, index: Any, value: Any) -> None:
    simulate(operator.setitem, handle, index, value)
