"""The part of a program that some of its values depend on."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from numbatex.derivatives.memory import Contents, Memory, Node
from numbatex.derivatives.steps import exits, with_blocks
from numbatex.ir.program import Label, Step, all_steps


def is_check(step: Step) -> bool:
    is_checked_index = step.opcode == "index" and step.options[1] is not None
    return is_checked_index or step.opcode in ("require", "raise")


def sliced(
    steps: Sequence[Step],
    memory: Memory,
    wanted: Iterable[Node],
    is_kept: Callable[[Step], bool] = lambda step: False,
) -> list[Step]:
    """Unlike ``passes.pruning``, this drops even writes, checks and loops, unless asked not to."""
    makers, simple = defaultdict(list), [step for step in all_steps(steps) if not step.blocks]
    for step in simple:
        for node in memory.changes(step):
            makers[node].append(step)
    needed, seen = set[Step](), set[Node]()
    leaving = {step: bool(exits(step)) for step in all_steps(steps) if step.blocks}

    def need(pending: list[Step]) -> None:
        while pending:
            if (step := pending.pop()) not in needed:
                needed.add(step)
                fresh = set(memory.uses(step)) - seen
                seen.update(fresh)
                pending += [maker for node in fresh for maker in makers[node]]

    def need_flow(block: Sequence[Step]) -> None:
        for step in block:
            if step.blocks and (leaving[step] or not needed.isdisjoint(all_steps([step]))):
                need([step])
                for inner in step.blocks:
                    need_flow(inner.steps)

    def kept(block: Sequence[Step]) -> list[Step]:
        # Nothing follows a raise, so without it the path would run off the end of its block.
        chosen = (step for step in block if step in needed or step.opcode == "raise")
        return [
            with_blocks(s, [kept(b.steps) for b in s.blocks]) if s.blocks else s for s in chosen
        ]

    need([*filter(is_kept, simple), *(maker for node in wanted for maker in makers[node])])
    count = -1
    while count < len(needed):
        count = len(needed)
        need_flow(steps)
    return kept(steps)


def used_by(steps: Sequence[Step], memory: Memory) -> list[Node]:
    return [node for step in all_steps(steps) for node in memory.uses(step)]


def inherited(steps: Sequence[Step], memory: Memory) -> list[Node]:
    """The variables and the local arrays that the steps may use before they have set them."""
    found: dict[Node, None] = {}
    arrivals: dict[Label, list[set[Node]]] = defaultdict(list)

    def common(paths: Iterable[set[Node] | None]) -> set[Node] | None:
        taken = [path for path in paths if path is not None]
        return set.intersection(*taken) if taken else None

    def run(block: Sequence[Step], start: set[Node]) -> set[Node] | None:
        """What is certain to be set at the block's end, if any path gets there."""
        is_set = set(start)
        for step in block:
            if step.blocks or step.opcode == "raise":
                after = common(run(inner.steps, is_set) for inner in step.blocks)
                if step.opcode == "jump" and after is not None:
                    arrivals[step.options[0]].append(after)
                if step.opcode != "branch":
                    after = common(arrivals[step.options[0]]) if step.opcode == "scope" else None
                if after is None:
                    return None
                is_set = after
            elif step.opcode == "assign":
                is_set.add(step.outputs[0])
            elif step.opcode == "clear":
                is_set.add(Contents(step.inputs[0]))
            else:
                nodes = *memory.uses(step), *memory.changes(step)
                held = [n for n in nodes if isinstance(n, Contents) and n.root in memory.locals]
                recalled: Sequence[Node] = step.inputs if step.opcode == "recall" else ()
                found.update((node, None) for node in chain(recalled, held) if node not in is_set)
        return is_set

    run(steps, set())
    return list(found)
