"""The steps in which the threads of a warp work together. In Python, each thread is alone."""

from dataclasses import replace

from numbatex.ir.opcodes.syntax import python_tuple, register_bits
from numbatex.ir.opcodes.table import OPCODES, Effects, Opcode, Operands
from numbatex.ir.program import Step

#: A line of the cache has 128 bytes.
FOURS_IN_LINE = 8


def _join_ptx(step: Step, out: Operands, args: Operands) -> str:
    """The peers are ranked by their lanes. In each round the odd ones hand their sums down."""
    (is_first, *sums), count = out, len(out) - 1
    keys, floats = args[:-count], args[-count:]
    lines = ["activemask.b32 active; mov.b32 peers, active;"]
    for key, value in zip(keys, step.inputs):
        bits = register_bits(value.dtype)
        lines.append(f"match.any.sync.b{bits} lanes, {key}, active; and.b32 peers, peers, lanes;")
    lines += [
        "mov.u32 lanes, %lanemask_lt; and.b32 lanes, lanes, peers; popc.b32 rank, lanes;",
        "mov.u32 lanes, %lanemask_gt; and.b32 peers, peers, lanes;",
        f"setp.eq.u32 p, rank, 0; selp.b32 {is_first}, 1, 0, p;",
        *(f"mov.f32 {total}, {term};" for total, term in zip(sums, floats)),
        "again: setp.ne.u32 p, peers, 0; vote.sync.any.pred q, p, active; @!q bra done;",
        "brev.b32 next, peers; bfind.shiftamt.u32 next, next;",
        *(f"shfl.sync.idx.b32 t, {s}, next, 31, active; @p add.rn.f32 {s}, {s}, t;" for s in sums),
        "and.b32 lanes, rank, 1; setp.eq.u32 q, lanes, 0; vote.sync.ballot.b32 lanes, q, active;",
        "and.b32 peers, peers, lanes; shr.u32 rank, rank, 1; bra again; done:",
    ]
    registers = ".reg .pred p, q; .reg .b32 active, peers, lanes, rank, next; .reg .f32 t;"
    return f"{{ {registers} {' '.join(lines)} }}"


OPCODES["array_join_terms"] = Opcode(
    "array, indices, int64 keys, float32s -> flag, float32s; offsets. Those of a warp's threads "
    "that have one element and the same keys sum their floats. One gets the sums, and the flag",
    _join_ptx,
    lambda step, args: python_tuple(["uint32(1)", *args[1 - len(step.outputs) :]]),
    Effects.MEMORY | Effects.EARLY_OUTPUTS,
)

OPCODES["join_terms"] = replace(
    OPCODES["array_join_terms"], signature="key, float32s -> flag, float32s. As array_join_terms"
)


def _pass_on_ptx(step: Step, out: Operands, args: Operands) -> str:
    (keeps, *received), (wanted, offered, *floats) = out, args
    lines = [
        "activemask.b32 active; mov.u32 own, %lanemask_eq;",
        "shr.u32 lanes, own, 1; and.b32 lanes, lanes, active; setp.ne.u32 p, lanes, 0;",
        f"shfl.sync.up.b32 t, {offered}, 1, 0, active; setp.eq.and.b32 p, t, {wanted}, p;",
        "vote.sync.ballot.b32 lanes, p, active; shr.u32 lanes, lanes, 1;",
        f"and.b32 lanes, lanes, own; setp.eq.u32 q, lanes, 0; selp.b32 {keeps}, 1, 0, q;",
        *(
            f"shfl.sync.up.b32 t, {term}, 1, 0, active; selp.b32 {got}, t, 0, p;"
            for got, term in zip(received, floats)
        ),
    ]
    return f"{{ .reg .pred p, q; .reg .b32 active, own, lanes, t; {' '.join(lines)} }}"


OPCODES["pass_terms_on"] = Opcode(
    "int32 wanted, int32 offered, float32s -> flag, float32s. A thread gets the floats of the lane "
    "before it if that offers what it wants, and else zeros. The flag is set if none took its own",
    _pass_on_ptx,
    lambda step, args: python_tuple(["uint32(1)", *["float32(0)"] * len(args[2:])]),
    Effects.MEMORY | Effects.EARLY_OUTPUTS,
)


