"""Stopping with an error that only the run can find.

Python and the CPU raise it. No kernel can raise, so a GPU fails as CUDA's ``assert`` does: it
prints the message with the thread's indices, and the next call that waits for it raises.
"""

from numbatex.ir.opcodes.table import OPCODES, Effects, Opcode, Operands
from numbatex.ir.program import Step

_DECLARATION = (
    ".extern .func __assertfail(.param .b64 message, .param .b64 file, .param .b32 line, "
    ".param .b64 function, .param .b64 char_size);"
)


def _string(name: str, text: str) -> str:
    """PTX that puts a C string's address in the register ``name``."""
    codes = ", ".join(map(str, [*text.encode(), 0]))
    return (
        f".global .b8 {name}_text[] = {{{codes}}}; .reg .b64 {name}; "
        f"cvta.global.u64 {name}, {name}_text;"
    )


def _fail_ptx(step: Step, out: Operands, args: Operands) -> str:
    error, message = step.options
    strings = _string("what", message), _string("who", "numbatex"), _string("kind", error)
    # The trap tells the assembler that no register has to outlive the call.
    return (
        f"{{ {_DECLARATION} .reg .pred p; setp.eq.u32 p, {args[0]}, 0; @p bra passed; "
        f"{' '.join(strings)} call __assertfail, (what, who, 0, kind, 1); trap; passed: }}"
    )


def _fail_python(step: Step, args: Operands) -> str:
    error, message = step.options
    return f"{args[0]} and fail({error}, {message!r})"


OPCODES["fail"] = Opcode(
    "a uint32 flag, which fails unless it is 0 -> nothing; a built-in exception's name, message",
    _fail_ptx,
    _fail_python,
    Effects.MEMORY,
)
