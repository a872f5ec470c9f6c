"""Elements of ordinary arrays, by index.

A step that reaches an element takes the array and an index for each axis, and has as its first
option a constant to add to each index. A compiler can then share one address between many taps.
A complex element is two values. Indices are neither checked nor counted from the end.

Where such a step has PTX, the emitter first replaces the array and the indices by an address.
"""

import math
from dataclasses import replace

from numbatex.ir.opcodes.syntax import ptx_type, ptx_vector, ptx_width, python_tuple, register_bits
from numbatex.ir.opcodes.table import OPCODES, Effects, Opcode, Operands
from numbatex.ir.opcodes.warps import FOURS_IN_LINE, transposing
from numbatex.ir.program import U64, Step, Value


def by_address(step: Step) -> Step:
    """A step that reaches an element, in the form that its PTX takes."""
    address = Value(step.inputs[0].program, U64)
    return replace(step, inputs=(address, *step.inputs[1 + len(step.options[0]) :]))


def _element(step: Step, args: Operands) -> tuple[str, Operands]:
    """Python for the array and the index, and the inputs that follow those."""
    offsets = step.options[0]
    index = [f"whole({i}) + {k}" for i, k in zip(args[1:], offsets)]
    return f"{args[0]}, {python_tuple(index)}", args[1 + len(offsets) :]


def _number(parts: Operands) -> str:
    return parts[0] if len(parts) == 1 else f"complex({', '.join(parts)})"


def _load_python(step: Step, args: Operands) -> str:
    element = f"load({_element(step, args)[0]})"
    return element if len(step.outputs) == 1 else f"parts({element})"


def _store_python(step: Step, args: Operands) -> str:
    element, parts = _element(step, args)
    return f"store({element}, {_number(parts)})"


OPCODES["array_extent"] = Opcode(
    "array -> extent; axis", None, lambda step, args: f"int64({args[0]}.shape[{step.options[0]}])"
)
OPCODES["array_load"] = Opcode(
    "array, indices -> element; offsets", None, _load_python, Effects.MEMORY
)
OPCODES["array_store"] = Opcode(
    "array, indices, element -> nothing; offsets", None, _store_python, Effects.MEMORY
)


def _once(instruction: str, address: str) -> str:
    return f"{{ .reg .u64 place; cvta.to.global.u64 place, {address}; {instruction}; }}"


OPCODES["array_load_once"] = Opcode(
    "array, indices -> a real element of global memory; offsets. The caches drop it first",
    lambda step, out, args: _once(
        f"ld.global.cs{ptx_width(step.outputs)} {out[0]}, [place]", args[0]
    ),
    _load_python,
    Effects.MEMORY,
)
OPCODES["array_store_once"] = Opcode(
    "array, indices, a real element of global memory -> nothing; offsets. Likewise",
    lambda step, out, args: _once(
        f"st.global.cs{ptx_width(step.inputs[1:])} [place], {args[1]}", args[0]
    ),
    _store_python,
    Effects.MEMORY,
)


def _along_row(step: Step, k: int) -> Step:
    """The step, for the element that lies ``k`` further along the last axis."""
    *outer, last = step.options[0]
    return replace(step, options=((*outer, last + k),))


def _load_four_python(step: Step, args: Operands) -> str:
    return python_tuple([f"load({_element(_along_row(step, k), args)[0]})" for k in range(4)])


OPCODES["array_load_four"] = Opcode(
    "array, indices -> four float32s along the last axis; offsets. They are 16 aligned bytes",
    None,
    _load_four_python,
    Effects.MEMORY,
)


def _vector(operands: Operands) -> str:
    return ptx_vector(operands) if len(operands) > 1 else operands[0]


def _zero_unless(step: Step, out: Operands, args: Operands, opcode: str, operands: str) -> str:
    """An instruction on the global address ``place``, under the flag that follows the address."""
    (address, flag, *_), bits = args, register_bits(step.outputs[0].dtype)
    return (
        f"{{ .reg .pred p; .reg .u64 place; setp.ne.u32 p, {flag}, 0; "
        f"cvta.to.global.u64 place, {address}; {' '.join(f'mov.b{bits} {x}, 0;' for x in out)} "
        f"@p {opcode} {_vector(out)}, {operands}; }}"
    )


def _zero_unless_python(step: Step, args: Operands, results: list[str]) -> str:
    flag = _element(step, args)[1][0]
    items = [f"{result} if {flag} else {step.outputs[0].dtype}(0)" for result in results]
    return python_tuple(items) if len(items) > 1 else items[0]


def _load_if_ptx(step: Step, out: Operands, args: Operands) -> str:
    return _zero_unless(step, out, args, f"ld.global.nc{ptx_width(step.outputs)}", "[place]")


def _load_if_python(step: Step, args: Operands) -> str:
    loads = [f"load({_element(_along_row(step, k), args)[0]})" for k in range(len(step.outputs))]
    return _zero_unless_python(step, args, loads)


