"""A shader and its first two derivatives as operations on arrays, in no framework's terms.

Take the inner product of a cotangent with the shader's results, and differentiate that along up to
two directions. The number is linear in each of these *slots*. An operation is given all of the
slots but one, and returns the gradient by the one that is *open*. With the cotangent open that is
the value or a tangent, and with a direction open it is a gradient or a Hessian's product.

So the derivative of an operation is always another one. It adds a slot, or opens a different one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numbatex.derivatives import operands
from numbatex.derivatives.calls import Call
from numbatex.derivatives.forms import Form
from numbatex.derivatives.members import launched
from numbatex.derivatives.request import Gradients, slope_dtype
from numbatex.shaders.new_arrays import replaced
from numbatex.spec.geometry import Shape

#: The cotangent has arrays for some of the results, and a direction for some of the places.
Slot = Mapping[int, Any]
#: Has the framework run an operation on those operands, and gives its results.
Apply = Callable[["Operation", Sequence[Any]], Sequence[Any]]
_MOST_DIRECTIONS = 2


@dataclass(frozen=True)
class Operation:
    """Its operands are the flattened arguments, and then the arrays of each slot that is filled."""

    form: Form
    #: Those of each slot, the cotangent's first.
    keys: tuple[tuple[int, ...], ...]
    open: int = 0

    @property
    def is_value(self) -> bool:
        return len(self.keys) == 1

    def _filled(self) -> Iterator[tuple[int, int]]:
        """The slot and the key of each operand that follows the arguments."""
        return ((i, key) for i, keys in enumerate(self.keys) if i != self.open for key in keys)

    def _slots(self, given: Sequence[Any]) -> list[dict[int, Any]]:
        slots = [dict.fromkeys(keys) for keys in self.keys]
        for (slot, key), array in zip(self._filled(), given[self.form.count :], strict=True):
            slots[slot][key] = array
        return slots

    def _by_slot(self, by_operand: Slot) -> dict[int | None, dict[int, Any]]:
        """The arguments' are under None."""
        homes = [*((None, place) for place in range(self.form.count)), *self._filled()]
        found: dict[int | None, dict[int, Any]] = {}
        for operand, item in by_operand.items():
            slot, key = homes[operand]
            found.setdefault(slot, {})[key] = item
        return found

    def opened_for(self, operand: int) -> tuple[int, int]:
        """The open slot of the operation that gives an operand's gradient, and its key there."""
        if operand < self.form.count:
            return len(self.keys), operand
        return list(self._filled())[operand - self.form.count]

    def require_linear(self, wanted: Sequence[int]) -> None:
        """In those operands together. It always is in those of one slot."""
        slots = self._by_slot(dict.fromkeys(wanted))
        if len(slots) <= 1 and None not in slots:
            return
        step = self.form.nonlinear_step(wanted) if self.is_value else None
        if step or not self.is_value:
            raise NotImplementedError(
                f"the shader {self.form.family.shader._function.__name__} has no transpose, as it "
                f"is not known to be linear{f' at {step.place}' if step and step.place else ''}. "
                "Use vjp, which takes the point at which to differentiate."
            )

    def results(self, given: Sequence[Any], shape: Shape) -> list[tuple[Shape, np.dtype]]:
        if self.open:
            arrays = [given[place] for place in self.keys[self.open]]
            return [(operands.shape_of(x), slope_dtype(operands.dtype_of(x))) for x in arrays]
        own = self.form.results(given, shape)
        return own if self.is_value else [(own[k][0], slope_dtype(own[k][1])) for k in self.keys[0]]

    def run(
        self,
        given: Sequence[Any],
        shape: Shape,
        count: int | None,
        launch: Callable[..., Any] = launched,
        **where: Any,
    ) -> Sequence[Any]:
        """With a ``count`` of members, the results are ``Batched``, and any operand may be."""
        form, slots = self.form, self._slots(given)
        arguments = replaced(form.nesting, dict(enumerate(given[: form.count])))
        options = form.options._replace(shape=shape)
        call = Call(form.family, arguments, options, count=count, launch=launch, **where)
        directions = [slot for i, slot in enumerate(slots) if i not in (0, self.open)]
        if self.open:
            own, first = slots[0].get(0) if form.result else None, bool(form.result)
            others = [slots[0].get(first + i) for i in range(len(form.outputs))]
            stage = Gradients(self.keys[self.open], None if own is None else call.seed(own), first)
            return call.gradients(stage, own, others, directions)[1]
        if directions:
            found = call.tangents(directions)
        else:
            found = launch(form.shader, arguments, options, count, **where)
        return [(found if isinstance(found, tuple) else (found,))[key] for key in self.keys[0]]

    def _applied(self, given: Sequence[Any], slots: Sequence[Slot], open: int, apply: Apply) -> Any:
        if len(slots) - 1 > _MOST_DIRECTIONS:
            raise NotImplementedError(
                f"the shader {self.form.family.shader._function.__name__} has first and second "
                "derivatives, and this is a third."
            )
        arrays = [array for i, slot in enumerate(slots) if i != open for array in slot.values()]
        operation = Operation(self.form, tuple(map(tuple, slots)), open)
        return apply(operation, [*given[: self.form.count], *arrays])

    def pulled_back(
        self, given: Sequence[Any], cotangents: Slot, wanted: Sequence[int], apply: Apply
    ) -> dict[int, Any]:
        """The gradient of each wanted operand. ``cotangents`` has those of some of the results."""
        slots, found = self._slots(given), dict[int, Any]()
        slots[self.open] = {self.keys[self.open][i]: array for i, array in cotangents.items()}
        for slot, operand_at in self._by_slot({operand: operand for operand in wanted}).items():
            open = len(slots) if slot is None else slot
            opened = [*slots[:open], operand_at, *slots[open + 1 :]]
            found.update(zip(operand_at.values(), self._applied(given, opened, open, apply)))
        return found

    def pushed_forward(self, given: Sequence[Any], tangents: Slot, apply: Apply) -> list[Any]:
        """The tangent of each result. ``tangents`` has those of some of the operands."""
        slots, terms = self._slots(given), []
        for slot, changes in self._by_slot(tangents).items():
            changed = len(slots) if slot is None else slot
            filled = [*slots[:changed], changes, *slots[changed + 1 :]]
            terms.append(self._applied(given, filled, self.open, apply))
        return [sum(rest, first) for first, *rest in zip(*terms)]


def value_of(form: Form) -> Operation:
    return Operation(form, (tuple(range(bool(form.result) + len(form.outputs))),))
