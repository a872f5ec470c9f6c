"""What keeps a shader from giving the same bits on every run."""

from collections.abc import Collection

from numbatex.ir.program import Program, Step, all_steps
from numbatex.lifting.passes.accesses import ADDS, Access, Accesses
from numbatex.lifting.passes.sums import inner_writes

#: A step, and what the shader does there, with the fix.
Obstacle = tuple[Step, str]
_ON_ITS_OWN = "Do the adding in a shader of its own."


def _operation(step: Step) -> str | None:
    """That of an atomic step. It is empty where the order of two such steps would show."""
    if step.opcode in ADDS or step.opcode == "array_fetch_add":
        return "add"
    if step.opcode not in ("atomic", "swap"):
        return None
    return "" if step.options[0] == "xchg" else str(step.options[0])


def _sees(access: Access) -> bool:
    """Whether the shader may act on what it reads. A loop of swaps reads for itself too."""
    step = access.step
    is_for_itself = step.opcode in ("add_into", "load_fresh") or (
        step.opcode == "swap" and _operation(step)
    )
    return not access.writes and not is_for_itself


def _of_shared(own: list[Access]) -> Obstacle | None:
    """Given all the accesses to an array that several elements may write."""
    writes = [(a.step, inner) for a in own if a.writes for inner in inner_writes(a.step)]
    operations = {_operation(inner) for _, inner in writes}
    for step, inner in writes:
        if (operation := _operation(inner)) is None:
            continue
        if operation == "add" and inner.inputs[-1].dtype.kind == "f":
            return step, (
                "adds floats into a record's field, or an array that it also reads or stores to. "
                "Add into an array of its own."
            )
        if not operation or len(operations) > 1 or any(map(_sees, own)):
            return step, (
                "changes an array atomically, and what it finds or leaves there depends on the "
                "order of the elements. Give the array one kind of change, such as adding or a "
                "maximum, and read it only in a later shader."
            )
    return None


def order_matters(program: Program, summed: Collection[int]) -> Obstacle | None:
    """It takes the arrays at those places to get the same bits."""
    accesses = Accesses(program)
    for place, root in enumerate(accesses.arguments):
        own = [access for access in accesses.all if access.origin.root is root]
        is_shared = any(access.writes for access in own) and not accesses.is_apart(root)
        if is_shared and place not in summed and (found := _of_shared(own)):
            return found
    return None


def cannot_run_twice(program: Program) -> Obstacle | None:
    """The first run writes to no argument."""
    for step in all_steps(program.steps):
        if step.opcode == "opaque":
            what = "prints, or calls a function that numbatex cannot see into"
            return step, f"{what}, so it cannot run twice. {_ON_ITS_OWN}"
    accesses = Accesses(program)
    written = {a.origin.root for a in accesses.all if a.writes}.intersection(accesses.arguments)
    for access in filter(_sees, accesses.all):
        if access.origin.root in written:
            what = "reads memory that it writes"
            return access.step, f"{what}, so it cannot run twice. {_ON_ITS_OWN}"
    return None
