"""From a shader and the types of a call to a GPU's machine code. This needs no GPU."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import cuda
from numba.cuda import extending, types

from numbatex.compilers.numba_types import DIALECT
from numbatex.errors import KernelMisuseError
from numbatex.internals import numba_cuda
from numbatex.internals.numba import declared_signatures
from numbatex.ir.program import Program, all_steps
from numbatex.lifting.results import Element, Types
from numbatex.shaders import frames
from numbatex.shaders.frames import Frame, extent_count
from numbatex.shaders.specialisations import COMPILING, Specialisations, Verdicts
from numbatex.shaders.sweeps import Sweep
from numbatex.spec.geometry import Shape

#: For each array that is passed by value: its place among the flattened arguments, counted from the
#: end, and its shape.
ByValue = tuple[tuple[int, Shape], ...]
#: A program with more steps is likely to need all the registers that it can get.
_SHORT_MARCH = 1000
#: The most threads on a multiprocessor. Those of all other GPUs hold at least 1,536.
_RESIDENT_THREADS = {(7, 5): 1024, (8, 0): 2048, (9, 0): 2048}


class MachineCode(NamedTuple):
    cubin: bytes
    entry: str


@extending.intrinsic
def _run_frame(context: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        from numbatex.lifting.emitters.gpu import GpuEmitter

        emitter = GpuEmitter(context, builder, *COMPILING.get())
        emitter.emit_kernel(list(arguments), emitter.parts(arguments, values[0]))
        return context.get_dummy_value()

    return types.none(arguments), lower


def shader(arguments: Any) -> None:
    """Numba passes each number in a tuple as a parameter of its own."""
    _run_frame(arguments)


def _as_passed(kind: Any, symbol: Any) -> Any:
    """Where an array's symbol has become a tuple of numbers, so does its type."""
    if isinstance(kind, types.BaseTuple):
        items = list(map(_as_passed, kind, symbol))
        return types.BaseTuple.from_types(items, getattr(kind, "instance_class", None))
    return DIALECT.type_of(symbol) if isinstance(symbol, tuple) else kind


def _holds_double(kind: Any) -> bool:
    return getattr(kind, "dtype", None) in (types.float64, types.complex128)


def _undoes_short_march(element: Element) -> bool:
    """The assembler would spend registers on its checkpoints that are better spent on threads."""
    if element.original is None or not element.samples_arrays:
        return False
    opcodes = [step.opcode for step in all_steps(element.program.steps)]
    return "local_array" in opcodes and len(opcodes) <= _SHORT_MARCH


