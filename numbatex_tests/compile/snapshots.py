"""The inline PTX of every opcode and of a spread of operations, as text that CI compares.

``python -m numbatex_tests.compile.snapshots`` rewrites the files.
"""

import inspect
import itertools
import operator
import re
from functools import partial
from pathlib import Path

import numpy as np

import numbatex as nt
from numbatex.ir import ptx
from numbatex.ir.kinds import Array, Constant, Group
from numbatex.ir.opcodes import OPCODES
from numbatex.ir.opcodes.arrays import by_address
from numbatex.ir.program import F32, F64, I32, I64, U32, U64, trace
from numbatex.kernels import conversions as converting
from numbatex.kernels import memory, mipmaps
from numbatex.rules import arrays, trigonometry
from numbatex.rules.operations import ATTRIBUTES, FUNCTIONS, OPERATORS
from numbatex.sampling.prefilter import Filtering, filter_run
from numbatex.spec.spline import Window
from numbatex_tests.support import CUDA_NAMES, GEOMETRIES, MODES

FOLDER = Path(__file__).with_name("ptx")
NUMBERS = [np.dtype(code) for code in ("u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")]
NONE = Constant(None)


def texture(geometry, dtype="f4", **options):
    return nt.texture_type(geometry, dtype, **options).description


def surface(geometry, dtype="f4", **options):
    return nt.surface_type(geometry, dtype, **options).description


def rule(name, function, *kinds):
    """The program of ``function(p, *arguments)``."""
    names = tuple(f"a{i}" for i in range(len(kinds)))
    return trace(name, lambda p, **given: function(p, *given.values()), names, kinds)


def call(function, *kinds):
    operation = FUNCTIONS.get(function) or OPERATORS.get(function) or ATTRIBUTES[function]
    function = inspect.unwrap(function)
    keywords = getattr(function, "__kwdefaults__", None) or {}
    defaults = (*(getattr(function, "__defaults__", None) or ()), *keywords.values())
    missing = len(operation.parameters) - len(kinds)
    return operation.trace((*kinds, *map(Constant, defaults[len(defaults) - missing :])))


def compute(opcode, p, *operands):
    return p.compute(opcode, *operands)


def arithmetic():
    for opcodes, count, dtypes in [
        ("add sub mul min max", 2, (I32, U64, F32, F64)),
        ("div", 2, (F32, F64)),
        ("neg abs", 1, (I64, F32)),
        ("rint", 1, (F32, F64)),
        ("fma floor_fma", 3, (F32, F64)),
        ("fma_unit", 3, (F32,)),
        ("or and xor", 2, (U32, U64)),
        ("modulo floor_quotient shift_left shift_right", 2, (I64,)),
        ("power", 2, (F32,)),
    ]:
        for opcode, dtype in itertools.product(opcodes.split(), dtypes):
            yield rule(opcode, partial(compute, opcode), *[dtype] * count)
    yield rule("fma_wide", lambda p, *abc: p.emit("fma_wide", list(abc), [I64])[0], I32, I32, I64)
    for dtype in (I32, U64):
        yield rule("shifts", lambda p, a: p.compute("shr", p.compute("shl", a, 3), 1), dtype)
    for dtype in (I32, F32, F64):
        yield rule("immediates", lambda p, a: (a - 3) * -2 + p.constant(7, a.dtype), dtype)
    for test, dtype in [("lt", I32), ("le", F64), ("gt", U32), ("below", I32), ("below", I64)]:
        yield rule(test, lambda p, a, b, c, test=test: p.where(a, test, b, c, 1), dtype, dtype, F32)


def conversions():
    for source in NUMBERS:
        yield rule("to each type", lambda p, a: tuple(a.to(t) for t in NUMBERS), source)
    for source in (U32, I64, U64):
        yield rule("saturate", lambda p, a: a.saturated(I32), source)
    for source, target in [(U32, F32), (F64, U64), (np.dtype("u2"), np.dtype("f2"))]:
        yield rule("bits", lambda p, a, target=target: a.bits_as(target), source)


def textures():
    dtypes = itertools.cycle(["f4", "u1", "i2"])
    for (geometry, name), form in itertools.product(CUDA_NAMES.items(), ["", "Lod", "Grad"]):
        count = int(name[0]) if name[0].isdigit() else 3
        gradient = Group((F32,) * count) if count > 1 else F32
        extras = {"": [], "Lod": [F32], "Grad": [gradient] * 2}[form]
        where = [F32] * count + [I32] * ("Layered" in name)
        tex = texture(geometry, next(dtypes))
        yield call(getattr(nt, f"tex{name}{form}"), tex, *where, *extras)
    yield call(nt.tex1Dfetch, texture("linear", channels=2), I64)
    for comp in range(4):
        yield call(
            nt.tex2Dgather, texture("2d", next(dtypes), channels=4), F32, F64, Constant(comp)
        )


