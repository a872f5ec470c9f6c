"""A program while a shader is being read into it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, NoReturn, Protocol

from numbatex.ir.kinds import Kind
from numbatex.ir.program import BOOL, Held, Program, Step, Value
from numbatex.lifting.references import References
from numbatex.lifting.results import Extent
from numbatex.lifting.symbols import Length, Maybe, PathEnds, Thing
from numbatex.spec.geometry import Shape


class Compiler(Protocol):
    """The compiler for the shader's device, as far as an unseen function needs it."""

    def compiled(
        self, function: Callable[..., object], kinds: tuple[Kind, ...]
    ) -> tuple[object, Kind]:
        """Its dispatcher and the kind of its result, or else ``KernelMisuseError``."""

    def knows(self, function: object) -> bool:
        """Whether Numba has its own way to compile the function, as for an ``@overload``."""


class Options(NamedTuple):
    compiler: Compiler
    double: bool = False
    fastmath: bool = False
    #: The library's own code may use threads and blocks, and nothing guards it against mistakes.
    is_own: bool = False


def held_class(error: type[BaseException]) -> Held:
    return Held(error, f"{error.__module__}.{error.__qualname__}".removeprefix("builtins."))


class Builder(Program):
    def __init__(
        self, name: str, options: Options, references: References, call: Callable[..., Thing]
    ) -> None:
        super().__init__(name, is_lifted=True)
        self.options, self.references, self._call = options, references, call
        #: The values that ``assign`` steps set.
        self.variables: set[Value] = set()
        #: The extents of the arrays that the shader makes or captures.
        self.shapes: dict[Value, Shape] = {}
        #: Those of the call's arrays and handles. A program may rely only on ``fixed_extents``.
        self.call_shapes: Sequence[Shape] = ()
        self.fixed_extents: dict[Extent, int] = {}
        #: Those of the views of arguments, and for each value that is an extent, whose it is.
        self.lengths: dict[Value, list[Length]] = {}
        self.measured: dict[Value, Length] = {}
        #: The indices of ``at`` that each element of a small array was computed from by itself.
        self.from_at: dict[Value, frozenset[int]] = {}
        #: The whole array that each view is part of, unless that depends on the path.
        self.roots: dict[Value, Value] = {}
        #: The arguments that hold bfloat16, which the program takes for float32.
        self.narrow: set[Value] = set()
        #: How many calls are being read, one within another.
        self.depth = 0
        self.loop_depth = 0
        #: Each ``zip`` and its like that nothing has used yet, with the loop depth that made it.
        self.iterators: list[tuple[Thing, int]] = []
        #: The step that made each value, for those that ``record`` has made.
        self.makers: dict[Value, Step] = {}

    def call(self, function: Thing, /, *arguments: Thing, **keywords: Thing) -> Thing:
        """Record a call of anything that a shader may call."""
        return self._call(self, function, arguments, keywords)

    def record(self, opcode: str, inputs: list[Value], output: Value, *options: object) -> Value:
        self.steps.append(Step(opcode, tuple(inputs), (output,), options, self.place))
        self.makers[output] = self.steps[-1]
        return output

    @contextmanager
    def inside(self, steps: list[Step]) -> Iterator[None]:
        outer, self.steps = self.steps, steps
        try:
            yield
        finally:
            self.steps = outer

    def message(self, what: str) -> str:
        line = f" at {self.place}" if self.place else ""  # The library's own code has none.
        return f"{what}, in the shader {self.name}{line}."

    def fail(self, error: type[BaseException], what: str) -> NoReturn:
        self.emit("raise", [], [], held_class(error), self.message(what))
        raise PathEnds(error, self.message(what))

    def require(self, holds: Value | bool, error: type[BaseException], what: str) -> None:
        if holds is False:
            self.fail(error, what)
        if isinstance(holds, Value) and not self.options.is_own:
            assert holds.dtype == BOOL
            self.emit("require", [holds], [], held_class(error), self.message(what))

    def present(self, thing: Thing) -> Thing:
        """The thing itself, for a use that None would not suit."""
        if not isinstance(thing, Maybe):
            return thing
        self.require(thing.is_there, TypeError, "None is used where a value is needed")
        return thing.thing