class ShaderKernels(Specialisations):
    dialect = DIALECT

    def knows(self, function: object) -> bool:
        # numba-cuda would compile an njit function anew, without the types of its variables.
        return numba_cuda.has_own_typing(function) and declared_signatures(function) is not None

    def _dispatcher(self, function: Callable[..., object], arguments: Types) -> Any:
        options = {"forceinline": True, "fastmath": self.settings.fastmath, "debug": False}
        dispatcher = cuda.jit(function, device=True, **options)
        if numba_cuda.needs_linking(dispatcher.compile_device(arguments)):
            raise KernelMisuseError("it needs linked code, which only a @cuda.jit kernel can have.")
        return dispatcher

    def is_double(self, given: Types) -> bool:
        return self.settings.double or any(map(_holds_double, DIALECT.leaf_types(given)))

    def frame(self, element: Element, shape: Shape) -> Frame:
        own, is_double = self.settings, self.is_double(element.types)
        stores = 0 if element.result is None else 1 if own.is_own else element.result.channels or 1
        reads = own.reads or element.reads
        in_rows = element.follows_field and reads <= frames.MANY_READS and not own.is_own
        tile = frames.TILE_IN_ROWS if in_rows else own.tile
        frame = frames.choose(shape, reads, stores, own.per_thread, is_double, tile)
        resident = own.resident_blocks or frame.resident_blocks
        if not resident and not is_double and _undoes_short_march(element):
            resident = 3
        return frame._replace(resident_blocks=resident)

    def advice(self, element: Element, outs: Types) -> list[str]:
        """How the user could make the shader much faster."""
        if self.settings.is_own:
            return []
        is_meant = self.is_double((*outs, *element.types))
        if is_meant or (place := element.first_double) is None:
            return list(element.advice)
        return [
            *element.advice,
            f"the shader {self.function.__name__} computes in float64 at {place}, though no "
            "argument holds float64. Most GPUs run that at 1/64 of the speed of float32. Use "
            "np.float32 there, or pass precision=np.float64 if it is meant.",
        ]

    def _for_sampling(
        self, element: Program, frame: Frame | Sweep, given: Types, values: ByValue
    ) -> Program:
        """The same element, with quicker interpolations and adjoints of plain arrays."""
        from numbatex.lifting.passes import hoisting, holding, layouts

        element = layouts.with_known_arrays(element, frame.layout, dict(values))
        has_bfloat16 = any(map(self.is_narrow, DIALECT.leaf_types(given)))
        if frame.layout.has_spread_paths and not has_bfloat16:
            adding = frame.adding if isinstance(frame, Sweep) else None
            element = holding.with_sums_held(element, adding.arrays if adding else ())
        return hoisting.with_reads_first(element)

    def framed(
        self,
        element: Element,
        verdicts: Verdicts,
        frame: Frame | Sweep,
        outs: Types,
        values: ByValue,
    ) -> tuple[Program, Types]:
        """The kernel's program, and the types of its arguments."""
        from numbatex.lifting.passes import by_value, layouts
        from numbatex.shaders.frame_code import gpu_frame

        parts, given = self.parts(element, verdicts), element.types
        if element.samples_arrays and not self.settings.is_own:
            parts = parts._replace(element=self._for_sampling(parts.element, frame, given, values))
        if values:
            parts = parts._replace(element=by_value.with_arguments_anywhere(parts.element))
        if isinstance(frame, Frame):
            code, sizes = gpu_frame(frame, parts, len(outs)), types.UniTuple(types.int64, 5)
        else:
            code = self.sweep_frame(parts.element, frame, len(outs), on_gpu=True)
            sizes = self.sizes_type(frame.rank)
        handles = (kind for kind in given if isinstance(kind, DIALECT.HandleType))
        count = sum(extent_count(handle.description) for handle in handles)
        extents = types.BaseTuple.from_types([types.int32] * count)
        everything = types.UniTuple(types.int64, frame.rank), sizes, extents, *outs, *given
        program = layouts.laid_out(self.frame_program(code, everything), frame.layout)
        if self.settings.stores_once:
            program = layouts.storing_once(program)
        if not values:
            return program, everything
        program = by_value.taking_values(program, dict(values))
        return program, tuple(map(_as_passed, everything, program.arguments.values()))

    def ptx(
        self,
        element: Element,
        verdicts: Verdicts,
        frame: Frame | Sweep,
        outs: Types,
        cc: tuple[int, int],
        values: ByValue = (),
    ) -> str:
        """``outs`` is empty for a function that returns nothing."""
        program, everything = self.framed(element, verdicts, frame, outs, values)
        resident = min(frame.resident_blocks, _RESIDENT_THREADS.get(cc, 1536) // frames.THREADS)
        bounds = (frames.THREADS, resident) if resident else frames.THREADS
        options = {"fastmath": self.settings.fastmath, "launch_bounds": bounds, "debug": False}
        signature = (types.Tuple(everything),)
        text: str = self._with_frame(
            program,
            lambda: cuda.compile_ptx(shader, signature, cc=cc, **options)[0],
        )
        return text.rstrip("\0")

    def machine_code(
        self,
        element: Element,
        verdicts: Verdicts,
        frame: Frame | Sweep,
        outs: Types,
        cc: tuple[int, int],
        values: ByValue = (),
    ) -> MachineCode:
        def make() -> MachineCode:
            ptx = self.ptx(element, verdicts, frame, outs, cc, values)
            return MachineCode(numba_cuda.assembled(ptx, cc), re.findall(r"\.entry (\w+)", ptx)[0])

        return self._code_for(make, element, verdicts, frame, outs, cc, values)
