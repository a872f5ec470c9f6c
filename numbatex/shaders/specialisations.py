"""All that has been made of one shader for one kind of device: programs, and code from them."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FunctionType
from typing import Any, ClassVar, TypeVar

import numpy as np

from numbatex import disk_cache
from numbatex.compilers.dialect import Dialect
from numbatex.errors import KernelMisuseError
from numbatex.internals import numba, numba_cuda
from numbatex.ir.kinds import Kind
from numbatex.ir.printer import printed
from numbatex.ir.program import Program, all_steps
from numbatex.lifting import elements
from numbatex.lifting.builder import Options
from numbatex.lifting.elements import Element, Types
from numbatex.lifting.passes import bounds
from numbatex.lifting.references import References
from numbatex.runtime.plans import Cache
from numbatex.shaders.frame_code import Parts
from numbatex.shaders.settings import Settings
from numbatex.spec.geometry import Shape

Made = TypeVar("Made")
#: The frame that is being compiled, and whether with ``fastmath``. Numba keeps for good whatever is
#: registered with it, so one intrinsic for each device serves every shader, and looks here.
COMPILING: ContextVar[tuple[Program, bool]] = ContextVar("COMPILING")
_NUMBAS_PREAMBLE = re.compile(r"\x1b\[\d+m|^Failed in .* pipeline.*\n", re.M)
_NUMBAS_REASON = re.compile(r"raised a specific error:\s+\w+: (.*)")


class Specialisations(ABC):
    dialect: ClassVar[Dialect]

    def __init__(self, function: FunctionType, settings: Settings) -> None:
        self.function, self.settings = function, settings
        self.options = Options(self, settings.double, settings.fastmath, settings.is_own)
        self._elements, self._parts, self._code = Cache[Element](), Cache[Parts](), Cache[Any]()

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
        self, rank: int, types: Types, stored: np.dtype | None, references: References | None = None
    ) -> Element:
        """The program for one element, whose result is stored as that dtype or else as its own."""
        found = self._elements.get((rank, types, str(stored)))
        if found is None or not found.is_current():
            arguments = self.function, self.options, self.dialect, rank, types, stored, references
            with numba.global_compiler_lock:
                found = self._elements.keep((rank, types, str(stored)), elements.lift(*arguments))
            if stored is None and found.result:
                self._elements.keep((rank, types, str(found.result.dtype)), found)
        return found

    def parts(self, element: Element, shape: Shape, shapes: Sequence[Shape]) -> Parts:
        """What a frame calls, with only the checks that those shapes leave open."""
        program, settings = element.program, self.settings
        found = (
            () if settings.is_own else bounds.verdicts(program, shape, shapes, settings.boundscheck)
        )
        if (parts := self._parts.get((element, found))) is not None:
            return parts
        types = self.dialect.types.UniTuple(self.dialect.types.int64, len(shape)), *element.types
        with numba.global_compiler_lock:
            helpers = [
                function and elements.lift_own(function, self.options, self.dialect, types)
                for function in (settings.shortcut, settings.prefetch)
            ]
        checked = program if settings.is_own else bounds.specialised(program, found)
        return self._parts.keep((element, found), Parts(checked, *helpers))

    def _code_for(self, make: Callable[[], Made], parts: Parts, *details: object) -> Made:
        """The programs and the details decide the code, so they are its key."""
        with numba.global_compiler_lock:
            code: Made | None = self._code.get((parts, *details))
            if code is not None:
                return code
            programs = [program for program in parts if program]
            if any(s.opcode == "opaque" for program in programs for s in all_steps(program.steps)):
                code = make()  # Nothing tells when a function that we cannot see into has changed.
            else:
                texts = [program and printed(program, with_lines=False) for program in parts]
                tools = disk_cache.toolchain(self.dialect.is_cpu) if self.settings.cache else None
                everything = texts, details, tools, self.settings.fastmath
                key = hashlib.sha256(repr(everything).encode()).hexdigest()
                code = self._code.get(key) or (
                    disk_cache.kept(key, make) if self.settings.cache else make()
                )
                self._code.keep(key, code)
            return self._code.keep((parts, *details), code)

    def _with_frame(
        self, frame: Callable[..., None], types: Types, compile: Callable[[], Made]
    ) -> Made:
        program = elements.lift_own(frame, self.options, self.dialect, types)
        token = COMPILING.set((program, self.settings.fastmath))
        try:
            return compile()
        finally:
            COMPILING.reset(token)
