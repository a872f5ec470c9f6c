"""Compiling a shader's function, and the plain functions that it calls, under a shader's rules."""

import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import cuda
from numba.core import types
from numba.core.errors import TypingError
from numba.cuda.core import errors

from numbatex.compilers.dialect import Dialect
from numbatex.compilers.folding import Folder, NotConstantError
from numbatex.ir.program import all_steps
from numbatex.rules.operations import FUNCTIONS
from numbatex.shaders import arithmetic, weak
from numbatex.shaders.arithmetic import with_shader_rules
from numbatex.shaders.outputs import Result
from numbatex.shaders.target import Target
from numbatex.shaders.weak import Weak, weakened

#: The steps that wait for memory.
_READS = ("tex", "gather", "surface_read", "array_load")
#: A loop is taken to run this many times.
_LOOP_ROUNDS = 16
#: The groups of ``numba.cuda``'s functions that a shader may call on the CPU.
_GROUPS = "atomic", "local"
_compilation_of: weakref.WeakKeyDictionary[Any, "weakref.ref[Compilation]"]
_compilation_of = weakref.WeakKeyDictionary()


class Compilation:
    """One shader's functions. Each is a copy, so its other callers are not affected."""

    def __init__(self, target: Target, double: bool, fastmath: bool) -> None:
        self.target, self.double, self.fastmath = target, double, fastmath
        self.dialect = target.dialect
        with self.dialect.module("core.compiler_lock").global_compiler_lock:
            _register(target)
        self._dispatchers: dict[Any, Any] = {}
        #: By function and argument types: about how many reads of memory one call makes.
        self.reads: dict[tuple[Any, ...], int] = {}
        #: The first place in the user's code that has a float64 value.
        self.first_double: Any = None

    def adopted(self, function: Any) -> Any:
        defaults = weakened(function.__defaults__)
        copy = FunctionType(
            function.__code__, function.__globals__, None, defaults, function.__closure__
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        _compilation_of[copy] = weakref.ref(self)
        return copy

    def compiled(self, function: Any) -> Any:
        """A device function for a plain Python one. One of numbatex's stays as it is."""
        if function in FUNCTIONS:
            return function
        if function not in self._dispatchers:
            self._dispatchers[function] = self.target.device_function(
                self.adopted(function), self.fastmath
            )
        return self._dispatchers[function]

    def is_ours(self, dispatcher: Any) -> bool:
        return dispatcher.py_func in _compilation_of

    def result_of(self, function: Any, arguments: tuple[Any, ...]) -> tuple[Result | None, int]:
        """What the function returns for those types, and about how many reads it makes."""
        dispatcher = self.compiled(function)
        returned = self.target.return_type(dispatcher, arguments)
        reads = self.reads[dispatcher.py_func, arguments]
        if returned == types.none:
            return None, reads
        items = list(returned) if isinstance(returned, types.BaseTuple) else [returned]
        if not items or not all(isinstance(i, types.Number | types.Boolean | Weak) for i in items):
            raise errors.TypingError(
                "a shader returns a number, a texel or a tuple of numbers on every path, or else "
                f"nothing on every path. This one returns {returned}.",
                loc=self.dialect.module("core.ir").Loc(
                    function.__code__.co_filename, function.__code__.co_firstlineno
                ),
            )
        context = self.context(dispatcher.typingctx)
        common = context.unify_types(*map(types.unliteral, items))
        if isinstance(common, Weak):
            common = common.double if self.double else common.single
        channels = len(items) if isinstance(returned, types.BaseTuple) else None
        return Result(np.dtype(self.dialect.dtype_of(common)), channels), reads

    def context(self, numbas: Any) -> Any:
        settings = {"dialect": self.dialect, "double": self.double, "fastmath": self.fastmath}
        return with_shader_rules(numbas, **settings, compiled=self.compiled, is_ours=self.is_ours)


class _Pass:
    """A rewrite for either compiler, which leaves every function but a shader's alone."""

    def __init__(self, state: Any) -> None:
        # An inner function has no identity. It is rewritten later, as part of the outer one.
        found = hasattr(state, "func_id") and _compilation_of.get(state.func_id.func)
        self.state, self.compilation, self._done = state, found() if found else None, False

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        if self.compilation is not None and not self._done:
            self._done = True
            self.ir, self.ir_utils = map(
                self.compilation.dialect.module, ("core.ir", "core.ir_utils")
            )
            self.edit(self.compilation, function)
            function._definitions = self.ir_utils.build_definitions(function.blocks)
        return False  # The function was edited in place, and needs no second visit.

    def edit(self, compilation: Compilation, function: Any) -> None:
        raise NotImplementedError

    def assignments(self, function: Any) -> Iterator[tuple[Any, Any]]:
        for block in function.blocks.values():
            for statement in list(block.find_insts(self.ir.Assign)):
                yield block, statement


class _MarkLiteralsAndHelpers(_Pass):
    def edit(self, compilation: Compilation, function: Any) -> None:
        folder, edits = Folder(compilation.dialect, function), []
        self._replace_cuda_functions(compilation.target, folder, function)
        for _, statement in self.assignments(function):
            try:
                value = self._constant(folder, statement.value)
            except NotConstantError:
                continue
            new = compilation.compiled(value) if self._is_plain(value) else weakened(value)
            if compilation.dialect.is_cpu and hasattr(value, "forall"):  # It is a device function.
                new = compilation.compiled(value.py_func)
            if new is not value:
                edits.append((statement, new))
        for statement, new in edits:
            statement.value = self.ir.Global("constant", new, statement.loc)
        self.state.typingctx = compilation.context(self.state.typingctx)

    def _replace_cuda_functions(self, target: Target, folder: Folder, function: Any) -> None:
        """Both attributes of a name such as ``cuda.atomic.add`` must go, as neither has a type."""
        # The simulator's module lacks both groups, so they are known by their names too.
        edits, by_variable = [], dict[str, str]()
        by_identity = {id(getattr(cuda, name)): name for name in _GROUPS if hasattr(cuda, name)}
        for _, statement in self.assignments(function) if target.dialect.is_cpu else ():
            if getattr(node := statement.value, "op", None) == "getattr":
                with suppress(NotConstantError):
                    group = by_variable.get(node.value.name)
                    if group := group or by_identity.get(id(folder.value(node.value))):
                        edits.append((statement, target.replacement(group, node.attr, node.loc)))
                    elif node.attr in _GROUPS and folder.value(node.value) is cuda:
                        by_variable[statement.target.name] = node.attr
                        edits.append((statement, None))
        for statement, new in edits:
            statement.value = self.ir.Global("replacement", new, statement.loc)

    def _constant(self, folder: Folder, node: Any) -> Any:
        if isinstance(node, self.ir.Const | self.ir.Global | self.ir.FreeVar):
            return node.value
        operation = getattr(node, "op", None)
        if operation == "getattr" and isinstance(owner := folder.value(node.value), ModuleType):
            return getattr(owner, node.attr, None)
        converts = operation == "call" and len(node.args) == 1 and folder.value(node.func) is float
        if converts and isinstance(text := folder.value(node.args[0]), str):
            return float(text)  # This is how float("inf") is written.
        raise NotConstantError

    def _is_plain(self, value: object) -> bool:
        if not isinstance(value, FunctionType):
            return False
        try:
            self.state.typingctx.resolve_value_type(value)
        except (ValueError, TypingError, errors.TypingError):
            return True
        return False


class _ApplyDecisions(_Pass):
    """Makes the IR say what the typing context has decided, and takes notes for the frame."""

    def edit(self, compilation: Compilation, function: Any) -> None:
        state, reads = self.state, 0
        loops = self.ir_utils.compute_cfg_from_blocks(function.blocks).loops().values()
        looped = {id(function.blocks[label]) for loop in loops for label in loop.body}
        for block, statement in self.assignments(function):
            node = statement.value
            found = state.calltypes.get(node) if isinstance(node, self.ir.Expr) else None
            if found is not None:
                reads += self._apply(compilation, block, statement, found) * (
                    _LOOP_ROUNDS if id(block) in looped else 1
                )
            is_double = state.typemap[statement.target.name] in (types.float64, types.complex128)
            if is_double and compilation.first_double is None:
                compilation.first_double = statement.loc
        compilation.reads[state.func_id.func, tuple(state.args)] = reads

    def _apply(self, compilation: Compilation, block: Any, statement: Any, found: Any) -> int:
        """Returns the statement's count of reads."""
        node, typemap = statement.value, self.state.typemap
        callee = typemap[node.func.name] if node.op == "call" else None
        function: Any = getattr(callee, "typing_key", None)
        if isinstance(callee, types.Dispatcher):
            return compilation.reads.get((callee.dispatcher.py_func, tuple(found.args)), 1)
        if "getitem" in node.op:
            return int(not isinstance(found.args[0], types.BaseTuple))
        if isinstance(found.return_type, Weak) and node.op in (
            "call",
            "binop",
            "inplace_binop",
            "unary",
        ):
            statement.value = self.ir.Global(
                "constant", weakened(found.return_type.value), node.loc
            )
        elif (other := self.state.typingctx.substitute(callee, found.args)) is not None:
            node.func = block.scope.redefine("$numbatex_substitute", node.loc)
            typemap[node.func.name] = self.state.typingctx.resolve_value_type(other)
            definition = self.ir.Assign(
                self.ir.Global("substitute", other, node.loc), node.func, node.loc
            )
            block.body.insert(
                next(i for i, s in enumerate(block.body) if s is statement), definition
            )
        elif (operation := FUNCTIONS.get(function)) is not None:
            constant = (name in operation.constants for name in operation.parameters)
            program = operation.trace(tuple(map(compilation.dialect.kind_of, found.args, constant)))
            # An array's taps appear on two paths, and cost about half as much as fetches.
            steps = [step.opcode for step in all_steps(program.steps) if step.opcode in _READS]
            return len(steps) - 3 * steps.count("array_load") // 4
        return 0


@cache
def _register(target: Target) -> None:
    weak.register(target)
    arithmetic.register(target)
    target.refresh()
    rewrites = target.dialect.module("core.rewrites")
    for stage, kind in (("before", _MarkLiteralsAndHelpers), ("after", _ApplyDecisions)):
        rewrite = type(kind.__name__, (kind, rewrites.Rewrite), {})
        rewrites.register_rewrite(f"{stage}-inference")(rewrite)


_COLOURS = re.compile(r"\x1b\[\d+m")
_PREAMBLE = re.compile(r"^Failed in .* pipeline.*\n", re.M)
_OUR_REFUSAL = re.compile(r"raised a specific error:\s+\w+: (.*)\n.*raised from .*numbatex")


@contextmanager
def with_readable_errors(name: str, dialect: Dialect) -> Iterator[None]:
    """Put what is wrong first, and the user's line after it, ahead of Numba's own account."""
    try:
        yield
    except (TypingError, errors.TypingError) as error:
        account = _PREAMBLE.sub("", _COLOURS.sub("", str(error))).strip()
        ours = _OUR_REFUSAL.search(account)
        first = ours[1] if ours else account.partition("\n")[0]
        place = re.search(r'^\s*(File ".*", line \d+:\n(?:.+\n?)*)', account, re.M)
        where = place[1].rstrip() if place else ""
        readable = dialect.module("core.errors").TypingError("")
        readable.patch_message(
            f"{first}\n\n{where}\n\nThe shader {name} does not compile. Numba says:\n{account}"
        )
        raise readable from None