def surfaces():
    formats = itertools.cycle([("f4", 1), ("u1", 3), ("f2", 2), ("i4", 4)])
    boundaries = itertools.cycle(map(Constant, ["trap", "clamp", "zero"]))
    for geometry, name in CUDA_NAMES.items():
        (dtype, channels), count = next(formats), min(len(GEOMETRIES[geometry][0]), 3)
        surf, where = surface(geometry, dtype, channels=channels), [I32, I64, I64][:count]
        value = Group((F32,) * channels) if channels > 1 else F32
        yield call(getattr(nt, f"surf{name}read"), surf, *where, next(boundaries))
        yield call(getattr(nt, f"surf{name}write"), value, surf, *where, next(boundaries))


def subscripts():
    for geometry, (shape, _) in GEOMETRIES.items():
        yield call(operator.getitem, surface(geometry), Group((I64,) * len(shape)))
        yield call("shape", surface(geometry))
        yield call("shape", texture(geometry))
    yield call(operator.setitem, surface("2d", "u1"), Group((I32, I64)), F32)
    yield call(operator.setitem, surface("1d", "u1"), I32, Array(F32, 1))
    yield call(operator.getitem, texture("2d"), Group((I32, I64)))
    for mode in MODES:
        tex = texture("1d_layered", address=mode, normalized_coords=True)
        yield call(operator.getitem, tex, Group((I64, I64)))
    members = texture("2d")._replace(role="texture set")
    yield call(operator.getitem, members, I32)
    yield call(len, members)
    for function in (operator.add, operator.truediv):
        yield call(function, Group((NUMBERS[0],) * 2, texel=True), I64)


def interpolation():
    for mode in MODES:
        yield call(nt.interp.linear, texture("1d", address=mode, normalized_coords=True), F32)
    yield call(nt.interp.linear_and_gradient, texture("2d"), F32, F32)
    yield call(nt.interp.linear, texture("3d"), F32, F32, F32)
    yield call(nt.interp.catmull_rom, texture("1d_layered"), F32, I32)
    yield call(nt.interp.cubic_and_gradient, texture("1d", normalized_coords=True), F32)
    yield call(nt.interp.cubic, texture("2d_layered"), F32, F32, I32)
    yield call(nt.interp.cubic_fast, texture("2d", filter="linear"), F32, F32)


def slices_and_complex():
    for address in ("border", ("border", "clamp", "clamp")):
        yield call(nt.interp.linear, texture("3d", sliced=True, address=address), F32, F32, F32)
    yield call("shape", texture("3d", sliced=True))
    yield call(nt.tex2Dgather, texture("2d", "c8"), F32, F32)
    yield call(operator.setitem, surface("1d", "c8"), I32, np.dtype("c16"))


def plain_arrays():
    line, plane = Array(F32, 1), Array(np.dtype("u1"), 2)
    modes = Group((Constant("mirror"), Constant("border")))
    yield call(nt.interp.linear, plane, F32, F64, NONE, NONE, modes, F32)
    yield call(nt.interp.cubic_and_gradient, Array(F64, 1), F32)
    yield call(nt.interp.linear_adjoint, line, F32, F32, NONE, NONE, Constant("border"))
    yield call(nt.interp.cubic_adjoint, Array(np.dtype("c8"), 1), F32, F32)


def shaders():
    yield rule("tangent", trigonometry.tangent, F32)


def own_kernels():
    for element in (memory.Element(F32), memory.Element(np.dtype(">i2"), aligned=False)):
        yield rule(f"load {element.dtype}", partial(memory.load, element), I64)
        yield rule(f"store {element.dtype}", partial(memory.store, element), I64, F64)
    yield rule("chunk", lambda p, a: p.emit("store", [a, *p.emit("load", [a], [U32] * 4)], []), I64)
    level, triple = surface("1d", "u1"), Group((I64,) * 3)
    lines, numbers = Array(F32, 3), Group((I64,) * 6)
    for plan in (
        Filtering(3, F32, Window(1, 1), 1, False, True, True),
        Filtering(3, F32, Window(2, 2), 2, True),
    ):
        names = "thread", "source", "target", "numbers", "beyond", "constants"
        kinds = I64, lines, lines, numbers, Group((I64,) * 5), Group((I64,))
        yield trace("prefilter", partial(filter_run, plan), names, kinds)
    rgb = converting.Conversion(
        "2d", NUMBERS[0], 3, True, memory.Element(F32), 3, 4, "texel", 4, ()
    )
    for plan in (rgb, rgb._replace(writes=False)):
        move = partial(converting._move, plan)
        yield rule("convert", move, surface("2d", "u1", channels=3), I64, Group((I64,) * 2), triple)
    yield rule("mipmap", partial(mipmaps._average, False, 1), level, level, triple, triple, I64)


def move_or_add(p, array, i, j):
    def move():
        arrays.store(p, array, [i, j], arrays.load(p, array, [j, i], (1, -1)))
        return [i]

    def add():
        arrays.atomic_add(
            p, array, [i, j], p.all_hold([(i, "ne", j)]), arrays.load(p, array, [j, j])
        )
        return [j]

    inside = p.all_hold([(i.to(I64), "below", arrays.extent(p, array, 0)), (j, "ge", 1)])
    return p.branch(inside, move, add)[0]


