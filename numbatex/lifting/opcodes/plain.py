"""A shader's own arithmetic, which the compiler may fuse, hoist and vectorise.

One opcode covers it all, and its option names the operation. The operands have one type, unless
the table says otherwise. Integers wrap, and no operation raises.
"""

from numbatex.ir.opcodes.syntax import exact
from numbatex.ir.opcodes.table import OPCODES, Opcode, Operands
from numbatex.ir.program import Step
from numbatex.lifting.opcodes.mathematics import FUNCTIONS

COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_EXPRESSIONS = {
    **{name: f"{{}} {symbol} {{}}" for name, symbol in COMPARISONS.items()},
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "divide({}, {})",
    "neg": "-{}",
    "abs": "abs({})",
    # A NaN loses to a number.
    "min": "least({}, {})",
    "max": "greatest({}, {})",
    # A product that is rounded before it is used, and so never fused.
    "product": "{} * {}",
    # A sum that cannot overflow, which lets the compiler count a loop's rounds.
    "advance": "{} + {}",
    "floor_divide": "{0} // {1} if {1} else 0",
    "remainder": "{0} % {1} if {1} else 0",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "not": "not {}",
    # A negative count is a huge one.
    "shift_left": "{0} << {1} if 0 <= {1} < 64 else 0",
    "shift_right": "{0} >> ({1} if 0 <= {1} < 64 else 64)",
    "count_ones": "{}.bit_count()",
    # The first operand is a boolean.
    "choose": "{1} if {0} else {2}",
    # The two results of frexp, and then its inverse, whose second operand is an int32.
    "mantissa": "math.frexp({})[0]",
    "exponent": "math.frexp({})[1]",
    "ldexp": "ldexp({}, {})",
    # It gives its operand, which is a loop's count of finished rounds.
    "rounds": "{}",
    # It gives its operand, and promises that this is from 0 to 2**31.
    "small": "{}",
}


def _python(step: Step, args: Operands) -> str:
    (name,), source, target = step.options, step.inputs[0].dtype, step.outputs[0].dtype
    operands = list(map(exact, step.inputs, args))
    if name == "bits":
        return f"reinterpret({args[0]}, np.{source}, np.{target})"
    if name == "cast":
        saturates = source.kind == "f" and target.kind in "iu"
        return f"saturated_{target}({operands[0]})" if saturates else f"{target}({operands[0]})"
    if name == "fma":
        return f"{target}(exact_fma({', '.join(operands)}))"
    if name in FUNCTIONS:
        return f"{target}(mathematics({name!r}, np.{target}, {', '.join(operands)}))"
    return f"{target}({_EXPRESSIONS[name].format(*operands)})"


OPCODES["plain"] = Opcode(
    "operands -> result; a name from the table or from `mathematics`, or else fma, bits, or cast, "
    "which converts as `convert` does",
    None,
    _python,
)
OPCODES["pick"] = Opcode(
    "an index that is inside, items -> that item",
    None,
    lambda step, args: f"({', '.join(args[1:])},)[{args[0]}]",
)
