"""Which of a kernel's addresses it may write through, as its PTX shows."""

import re
from collections import defaultdict
from collections.abc import Iterable

_INSTRUCTION = re.compile(r"\b([a-z]+)((?:\.[\w:]+)+)\s+([^;]*);")
_NAME = re.compile(r"%\w+|(?<=_param_)\d+|\b[a-z]+\d*\b")
#: An address that is stored or passed on may be written through later, so those count too.
_WRITES = "st", "atom", "red"
#: What these give is no longer that address.
_ENDS = "ld", "ldu", "setp"


def written_parameters(ptx: str, addresses: Iterable[int]) -> set[int]:
    """Those of the given parameters from which an operand of some write is computed."""
    entry = ptx[ptx.index(".entry") :].partition("\n}\n")[0]
    sources, pending = defaultdict[str, list[str]](list), list[str]()
    for number, line in enumerate(entry.splitlines()):
        for opcode, options, operands in _INSTRUCTION.findall(line):
            # Each line of inline assembly has registers of its own.
            names = [f"{n} {number}" if n[0].isalpha() else n for n in _NAME.findall(operands)]
            is_passed_on = opcode not in _ENDS or options.startswith(".param")
            if opcode in _WRITES:
                pending += names
            elif names and re.search(r"\.[bsu]64|\.wide", options) and is_passed_on:
                sources[names[0]] += names[1:]
    reached = set[str]()
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += sources[name]
    return {i for i in addresses if str(i) in reached}
