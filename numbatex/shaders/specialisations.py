"""All that has been made of one shader for one kind of device: programs, and code from them.

The lifter is imported only where it is used. That takes longer than the whole of a call whose code
is in the disk cache.
"""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from numbatex import disk_cache
from numbatex.compilers.dialect import Dialect
from numbatex.errors import KernelMisuseError
from numbatex.internals import numba, numba_cuda
from numbatex.ir.kinds import Group, Kind
from numbatex.ir.printer import printed
from numbatex.ir.program import Program
from numbatex.lifting.results import Element, Types
from numbatex.runtime.plans import Cache
from numbatex.shaders import batches
from numbatex.shaders.identity import identity
from numbatex.shaders.outputs import Batch, flattened
from numbatex.shaders.settings import Settings
from numbatex.shaders.sources import Derived, Source, function_of
from numbatex.shaders.sums import Sharing
from numbatex.shaders.sweeps import Sizes, Sweep
from numbatex.spec.formats import BFLOAT16
from numbatex.spec.geometry import Shape

if TYPE_CHECKING:
    from numbatex.lifting.builder import Options
    from numbatex.lifting.passes.bounds import Verdict
    from numbatex.lifting.references import References
    from numbatex.shaders.frame_code import Parts

Made = TypeVar("Made")
#: None for the library's own shaders, which have no checks.
Verdicts = tuple["Verdict", ...] | None
#: The frame that is being compiled, and whether with ``fastmath``. Numba keeps for good whatever is
#: registered with it, so one intrinsic for each device serves every shader, and looks here.
COMPILING: ContextVar[tuple[Program, bool]] = ContextVar("COMPILING")
_NUMBAS_PREAMBLE = re.compile(r"\x1b\[\d+m|^Failed in .* pipeline.*\n", re.M)
_NUMBAS_REASON = re.compile(r"raised a specific error:\s+\w+: (.*)")


