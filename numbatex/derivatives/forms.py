"""A shader's program for one form of call, kept as it was when a framework first saw that call.

A backward pass or a compiled graph runs later, by which time a global may have changed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from numbatex.derivatives import operands
from numbatex.derivatives.calls import kept_axes, stored_as
from numbatex.derivatives.elements import lift_for_derivatives, settled_types
from numbatex.derivatives.family import Family
from numbatex.handle import SIMULATED, Closable, Handle, not_an_argument
from numbatex.ir.printer import printed
from numbatex.ir.program import Step
from numbatex.lifting.results import Element, Types
from numbatex.runtime.plans import Cache
from numbatex.shaders import outputs, reductions
from numbatex.shaders.new_arrays import Output, replaced
from numbatex.shaders.outputs import Options, flattened
from numbatex.shaders.shader import Shader
from numbatex.shaders.sources import Derived
from numbatex.shaders.specialisations import Specialisations
from numbatex.spec.geometry import Shape


def _kernels(shader: Shader, on_gpu: bool) -> Specialisations:
    if on_gpu and not SIMULATED:
        from numbatex.shaders.kernels import ShaderKernels

        return ShaderKernels(shader._source, shader._settings)
    from numbatex.shaders.cpu_kernels import CpuKernels

    return CpuKernels(shader._source, shader._settings)


def _kind(given: Any) -> Any:
    """All of an argument that decides the program, but for any extents."""
    if isinstance(given, tuple):
        return type(given), *map(_kind, given)
    if isinstance(given, Handle):
        return given._description
    if isinstance(given, Closable):
        raise TypeError(not_an_argument(given))
    if operands.is_array(given):
        return isinstance(given, Output), operands.seen_dtype(given), len(given.shape)
    if not isinstance(given, operands.NUMBER | np.bool_):
        raise outputs.not_an_argument(type(given))
    return np.asarray(given).dtype


def _type(dialect: Any, given: Any) -> Any:
    if isinstance(given, tuple):
        named = type(given) if hasattr(given, "_fields") else None
        return dialect.types.BaseTuple.from_types([_type(dialect, x) for x in given], named)
    if isinstance(given, Handle):
        return dialect.handle_type(given._description)
    if operands.is_array(given):
        element = dialect.scalar_type(operands.seen_dtype(given))
        return dialect.types.Array(element, len(given.shape), "A")
    return dialect.scalar_type(_kind(given))


def _in_memory(leaves: Sequence[Any]) -> Iterator[tuple[int, Shape]]:
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, Handle) or operands.is_array(leaf):
            yield place, tuple(getattr(leaf, "shape", ()))


def _as_kept(
    element: Element, kernels: Specialisations, rank: int, types: Types, *_: Any
) -> Element:
    settled = settled_types(kernels.dialect, element.program, types)
    return replace(element, types=settled, is_current=lambda: True)


class Form:
    def __init__(
        self, shader: Shader, arguments: tuple[object, ...], options: Options, on_gpu: bool
    ) -> None:
        kernels, leaves = _kernels(shader, on_gpu), tuple(flattened(arguments))
        types = tuple(_type(kernels.dialect, given) for given in arguments)
        memory, rank = dict(_in_memory(leaves)), len(options.shape)
        call = rank, types, stored_as(options.dtype, options.reduce), list(memory.values())
        self._element = element = kernels.lifted(*call)
        self._marked = lift_for_derivatives(kernels, *call)
        self.family = Family(shader, self._marked)
        source = Derived(shader._function, self.family.parameters, partial(_as_kept, element))
        #: It has the function's effects too.
        self.shader = Shader(source, shader._settings)
        #: The arguments' tuples, with None for each leaf.
        self.nesting = replaced(arguments, dict.fromkeys(range(len(leaves))))
        self.options, self.kept = options._replace(shape=None), kept_axes(options, rank)
        self.outputs = tuple(i for i, leaf in enumerate(leaves) if isinstance(leaf, Output))
        uses = zip(memory, element.uses)
        self.written = tuple(i for i, use in uses if use.writes and i not in self.outputs)
        self.count = len(leaves)
        #: What ``replays`` has noted of its operations.
        self.replays = Cache[Any]()
        ones, result = options._replace(shape=(1,) * rank), element.result
        if options.reduce:
            reduction = reductions.reduction(ones, ones.shape, result, call[2])
            new = result and reductions.new_array(reduction, result, ones)
        else:
            new = outputs.new_array(outputs.new_shape(ones), result, ones)
        #: The last axes and the dtype of the function's own result.
        self.result = (new[0][len(self.kept) :], np.dtype(new[1])) if new else None

    @cached_property
    def text(self) -> str | None:
        """All that decides its results and their derivatives, unless some of that is unseen."""
        if self._marked.calls_unseen:
            return None
        programs = [printed(one.program, with_lines=False) for one in (self._element, self._marked)]
        return repr((programs, self._marked.fixed_extents, self.options, self.shader._settings))

    def nonlinear_step(self, places: Sequence[int]) -> Step | None:
        from numbatex.derivatives.linearity import first_nonlinear

        return first_nonlinear(self._marked.program, places, self.outputs)

    def is_current(self) -> bool:
        """Whether all that the function read from outside itself is as it was."""
        return self._element.is_current()

    def serves(self, leaves: Sequence[Any]) -> bool:
        element = self._element
        shapes = [shape for _, shape in _in_memory(leaves)] if element.fixed_extents else []
        return element.suits(shapes) and element.is_current()

    def results(self, leaves: Sequence[Any], shape: Shape) -> list[tuple[Shape, np.dtype]]:
        """The shape and the dtype of each. Extents may be a compiler's symbols."""
        kept = tuple(shape[axis] for axis in self.kept)
        own = [((*kept, *self.result[0]), self.result[1])] if self.result else []
        return own + [(leaves[place].shape, leaves[place].dtype) for place in self.outputs]


def form_of(shader: Shader, arguments: tuple[object, ...], options: Options, on_gpu: bool) -> Form:
    key = (
        _kind(arguments),
        options._replace(shape=len(options.shape), dtype=str(options.dtype)),
        on_gpu,
    )
    if shader._forms is None:
        shader._forms = Cache[list[Form]]()
    leaves, known = tuple(flattened(arguments)), shader._forms.get(key, ())
    found: Form | None = next((form for form in known if form.serves(leaves)), None)
    if found is None:
        found = Form(shader, arguments, options, on_gpu)
        current = (form for form in known if form.is_current())
        shader._forms.keep(key, [found, *current])
    return found