def next_or_zero(p, array, i):
    is_inside = p.all_hold([(i.to(I64) + 1, "below", arrays.extent(p, array, 0))])
    return arrays.load_if(p, array, [i], is_inside, (1,))[0]


def prefetch_and_add_four(p, array, i):
    arrays.prefetch(p, array, [i])
    return arrays.fetch_add(p, array, [i], i, [p.constant(k, F32) for k in (1, 2, 3, 4)])


def double_eight(p, array, i):
    index, is_packed = [i, p.constant(0, I32)], p.all_hold(arrays.has_aligned_rows(p, array))
    floats = arrays.load_run(p, array, index, (0, 0), 8, is_packed)
    arrays.atomic_add_fours(p, array, index, (0, 0), is_packed, floats)


def add_five_if_crowded(p, address, number):
    p.emit("add_five", [address, *p.emit("is_crowded", [address], [U32]), *[number] * 5], [])


def share_terms(p, key, term):
    kinds = [U32, F32]
    return *p.emit("join_terms", [key, term], kinds), *p.emit(
        "pass_terms_on", [key, key, term], kinds
    )


def swap_with_lanes(p, address, number):
    is_whole, _ = p.emit("is_whole_warp", [], [U32, U32])
    address, other = p.emit("from_lane", [address, number], [I64, F32], 1, 4)
    return is_whole, address, *p.emit("transpose_lanes", [number, other], [F32, F32])


def move_once(p, array, i):
    p.emit("array_store_once", [array.value, i, arrays.load_once(p, array, [i], (1,))], [], (0,))


def array_steps():
    yield rule("share terms", share_terms, I32, F32)
    yield rule("swap with lanes", swap_with_lanes, I64, F32)
    yield rule("move once", move_once, Array(F32, 1), I32)
    for dtype in ("f2", "f4", "c16"):
        yield rule("move or add", move_or_add, Array(np.dtype(dtype), 2), I32, I32)
    yield rule("next or zero", next_or_zero, Array(F32, 1), I32)
    yield rule("prefetch and add four", prefetch_and_add_four, Array(F32, 1), I32)
    yield rule("double eight", double_eight, Array(F32, 2), I32)
    yield rule("add five if crowded", add_five_if_crowded, I64, F32)


GROUPS = [
    array_steps,
    arithmetic,
    conversions,
    textures,
    surfaces,
    subscripts,
    interpolation,
    slices_and_complex,
    plain_arrays,
    shaders,
    own_kernels,
]


class Listing:
    """One program as text, with each value named by its type and its order of appearance."""

    def __init__(self, program):
        self.names = {}
        # No kernel can pass channel_axis.
        arguments = (pair for pair in program.arguments.items() if pair[0] != "channel_axis")
        given = (f"{name}={self.show(symbol)}" for name, symbol in arguments)
        self.lines = [f"// {program.name}({', '.join(given)})"]
        self.add(program.steps)
        self.lines.append(f"// returns {self.show(program.result)}")

    def show(self, symbol):
        if isinstance(symbol, tuple):
            return f"({', '.join(map(self.show, symbol))})"
        if symbol is None or isinstance(symbol, Constant):
            return repr(symbol and symbol.value)
        if hasattr(symbol, "description"):
            return f"{self.show(symbol.value)}: {symbol.description}"
        if hasattr(symbol, "kind"):
            return f"{self.show(symbol.value)}: {symbol.kind.ndim}D {symbol.kind.dtype}"
        if hasattr(symbol, "imag"):
            return self.show((symbol.real, symbol.imag))
        dtype = symbol.dtype
        return self.names.setdefault(symbol, f"%{dtype.kind}{8 * dtype.itemsize}_{len(self.names)}")

    def add(self, steps, indent=""):
        for step in steps:
            native = OPCODES[step.opcode].ptx is None
            if native or (step.inputs and step.inputs[0].dtype == object):
                options = "" if step.opcode == "branch" else f" {step.options}"
                call = f"{step.opcode}{self.show(step.inputs)}{options}"
                self.lines.append(f"{indent}// {self.show(step.outputs)} = {call}")
                step = step if native else by_address(step)
            for block in step.options if step.opcode == "branch" else ():
                self.add(block.steps, indent + "    ")
                self.lines.append(f"{indent}// this side gives {self.show(block.results)}")
            if not native:
                self.lines.append(indent + self.instruction(ptx.render(step)))

    def instruction(self, asm):
        names = [self.show(value) for value in (*asm.outputs, *asm.inputs)]
        text = re.sub(r"\$(\d+)", lambda found: names[int(found[1])], asm.text)
        return f"{text}  // {asm.constraints}{' volatile' * asm.ordered}"


def text_of(group):
    return "\n\n".join("\n".join(Listing(program).lines) for program in group()) + "\n"


def path_of(group):
    return FOLDER / f"{group.__name__}.txt"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for each_group in GROUPS:
        path_of(each_group).write_text(text_of(each_group), "utf-8")
