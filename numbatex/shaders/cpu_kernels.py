"""From a shader and the types of a call to machine code for the CPU."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

from numbatex.compilers import register_njit
from numbatex.compilers.njit.emitter import DIALECT
from numbatex.internals.numba import CpuCode, compiled_entry, has_own_typing
from numbatex.lifting.results import Element, Types
from numbatex.shaders.specialisations import COMPILING, Specialisations, Verdicts
from numbatex.shaders.sweeps import Sweep

#: Handing work to another thread costs about as much as this many reads.
READS_PER_PIECE = 1 << 14
#: It takes its frame's arguments as one tuple.
Loop = Callable[[tuple[Any, ...]], None]


@intrinsic
def _run_frame(context: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        from numbatex.lifting.emitters.cpu import CpuEmitter

        emitter = CpuEmitter(context, builder, *COMPILING.get())
        emitter.emit_for(list(arguments), emitter.parts(arguments, values[0]))
        return context.get_dummy_value()

    return types.none(arguments), lower


def shader(arguments: Any) -> None:
    _run_frame(arguments)


class CpuKernels(Specialisations):
    dialect = DIALECT

    def knows(self, function: object) -> bool:
        return has_own_typing(function)

    def _dispatcher(self, function: Callable[..., object], arguments: Types) -> Any:
        register_njit()
        # As on a GPU, nothing is allocated or counted, and a division by zero raises nothing.
        options = {"_nrt": False, "error_model": "numpy", "fastmath": self.settings.fastmath}
        return numba.njit(arguments, forceinline=True, no_cfunc_wrapper=True, **options)(function)

    def loop_types(self, element: Element, outs: Types) -> Types:
        shape = types.UniTuple(types.int64, element.rank)
        return shape, types.int64, types.int64, *outs, *element.types

    def loop(self, element: Element, verdicts: Verdicts, outs: Types) -> Loop:
        """It takes its arguments for those types without asking, and runs without the GIL."""

        def make() -> CpuCode:
            from numbatex.shaders.frame_code import cpu_frame

            frame = cpu_frame(self.parts(element, verdicts), len(outs))
            return self._compiled(frame, self.loop_types(element, outs), element)

        entry: Loop = self._code_for(make, element, verdicts, outs).entry
        return entry

    def sweep_types(self, element: Element, outs: Types) -> Types:
        shape, boxes = (types.UniTuple(types.int64, count) for count in (element.rank, 3))
        return shape, self.sizes_type(element.rank), boxes, *outs, *element.types

    def sweep(self, element: Element, verdicts: Verdicts, sweep: Sweep, outs: Types) -> Loop:
        def make() -> CpuCode:
            frame = self.sweep_frame(self.parts(element, verdicts).element, sweep, len(outs), False)
            return self._compiled(frame, self.sweep_types(element, outs), element)

        entry: Loop = self._code_for(make, element, verdicts, outs, sweep).entry
        return entry

    def _compiled(self, frame: Callable[..., None], everything: Types, element: Element) -> CpuCode:
        register_njit()
        signature = (types.Tuple(everything),)
        return self._with_frame(
            self.frame_program(frame, everything),
            lambda: compiled_entry(shader, signature, element.calls_unseen),
        )