OPCODES["array_load_if"] = Opcode(
    "array, indices, flag -> an aligned vector of real elements, or one, or zeros if the flag is "
    "not set; offsets. The array is in global memory, and the kernel does not write it",
    _load_if_ptx,
    _load_if_python,
    Effects.EARLY_OUTPUTS,
)


def _atomic_add_ptx(step: Step, out: Operands, args: Operands) -> str:
    """Local memory has no atomics and needs none, as no other thread can reach it.

    Global memory goes first, as a generic atomic takes some forty instructions.
    """
    (address, flag, *parts), dtype = args, step.inputs[-1].dtype
    name, bits = ptx_type(dtype), f"b{8 * dtype.itemsize}"
    add = "add.noftz" if dtype.itemsize == 2 else "add"
    in_global = f"cvta.to.global.u64 at, {address}; " + " ".join(
        f"@common red.global.{add}.{name} [at+{i * dtype.itemsize}], {part};"
        for i, part in enumerate(parts)
    )
    if any(step.options[1:]):
        return f"{{ .reg .pred common; .reg .u64 at; setp.ne.u32 common, {flag}, 0; {in_global} }}"
    adds = (
        f"@common red.{add}.{name} {place}, {part}; @own ld.{bits} sum, {place}; "
        f"@own add.rn.{name} sum, sum, {part}; @own st.{bits} {place}, sum;"
        for i, part in enumerate(parts)
        for place in [f"[{address}+{i * dtype.itemsize}]"]
    )
    return (
        f"{{ .reg .pred own, common, is_global; .reg .{bits} sum; .reg .u64 at; "
        f"isspacep.global is_global, {address}; setp.ne.and.u32 common, {flag}, 0, is_global; "
        f"{in_global} "
        f"setp.eq.or.u32 is_global, {flag}, 0, is_global; @is_global bra done; "
        f"isspacep.local own, {address}; not.pred common, own; {' '.join(adds)} done: }}"
    )


def _atomic_add_python(step: Step, args: Operands) -> str:
    element, (flag, *parts) = _element(step, args)
    return f"atomic_add({element}, {_number(parts)}) if {flag} else None"


OPCODES["array_atomic_add"] = Opcode(
    "array, indices, flag, float element -> nothing; offsets, and True if the array is known to be "
    "in global memory. It adds only if the flag is set",
    _atomic_add_ptx,
    _atomic_add_python,
    Effects.MEMORY,
)


def _atomic_add_run_ptx(step: Step, out: Operands, args: Operands) -> str:
    """Vector atomics must be aligned, so the floats are shifted to their lanes in two stages.

    The other lanes add -0, which is the one number that leaves every float as it is.
    """
    (address, *floats), nothing = args, "0f80000000"
    lines = [
        f"cvt.u32.u64 skew, {address}; and.b32 skew, skew, 12;",
        f"and.b64 start, {address}, -16; cvta.to.global.u64 start, start;",
    ]
    lanes = floats
    for stage, shift in (("a", 1), ("b", 2)):
        lines.append(f"and.b32 bit, skew, {4 * shift}; setp.ne.u32 p, bit, 0;")
        pairs = list(zip([nothing] * shift + lanes, lanes + [nothing] * shift))
        lanes = [f"{stage}{i}" for i in range(len(pairs))]
        lines += [f"selp.f32 {lane}, {a}, {b}, p;" for lane, (a, b) in zip(lanes, pairs)]
    for first in range(0, len(lanes), 4):
        group, place = lanes[first : first + 4], f"[start+{4 * first}]"
        needed = "@p " if first >= len(floats) else ""
        if needed:
            lines.append(f"setp.gt.u32 p, skew, {4 * (first - len(floats))};")
        vector = ptx_vector([*group, nothing, nothing][:4])
        kind, operand = ("v4.f32", vector) if len(group) > 1 else ("f32", group[0])
        lines.append(f"{needed}red.global.add.{kind} {place}, {operand};")
    registers = f".reg .b32 skew, bit; .reg .u64 start; .reg .f32 a<{len(lanes)}>, b<{len(lanes)}>;"
    return f"{{ .reg .pred p; {registers} {' '.join(lines)} }}"