class Specialisations(ABC):
    dialect: ClassVar[Dialect]

    def __init__(self, source: Source, settings: Settings) -> None:
        self.source, self.function, self.settings = source, function_of(source), settings
        self._elements, self._code = Cache[list[Element]](), Cache[Any]()

    @property
    def options(self) -> "Options":
        from numbatex.lifting.builder import Options

        return Options(self, self.settings.double, self.settings.fastmath, self.settings.is_own)

    def lifted(
        self,
        rank: int,
        types: Types,
        stored: np.dtype | None,
        shapes: Sequence[Shape],
        references: "References | None" = None,
    ) -> Element:
        """The function's own program, read anew."""
        from numbatex.lifting.elements import lift

        call = rank, types, stored, references, shapes
        return lift(self.function, self.options, self.dialect, *call)

    def lift_own(self, function: Callable[..., Any], types: Types) -> Program:
        from numbatex.lifting.elements import lift_own

        return lift_own(function, self.options, self.dialect, types)

    @abstractmethod
    def knows(self, function: object) -> bool: ...

    @abstractmethod
    def _dispatcher(self, function: Callable[..., object], types: Types) -> Any:
        """Numba's own compilation of a function, for a shader to call."""

    def compiled(
        self, function: Callable[..., object], kinds: tuple[Kind, ...]
    ) -> tuple[object, Kind]:
        types = tuple(map(self.dialect.argument_type, kinds))
        try:
            dispatcher = self._dispatcher(function, types)
        except (numba.NumbaError, numba_cuda.NumbaError, NotImplementedError, KeyError) as error:
            account = _NUMBAS_PREAMBLE.sub("", str(error)).strip()
            reason = _NUMBAS_REASON.search(account)
            raise KernelMisuseError(reason[1] if reason else account.partition("\n")[0]) from None
        return dispatcher, self.dialect.kind_of(dispatcher.overloads[types].signature.return_type)

    def element(
        self,
        rank: int,
        types: Types,
        stored: np.dtype | None,
        shapes: Sequence[Shape] = (),
        references: "References | None" = None,
    ) -> Element:
        """The program for one element, whose result is stored as that dtype or else as its own.

        ``shapes`` has those of the arrays and handles among the arguments.
        """
        known = self._elements.get((rank, types, str(stored)), ())
        found = next((one for one in known if one.suits(shapes) and one.is_current()), None)
        if found is None:
            lift = partial(self.lifted, rank, types, stored, shapes, references)
            if isinstance(self.source, Derived):
                lift = partial(self.source.make, self, rank, types, stored, shapes)
            is_kept = self.settings.is_own and self.settings.cache
            with numba.global_compiler_lock:
                found = self._unlifted(cache(lift), rank, types, stored) if is_kept else lift()
            self._keep((rank, types, str(stored)), found)
            if stored is None and found.result:
                self._keep((rank, types, str(found.result.dtype)), found)
        return found

    def batched(
        self,
        batch: Batch,
        rank: int,
        types: Types,
        stored: np.dtype | None,
        shapes: Sequence[Shape],
    ) -> Element:
        """The rank and the types are those of the whole batch, and the shapes those of a member."""
        own_types = batches.types_of_one(self.dialect, batch, types)
        one = self.element(rank - 1 if batch.has_axis else rank, own_types, stored, shapes)
        key = one, batch, types
        found: Element | None = self._code.get(key)
        return found or self._code.keep(key, batches.batched(self.dialect, one, batch, types))

    def _keep(self, key: tuple[object, ...], element: Element) -> None:
        """Those that were compiled for other extents stay."""
        known = self._elements.get(key, ())
        others = [one for one in known if one.fixed_extents != element.fixed_extents]
        self._elements.keep(key, [element, *others])

    def _unlifted(self, lift: Callable[[], Element], rank: int, *call: object) -> Element:
        """Lifting one of our own takes longer than loading its code, so it waits until needed."""
        key = repr((identity((self.function, self.settings)), self.dialect.package, rank, call))
        result, types = disk_cache.kept(key, lambda: (lift().result, lift().types))
        return Element(lambda: lift().program, rank, result, types, key=key)

    def verdicts(self, element: Element, shape: Shape, shapes: Sequence[Shape]) -> Verdicts:
        """What those shapes show about the checks. It raises for one that is certain to fail."""
        if self.settings.is_own:
            return None
        from numbatex.lifting.passes import bounds

        checked = element.original or element.program
        found = bounds.verdicts(checked, shape, shapes, self.settings.boundscheck)
        return bounds.repeated(element.program, checked, found) if element.original else found

    def parts(self, element: Element, verdicts: Verdicts) -> "Parts":
        from numbatex.lifting.passes import bounds
        from numbatex.shaders.frame_code import Parts

        if verdicts is not None:
            return Parts(bounds.specialised(element.program, verdicts))
        types = self.dialect.types.UniTuple(self.dialect.types.int64, element.rank), *element.types
        helpers = [
            function and self.lift_own(function, types)
            for function in (self.settings.shortcut, self.settings.prefetch)
        ]
        return Parts(element.program, *helpers)

    def _type_of(self, kind: Kind) -> Any:
        if isinstance(kind, Group):
            return self.dialect.types.BaseTuple.from_types(list(map(self._type_of, kind.items)))
        return self.dialect.argument_type(kind)

    def _lift_for(self, function: Callable[..., Any], kinds: tuple[Kind, ...]) -> Program:
        return self.lift_own(function, tuple(map(self._type_of, kinds)))

    def is_narrow(self, kind: Any) -> bool:
        """Whether it is an array of bfloat16."""
        return bool(getattr(kind, "dtype", None) == self.dialect.scalar_type(BFLOAT16))

    def frame_program(self, frame: Callable[..., None], types: Types) -> Program:
        program = self.lift_own(frame, types)
        symbols = flattened(tuple(program.arguments.values()))
        pairs = zip(symbols, self.dialect.leaf_types(types), strict=True)
        if roots := [x.value for x, kind in pairs if self.is_narrow(kind)]:
            from numbatex.lifting.passes import bfloat16

            return bfloat16.lowered(program, roots, self._lift_for)
        return program

    def array_type(self, dtype: np.dtype, ndim: int, layout: str) -> Any:
        return self.dialect.types.Array(self.dialect.scalar_type(dtype), ndim, layout)

    def sizes_type(self, rank: int) -> Any:
        types = self.dialect.types
        sharing = types.BaseTuple.from_types([types.int64] * len(Sharing()), Sharing)
        per_axis = types.UniTuple(types.int64, rank)
        return types.BaseTuple.from_types([per_axis, per_axis, types.int64, sharing], Sizes)

    def sweep_frame(
        self, program: Program, sweep: Sweep, array_count: int, on_gpu: bool
    ) -> Callable[..., None]:
        """``array_count`` counts the arrays that come before the program's own arguments."""
        from numbatex.shaders import carry_code, sum_code, sweep_code

        adder = sum_code.Adder()
        if adding := sweep.adding:
            if adding.carried:
                program = carry_code.lowered(program, adding, self._lift_for)
            lowered = sum_code.on_gpu if on_gpu else sum_code.on_cpu
            program, adder = lowered(program, adding, self._lift_for)
            if adding.carried:
                adder = carry_code.with_remainders(adder, adding)
        frame = sweep_code.gpu_sweep if on_gpu else sweep_code.cpu_sweep
        return frame(sweep, program, adder, array_count - adder.temporaries)

    def _key(self, element: Element, verdicts: Verdicts) -> str:
        """It is empty if the code calls what we cannot see into, as that may have changed."""
        if self.settings.is_own:
            return element.key
        if element.calls_unseen:
            return ""
        return printed(self.parts(element, verdicts).element, with_lines=False)

    def _code_for(
        self, make: Callable[[], Made], element: Element, verdicts: Verdicts, *details: object
    ) -> Made:
        code: Made | None = self._code.get((element, verdicts, *details))
        if code is not None:
            return code
        with numba.global_compiler_lock:
            if text := self._key(element, verdicts):
                everything = text, element.types, details, self.settings.fastmath
                key = hashlib.sha256(repr(everything).encode()).hexdigest()
                if self.settings.cache:
                    tools = disk_cache.toolchain(self.dialect.is_cpu)
                    make = partial(disk_cache.kept, f"{tools} {key}", make)
                code = self._code.get(key) or self._code.keep(key, make())
            return self._code.keep((element, verdicts, *details), code or make())

    def _with_frame(self, program: Program, compile: Callable[[], Made]) -> Made:
        token = COMPILING.set((program, self.settings.fastmath))
        try:
            return compile()
        finally:
            COMPILING.reset(token)