OPCODES["is_crowded"] = Opcode(
    "address -> flag. It tells whether a warp's threads have, on average, four or more to each",
    lambda step, out, args: (
        "{ .reg .pred p; .reg .b32 active, lanes, below; activemask.b32 active; "
        f"match.any.sync.b64 lanes, {args[0]}, active; mov.u32 below, %lanemask_lt; "
        "and.b32 lanes, lanes, below; setp.eq.u32 p, lanes, 0; "
        "vote.sync.ballot.b32 lanes, p, active; popc.b32 lanes, lanes; popc.b32 active, active; "
        "mul.lo.u32 lanes, lanes, 4; setp.le.u32 p, lanes, active; "
        f"selp.b32 {out[0]}, 1, 0, p; }}"
    ),
    lambda step, args: "uint32(0)",
    Effects.MEMORY,
)
OPCODES["is_whole_warp"] = Opcode(
    "nothing -> flag, uint32 lane. If it is set, all 32 threads are here, and see what each wrote",
    lambda step, out, args: (
        "{ .reg .pred p; .reg .b32 active; activemask.b32 active; setp.eq.u32 p, active, -1; "
        f"@p bar.warp.sync -1; selp.b32 {out[0]}, 1, 0, p; mov.u32 {out[1]}, %laneid; }}"
    ),
    lambda step, args: "(uint32(0), uint32(0))",
    Effects.MEMORY,
)


def _alone(step: Step, args: Operands) -> str:
    return python_tuple(args) if len(args) > 1 else args[0]


def _from_lane_ptx(step: Step, out: Operands, args: Operands) -> str:
    (lane, lanes), lines = step.options, []
    source = f"{lane}, {(32 - lanes) << 8 | 31}, -1"
    for got, own, value in zip(out, args, step.inputs):
        if register_bits(value.dtype) == 64:
            halves = (f"shfl.sync.idx.b32 {half}, {half}, {source};" for half in "tu")
            lines += [f"mov.b64 {{t, u}}, {own};", *halves, f"mov.b64 {got}, {{t, u}};"]
        else:
            lines.append(f"shfl.sync.idx.b32 {got}, {own}, {source};")
    return f"{{ .reg .b32 t, u; {' '.join(lines)} }}"


OPCODES["from_lane"] = Opcode(
    "numbers of 32 or 64 bits -> those of one thread in the same group; its place there, and the "
    "size of a group. It needs a whole warp",
    _from_lane_ptx,
    _alone,
    Effects.MEMORY | Effects.EARLY_OUTPUTS,
)


def transposing(rows: list[list[str]], lanes: int) -> list[str]:
    """Afterwards, row ``j`` of thread ``i`` is what was row ``i`` of thread ``j``.

    Threads count within their group of ``lanes``, and rows within their run of as many. It uses the
    registers ``lane``, ``t`` and ``p``.
    """
    lines = []
    for bit in (1 << k for k in range(lanes.bit_length() - 1)):
        lines.append(f"and.b32 t, lane, {bit}; setp.ne.u32 p, t, 0;")
        lines += [
            f"selp.b32 t, {a}, {b}, p; shfl.sync.bfly.b32 t, t, {bit}, 31, -1; "
            f"selp.b32 {a}, t, {a}, p; selp.b32 {b}, {b}, t, p;"
            for j, row in enumerate(rows)
            if not j & bit
            for a, b in zip(row, rows[j | bit])
        ]
    return lines


def _transpose_ptx(step: Step, out: Operands, args: Operands) -> str:
    lines = [f"mov.b32 {got}, {own};" for got, own in zip(out, args)]
    lines += ["mov.u32 lane, %laneid;", *transposing([[got] for got in out], len(out))]
    return f"{{ .reg .pred p; .reg .b32 lane, t; {' '.join(lines)} }}"


OPCODES["transpose_lanes"] = Opcode(
    "a float32 for each thread of a group -> the one from each of them. It needs a whole warp",
    _transpose_ptx,
    _alone,
    Effects.MEMORY | Effects.EARLY_OUTPUTS,
)