def _atomic_add_run_python(step: Step, args: Operands) -> str:
    offsets, parts = step.options
    floats, adds = args[1 + len(offsets) :], []
    for k in range(len(floats) // parts):
        element, _ = _element(_along_row(step, k), args)
        number = _number(floats[k * parts : (k + 1) * parts])
        adds.append(f"atomic_add({element}, {number}) if {number} != 0 else None")
    return python_tuple(adds)


OPCODES["array_atomic_add_run"] = Opcode(
    "array, indices, float32s -> nothing; offsets, floats per element. It adds into consecutive "
    "elements of a contiguous row in global memory, which must go on for 12 bytes on each side",
    _atomic_add_run_ptx,
    _atomic_add_run_python,
    Effects.MEMORY,
)


def _atomic_add_fours_ptx(step: Step, out: Operands, args: Operands) -> str:
    """An atomic instruction pays for each line of the cache that its threads reach.

    So in a whole warp, neighbouring threads add the fours of one of them at a time.
    """
    address, flag, *floats = args
    fours = [[f"v{k}" for k in range(i, i + 4)] for i in range(0, len(floats), 4)]
    lanes = math.gcd(len(fours), FOURS_IN_LINE)

    def add(place: str, j: int, skipped: int) -> str:
        return f"@p red.global.add.v4.f32 [{place}+{16 * skipped}], {ptx_vector(fours[j])};"

    lines = [f"mov.b32 v{k}, {number};" for k, number in enumerate(floats)]
    lines += [
        f"cvta.to.global.u64 start, {address}; setp.ne.u32 p, {flag}, 0;",
        "activemask.b32 t; setp.ne.u32 q, t, -1; @q bra alone;",
        "selp.b64 start, start, 0, p; mov.b64 {low, high}, start; mov.u32 lane, %laneid;",
        *transposing(fours, lanes),
        f"and.b32 lane, lane, {lanes - 1};",
    ]
    for owner in range(lanes):
        source = f"{owner}, {(32 - lanes) << 8 | 31}, -1"
        lines += [
            f"shfl.sync.idx.b32 t, low, {source}; shfl.sync.idx.b32 u, high, {source};",
            "mov.b64 at, {t, u}; setp.ne.u64 p, at, 0; mad.wide.u32 at, lane, 16, at;",
            *(add("at", j, j - owner) for j in range(owner, len(fours), lanes)),
        ]
    lines += ["bra done; alone:", *(add("start", j, j) for j in range(len(fours))), "done:"]
    registers = f".reg .u64 start, at; .reg .b32 t, u, low, high, lane, v<{len(floats)}>;"
    return f"{{ .reg .pred p, q; {registers} {' '.join(lines)} }}"


def _atomic_add_fours_python(step: Step, args: Operands) -> str:
    flag, *floats = _element(step, args)[1]
    elements = (_element(_along_row(step, k), args)[0] for k in range(len(floats)))
    adds = [f"atomic_add({x}, {n}) if {n} != 0 else None" for x, n in zip(elements, floats)]
    return f"{python_tuple(adds)} if {flag} else None"


OPCODES["array_atomic_add_fours"] = Opcode(
    "array, indices, flag, whole fours of float32s -> nothing; offsets. If the flag is set, it "
    "adds into consecutive elements in global memory, which start at a multiple of 16 bytes",
    _atomic_add_fours_ptx,
    _atomic_add_fours_python,
    Effects.MEMORY,
)


def _fetch_add_ptx(step: Step, out: Operands, args: Operands) -> str:
    kind = f".v{len(out)}" * (len(out) > 1) + f".{ptx_type(step.outputs[0].dtype)}"
    return _zero_unless(step, out, args, f"atom.global.add{kind}", f"[place], {_vector(args[2:])}")


def _fetch_add_python(step: Step, args: Operands) -> str:
    adds = []
    for k in range(len(step.outputs)):
        element, (_, *floats) = _element(_along_row(step, k), args)
        adds.append(f"(load({element}), atomic_add({element}, {floats[k]}))[0]")
    return _zero_unless_python(step, args, adds)


OPCODES["array_fetch_add"] = Opcode(
    "array, indices, flag, floats -> what the elements held before, or zeros if the flag is not "
    "set; offsets. It adds into global memory. Two or four are an aligned vector of float32, and "
    "need vector atomics",
    _fetch_add_ptx,
    _fetch_add_python,
    Effects.MEMORY | Effects.KEEP | Effects.EARLY_OUTPUTS,
)
OPCODES["array_prefetch"] = Opcode(
    "array, indices -> nothing; offsets. It asks for global memory to be brought into the L2 cache",
    lambda step, out, args: (
        f"{{ .reg .u64 place; cvta.to.global.u64 place, {args[0]}; prefetch.global.L2 [place]; }}"
    ),
    lambda step, args: "None",
    Effects.MEMORY,
)
OPCODES["array_address"] = Opcode(
    "array, indices -> the address of an element in global memory; offsets, which are 0",
    lambda step, out, args: f"cvta.to.global.u64 {out[0]}, {args[0]};",
    lambda step, args: (
        f"int64({args[0]}.ctypes.data + np.dot({python_tuple(args[1:])}, {args[0]}.strides))"
    ),
)
OPCODES["array_stride"] = Opcode(
    "array -> bytes; axis", None, lambda step, args: f"int64({args[0]}.strides[{step.options[0]}])"
)
OPCODES["array_is_global"] = Opcode(
    "array -> flag; no offsets",
    lambda step, out, args: (
        f"{{ .reg .pred p; isspacep.global p, {args[0]}; selp.b32 {out[0]}, 1, 0, p; }}"
    ),
    lambda step, args: "uint32(1)",
)
# A compiler knows this when it picks the architecture, and drops a branch that it rules out.
OPCODES["has_vector_atomics"] = Opcode("nothing -> flag", None, lambda step, args: "uint32(1)")
