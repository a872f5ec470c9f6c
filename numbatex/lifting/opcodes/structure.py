"""The steps that only a whole shader has: its flow, its checks, its views and its threads.

Every path through a ``scope`` or a ``loop`` ends in a ``jump`` or a ``raise``. Where paths meet,
their values pass through *variables*, which are values that several ``assign`` steps may set.
"""

from collections.abc import Callable

from numbatex.ir.opcodes.table import OPCODES, Effects, Opcode, Operands
from numbatex.ir.program import Step

_KEPT = Effects.MEMORY | Effects.KEEP
#: No rule records these, and only the emitters in ``lifting`` know them.
WHOLE_SHADERS_ONLY = {"plain", "pick"}


def _define(
    name: str,
    signature: str,
    python: str | Callable[[Step, Operands], str] = "",
    effects: Effects = Effects.NONE,
) -> None:
    """In a template, ``{0}`` is the first input, and ``{o[0]}`` is the first option.

    The names of any ``Held`` options follow the inputs.
    """

    def filled(step: Step, args: Operands) -> str:
        return python(step, args) if callable(python) else python.format(*args, o=step.options)

    assert name not in OPCODES
    OPCODES[name] = Opcode(signature, None, filled, effects)
    WHOLE_SHADERS_ONLY.add(name)


# Whoever writes a program out lays out the blocks of these four.
_define("scope", "nothing -> nothing; label, block. A jump to the label leaves it")
_define("loop", "nothing -> nothing; label, block. A jump to the label starts it again")
_define("jump", "nothing -> nothing; label, a block of assignments to run first")
_define("call", "the leaves of the arguments -> those of the result; program")

_define("assign", "value -> variable", "{0}")
_define("recall", "variable -> value", "{0}")
_define(
    "opaque",
    "values -> values; a function that only the compiler can see into, the inputs that it writes",
    lambda step, args: (
        f"{args[-1]}({', '.join(args[:-1])}){'[0]' if len(step.outputs) == 1 else ''}"
    ),
    _KEPT,
)

_define(
    "raise",
    "nothing -> nothing; exception class, message, which is None if no run gets here",
    "fail({0}, {o[1]!r})",
)
_define(
    "require",
    "boolean -> nothing; exception class, message. A GPU may go on a little before it fails",
    "{0} or fail({1}, {o[1]!r})",
)
_define(
    "index",
    "index, extent -> index; whether a negative one counts from the end, the message of an "
    "IndexError or None if nothing is checked, and whether 31 bits hold the extent",
    "inside(whole({0}), {1}, {o[1]!r})",
    Effects.KEEP,
)
_define(
    "is_owned",
    "array -> boolean; whether only a local array counts. It tells whether no other element of the "
    "launch writes there, and a pass replaces it by the answer",
    "False",
)

# Only the passes that make derivatives see these two.
_define("stop", "value -> that value, which has no derivative", "{0}")
_define("clear", "local array -> nothing. It sets every element to zero", "{0}.fill(0)")

_define("array_take", "array, index -> view; axis", "{0}[(slice(None),) * {o[0]} + ({1}, ...)]")
_define(
    "array_slice", "array, start, count, step -> view; axis", "sliced({0}, {o[0]}, {1}, {2}, {3})"
)
_define("array_start", "array -> the address of its first element", "{0}.ctypes.data")
_define("array_transpose", "array -> view", "{0}.T")
_define(
    "array_part",
    "array -> view of part of each element; dtype, which may add axes, offset in bytes",
    "{0}.getfield(('{o[0].base.str}', {o[0].shape}), {o[1]})",
)
_define(
    "array_of_rows",
    "array -> the same; what a ``results.Rows`` promises of it, which the compiler relies on",
    "of_rows({0}, *{o})",
)
_define(
    "local_array",
    "nothing -> array; shape, dtype, whether it starts as zeros",
    "np.zeros({o[0]}, '{o[1].str}')",
)
_define("constant_array", "nothing -> array; a contiguous NumPy array", "{0}")
_define(
    "atomic",
    "array of no axes, operand -> what it held; add, or for integers min, max, and, or, xor, xchg",
    "atomically({o[0]!r}, {0}, {1})",
    _KEPT,
)
_define(
    "add_into",
    "array of no axes, term -> nothing; whether no other element of the launch writes there, the "
    "array's dtype. A term is any float for an array of floats, and else has the array's dtype",
    "add_into({0}, {1})",
    _KEPT,
)
_define(
    "is_dropped",
    "nothing -> boolean. A pass replaces it by whether the results of its branch go unused",
    "False",
)
_define(
    "swap",
    "array of no axes, expected, new -> what it held, whether those were the expected bits; "
    "the name of the change, if its order does not matter and its result is unused",
    "swap({0}, {1}, {2})",
    _KEPT,
)
_define(
    "load_fresh",
    "array of no axes -> element; whether it is known to be in global memory. It passes by any "
    "cache that other threads' writes leave stale",
    "{0}[()]",
    Effects.MEMORY,
)

# Only frames and the library's own shaders have these. Their Python needs a `threads` in scope.
_define("thread_index", "nothing -> int32; threadIdx or blockIdx, axis", "threads.{o[0]}.{o[1]}")
_define("barrier", "nothing -> nothing", "threads.barrier()", Effects.MEMORY)
_define("shuffle", "32 or 64 bits, lane mask -> the other's", "threads.shuffle({0}, {1})", _KEPT)
_define(
    "shared_array",
    "nothing -> array; a name for it, layout",
    "threads.shared({o[0]}, {o[1].shape}, '{o[1].dtype.str}')",
)
_define("assume", "boolean -> nothing. The compiler may take it to be true", "None")
