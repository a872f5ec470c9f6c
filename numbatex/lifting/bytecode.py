"""A function's bytecode as blocks of Numba's untyped IR, and the shape of the flow between them."""

import functools
import graphlib
import inspect
from collections import Counter, defaultdict
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any

from numba.core import analysis, bytecode, errors, interpreter, ir

from numbatex.errors import KernelMisuseError

__all__ = ["Body", "GlobalName", "body_of", "ir"]


@dataclass(frozen=True)
class GlobalName:
    """Stands for a global's value, so that one reading of the code serves whatever it holds."""

    name: str


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, function: Any) -> Any:
        """Numba's peepholes turn ``(*a, *b)`` into ``a + b``, which a texel takes for a sum."""
        return function

    def _remove_unused_temporaries(self) -> None:
        """Numba's version loses the value of ``(x := y)``, whose temporary is used twice."""
        names = [v.name for s in self.current_block.body for v in s.list_vars() if v.is_temp]
        if max(Counter(names).values(), default=0) <= 2:
            super()._remove_unused_temporaries()

    def get(self, name: str) -> Any:
        """In a loop or an inner function, a variable may be read on a line before it is set."""
        try:
            return super().get(name)
        except errors.NotDefinedError:
            return self.current_scope.define(name, self.loc)


def _join_long_headers(blocks: dict[int, Any]) -> None:
    """A long ``for`` loop starts with a prefix for its jump, which Numba makes a block of."""
    targets = Counter(label for b in blocks.values() for label in b.terminator.get_targets())
    for label, block in list(blocks.items()):
        if len(block.body) == 1 and isinstance(end := block.terminator, ir.Jump):
            is_header = end.target in blocks and any(blocks[end.target].find_exprs("iternext"))
            if is_header and targets[end.target] == 1:
                blocks[label] = blocks.pop(end.target)


def _read(code: CodeType) -> tuple[inspect.Signature, dict[int, Any]]:
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise KernelMisuseError("a shader cannot use a generator. Write a for loop.")
    if code.co_exceptiontable:
        raise KernelMisuseError("a shader cannot use try, with or a comprehension.")
    names = {name: GlobalName(name) for name in code.co_names} | {"__name__": "shader"}
    blank = FunctionType(code, names, None, None, tuple(CellType() for _ in code.co_freevars))
    try:
        identity = bytecode.FunctionIdentity.from_function(blank)
        blocks = _Interpreter(identity).interpret(bytecode.ByteCode(identity)).blocks
    except (errors.NumbaError, errors.UnsupportedBytecodeError, NotImplementedError) as error:
        reason = str(error).strip().partition("\n")[0].partition(" Raised from")[0]
        raise KernelMisuseError(f"Numba cannot read this function's bytecode: {reason}") from None
    _join_long_headers(blocks)
    return inspect.signature(blank), blocks


class Body:
    """Each block has one place in a nest of scopes and loops, by Ramsey's method.

    A block that several jumps reach follows the block that dominates it. One that leaves a loop
    follows that loop. Any other stands where its only jump is.
    """

    def __init__(self, code: CodeType) -> None:
        self.signature, self.blocks = _read(code)
        graph = analysis.compute_cfg_from_blocks(self.blocks)
        self.entry: int = graph.entry_point()
        self._uses = analysis.compute_use_defs(self.blocks)
        live = analysis.compute_live_map(graph, self.blocks, self._uses.usemap, self._uses.defmap)
        #: By block, the names that may still be read. An inner function can always read a cell.
        self.live = {label: sorted({*names, *code.co_cellvars}) for label, names in live.items()}
        #: By header, the blocks of each loop.
        self.loops: dict[int, set[int]] = {h: set(loop.body) for h, loop in graph.loops().items()}
        self.after_block: dict[int, list[int]] = defaultdict(list)
        self.after_loop: dict[int, list[int]] = defaultdict(list)
        sources: dict[int, list[int]] = {label: [] for label in sorted(graph.nodes())}
        for label in sources:
            for target in self.blocks[label].terminator.get_targets():
                if label not in self.loops.get(target, ()):
                    sources[target].append(label)
        # Numba's own order can put a block ahead of one that jumps forward to it.
        order = list(graphlib.TopologicalSorter(sources).static_order())
        self._place_blocks(order, sources, graph.immediate_dominators())
        #: The temporaries that hold the new value in ``a[i] += v`` and its like.
        self.updates = {name for block in self.blocks.values() for name in _updates_in(block)}
        #: By block, the ``raise`` that it leads to if it can never return.
        self.doomed = self._doomed_blocks(order)

    def _place_blocks(
        self, order: list[int], sources: dict[int, list[int]], dominator: dict[int, int]
    ) -> None:
        for label in order:
            parent = dominator[label]
            left = [h for h, inner in self.loops.items() if parent in inner and label not in inner]
            if left:
                self.after_loop[max(left, key=lambda h: len(self.loops[h]))].append(label)
            elif len(sources[label]) > 1:
                self.after_block[parent].append(label)

    def _doomed_blocks(self, order: list[int]) -> dict[int, Any]:
        doomed: dict[int, Any] = {}
        for label in reversed(order):
            end = self.blocks[label].terminator
            targets = end.get_targets()
            if isinstance(end, ir.Raise):
                doomed[label] = end
            elif targets and all(target in doomed for target in targets):
                doomed[label] = doomed[targets[0]]
        return doomed

    def assigned_in(self, header: int) -> set[str]:
        return {name for label in self.loops[header] for name in self._uses.defmap[label]}

    def iterator_of(self, header: int) -> str | None:
        """The variable that a ``for`` loop advances."""
        advances = next(self.blocks[header].find_exprs("iternext"), None)
        return None if advances is None else str(advances.value.name)

    def origin(self, variable: Any) -> Any:
        """The expression that a temporary comes from, past any copies and calls."""
        assignments = (s for block in self.blocks.values() for s in block.find_insts(ir.Assign))
        value = next((s.value for s in assignments if s.target.name == variable.name), None)
        if getattr(value, "op", None) == "call":
            return self.origin(value.func)  # type: ignore[union-attr]
        return self.origin(value) if isinstance(value, ir.Var) and value.is_temp else value


def _updates_in(block: Any) -> set[str]:
    stored = {s.value.name for s in block.find_insts((ir.SetItem, ir.SetAttr)) if s.value.is_temp}
    assignments = block.find_insts(ir.Assign)
    return stored & {
        s.target.name for s in assignments if getattr(s.value, "op", None) == "inplace_binop"
    }


@functools.lru_cache(maxsize=256)
def _body_of(code: CodeType, file: str) -> Body:
    return Body(code)


def body_of(code: CodeType) -> Body:
    return _body_of(code, code.co_filename)  # Code from two files can compare equal.
