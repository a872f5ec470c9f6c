"""From a shader and the types of a call to a GPU's machine code. This needs no GPU."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import extending, types
from numba.cuda.core import imputils
from numba.cuda.cudadrv import driver

from numbatex.compilers.numba_types import DIALECT
from numbatex.device.advice import advise
from numbatex.errors import KernelMisuseError
from numbatex.shaders import frames, intrinsics
from numbatex.shaders.frames import Frame
from numbatex.shaders.specialisations import Specialisations, Types
from numbatex.shaders.target import Target
from numbatex.spec.geometry import LINEAR, Shape


class MachineCode(NamedTuple):
    cubin: bytes
    entry: str
    advice: str


def _without_sign(context: Any, number: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # LLVM would merge a bare truncation and extension, and then convert all 64 bits.
        word = builder.trunc(values[0], ir.IntType(32))
        word = builder.asm(
            ir.FunctionType(word.type, [word.type]), "mov.b32 $0, $1;", "=r,r", [word], False
        )
        word.attributes.add("readnone")
        word.attributes.add("nounwind")
        return builder.zext(word, values[0].type)

    return types.int64(types.int64), lower


#: An index below 2**31. Knowing that, the compiler neither tests it for being negative nor converts
#: it to a float by way of 64 bits.
_index = extending.intrinsic(_without_sign)


@extending.intrinsic
def _assume_equal(context: Any, extent: Any, known: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.assume(builder.icmp_signed("==", *values))
        return context.get_dummy_value()

    return types.none(types.int32, types.int32), lower


def extent_count(kind: Any) -> int:
    """How many extents a frame is passed for an argument of that type."""
    if not isinstance(kind, DIALECT.HandleType) or kind.description.role == "texture set":
        return 0
    geometry = kind.description.geometry
    return 0 if geometry is LINEAR or geometry.cubemap else int(geometry.rank)


def _holds_double(kind: Any) -> bool:
    return getattr(kind, "dtype", kind) in (types.float64, types.complex128)


class _Gpu(Target):
    dialect, lowerings = DIALECT, imputils.builtin_registry

    def device_function(self, function: Callable[..., Any], fastmath: bool) -> Any:
        return cuda.jit(function, device=True, forceinline=True, fastmath=fastmath, debug=False)

    def return_type(self, dispatcher: Any, arguments: Types) -> Any:
        try:
            return dispatcher.compile_device(arguments).signature.return_type
        except KeyError as error:  # This is how numba-cuda says that it lacks a ufunc.
            if not isinstance(missing := error.args[0], np.ufunc):
                raise
            raise KernelMisuseError(
                f"np.{missing.__name__} does not compile for a GPU. Use an operator, or the "
                "function of that meaning in math."
            ) from None


class ShaderKernels(Specialisations):
    target = _Gpu()

    def ptx(self, frame: Frame, out: Any, arguments: Types, cc: tuple[int, int]) -> str:
        """``out`` is None for a function that returns nothing."""
        compilation, stored = self._compilation, (out,) * (out is not None)
        scope = {"cuda": cuda, "np": np, "store": intrinsics.store, "__name__": __name__}
        scope |= self._callees()
        scope["index"] = np.int64 if frame.wide else _index
        scope["extents_of"] = intrinsics.extents_of
        scope["assume_equal"], ranks = _assume_equal, list(map(extent_count, arguments))
        helpers = "shortcut" in scope, "prefetch" in scope
        exec(frames.source(frame, ranks, bool(stored), *helpers), scope)
        extents = types.BaseTuple.from_types([types.int32] * sum(ranks))
        sizes = types.UniTuple(types.int64, frame.rank), types.UniTuple(types.int64, 5)
        # Turing's multiprocessors hold 1,024 threads, and all later ones at least 1,536.
        resident = min(frame.resident_blocks, 4) if cc == (7, 5) else frame.resident_blocks
        bounds = (frames.THREADS, resident) if resident else frames.THREADS
        options = {"fastmath": self.settings.fastmath, "launch_bounds": bounds}
        signature = (*sizes, extents, *stored, *arguments)
        kernel = compilation.adopted(scope["frame"])
        text: str = cuda.compile_ptx(kernel, signature, cc=cc, debug=False, **options)[0]
        return text.rstrip("\0")

    def frame(self, shape: Shape, reads: int, stores: bool, given: Types) -> Frame:
        own = self.settings
        frame = frames.choose(shape, reads, stores, own.per_thread, self.is_double(given))
        resident = own.resident_blocks or frame.resident_blocks
        return frame._replace(resident_blocks=resident, in_rows=own.in_rows)

    def is_double(self, given: Types) -> bool:
        return self.settings.double or any(map(_holds_double, DIALECT.leaf_types(given)))

    def advice(self, ptx: str, given: Types) -> str:
        if ".f64" not in ptx or self.is_double(given) or self.settings.is_own:
            return ""
        code, found = self.function.__code__, self._compilation.first_double
        file, line = (
            (found.filename, found.line) if found else (code.co_filename, code.co_firstlineno)
        )
        return (
            f"the shader {self.function.__name__} computes in float64 at {file}:{line}, though no "
            "argument holds float64. Most GPUs run that at 1/64 of the speed of float32. Use "
            "np.float32 there, or pass precision=np.float64 if it is meant."
        )

    def _assemble(
        self, frame: Frame, out: Any, arguments: Types, cc: tuple[int, int]
    ) -> MachineCode:
        ptx, linker = self.ptx(frame, out, arguments, cc), driver._Linker(cc=cc)
        linker.add_ptx(ptx.encode())
        entry = re.findall(r"\.entry (\w+)", ptx)[0]
        return MachineCode(
            bytes(linker.complete().code), entry, self.advice(ptx, (out, *arguments))
        )

    def machine_code(
        self, frame: Frame, out: Any, arguments: Types, cc: tuple[int, int]
    ) -> MachineCode:
        code = self._once(self._assemble, frame, out, arguments, cc)
        advise(code.advice)
        return code
