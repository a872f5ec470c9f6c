"""The plan of a sweep on a GPU: one temporary, the sweep itself, and its last passes."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from numbatex.launch.arguments import ArrayForm, Form, TupleForm, flattened, value_count
from numbatex.launch.queueing import Queue
from numbatex.lifting.results import Element
from numbatex.runtime.adapters import OTHER
from numbatex.runtime.adapters.base import ALIGNMENT
from numbatex.runtime.plans import Address, Launch, Plan, Recorder, Slot
from numbatex.runtime.views import DeviceView
from numbatex.shaders import gpu_memory, sums, sweeps
from numbatex.shaders.outlines import Outline
from numbatex.shaders.outputs import Options
from numbatex.shaders.reductions import Reduction
from numbatex.shaders.settings import Settings
from numbatex.shaders.sweeps import Load, Sizes, Sweep
from numbatex.spec.geometry import Shape


class Shader(Protocol):
    """What this needs of a ``GpuShader``."""

    def planned(
        self, given: tuple[object, ...], out: Any, options: Options
    ) -> tuple[Plan, list[Any]]: ...

    def is_double(self, element: Element) -> bool: ...

    def sweep(
        self,
        found: Outline | None,
        sweep: Sweep,
        shape: Shape,
        sizes: Sizes,
        outs: Sequence[Form],
        forms: Sequence[Form],
    ) -> Launch: ...


def _partial_total(at: Any, totals: Any) -> Any:
    return totals[at]


_SECOND_STAGE = _partial_total, Settings(True, None, False, True, reads=1)


def _form_of(view: DeviceView) -> ArrayForm:
    return ArrayForm(
        OTHER, view.dtype, view.shape, view.strides, view.pointer % ALIGNMENT, None, False
    )


def _with_leaves(forms: Sequence[Form], leaves: Iterator[Form]) -> list[Form]:
    return [
        form._replace(items=tuple(_with_leaves(form.items, leaves)))
        if isinstance(form, TupleForm)
        else next(leaves)
        for form in forms
    ]


def _view_of(form: Form, slot: Slot) -> DeviceView:
    assert isinstance(form, ArrayForm)
    return DeviceView(Address.of(slot, form.misalignment), form.shape, form.strides, form.dtype)


def _temporaries(
    recorder: Recorder, queue: Queue, found: sums.Sums | None, partial_shape: Shape, dtype: np.dtype
) -> list[DeviceView]:
    """The totals, exponents and remainders, which start as zeros, and then the partial totals."""
    exponents = found.numbers if found and found.adding.in_integers else 0
    forms: list[tuple[Shape, np.dtype]] = [
        ((found.entries if found else 0,), np.dtype(np.float64)),
        ((exponents,), np.dtype(np.int32)),
        ((found.remainders if found else 0,), np.dtype(np.float64)),
        (partial_shape, dtype),
    ]
    sizes = (math.prod(shape) * kind.itemsize for shape, kind in forms)
    starts = [0, *itertools.accumulate(size + -size % ALIGNMENT for size in sizes)]
    address = Address.of(recorder.step(gpu_memory.Temporary(queue, starts[-1], starts[-2])))
    return [DeviceView.packed(address + start, *form) for start, form in zip(starts, forms)]


def _second_stage(
    shader: Shader, reduction: Reduction, totals: DeviceView, out: DeviceView
) -> Launch:
    """One block for each total combines its rows."""
    rows = reduction._replace(axes=(0,), row=(*reduction.row, 1))
    sweep, sizes = sweeps.on_gpu(totals.shape, Load(), rows, None, most_blocks=1)
    if sweep.combining and reduction.operation == "mean":
        sweep = sweep._replace(combining=sweep.combining._replace(divides=True))
    target = out[(None, *(slice(None),) * out.ndim, None)]
    sizes = sizes._replace(divisor=reduction.elements)
    return shader.sweep(None, sweep, totals.shape, sizes, [_form_of(target)], [_form_of(totals)])


def planned(
    shader: Shader,
    helper: Callable[[Any, Settings], Shader],
    found: Outline,
    queue: Queue,
    outs: list[Form],
    forms: list[Form],
) -> Plan:
    """``helper`` gives one of the library's own shaders."""
    reduction, summed, leaves = found.reduction, found.sums, list(flattened(forms))
    if reduction and 0 in reduction.row:
        return Plan([])
    recorder = Recorder(len(outs) + sum(map(value_count, leaves)))
    slots = iter(recorder.given[len(outs) :])
    values: list[list[Any]] = [list(itertools.islice(slots, value_count(f))) for f in leaves]
    adding, terms = (summed.adding, summed.terms) if summed else (None, 0)
    stores = len(found.written) > (len(summed.arrays) if summed else 0)
    scatters = summed is not None and not summed.is_fixed
    element, is_double = found.element, shader.is_double(found.element)
    load = Load(element.reads, terms, stores, is_double, scatters, element.follows_field)
    sweep, sizes = sweeps.on_gpu(found.shape, load, reduction, adding)
    rows = sweeps.pieces(sizes, reduction) if reduction and found.has_work else 0
    row, dtype = (reduction.row, reduction.dtype) if reduction else ((), np.dtype(np.uint8))
    temporaries = _temporaries(recorder, queue, summed, (rows, *row), dtype)
    totals, exponents, remainders, partials = temporaries
    own, last_passes = [partials] if reduction else [], []
    for array in summed.arrays if summed else ():
        target, noted = _view_of(leaves[array.place], values[array.place][0]), exponents
        last_passes += sums.last_passes(array, target, totals, noted if noted.nbytes else None)
        phantom = sums.phantom(array, totals)
        leaves[array.place], values[array.place] = _form_of(phantom), [phantom.pointer]
    if summed:
        own, sizes = [*own, totals, exponents], sizes._replace(sharing=summed.sharing)
        own += [remainders, *sums.twins(summed, remainders)] if summed.carried else []
    filled = [] if reduction else outs
    written = [*filled, *map(_form_of, own)]
    everything = [*recorder.given[: len(filled)], *(view.pointer for view in own)]
    everything += itertools.chain(*values)
    forms = _with_leaves(forms, iter(leaves))
    for is_final in ([0, 1] if exponents.nbytes else [1]) if found.has_work else []:
        sizes = sizes._replace(sharing=sizes.sharing._replace(is_final=is_final))
        launch = shader.sweep(found, sweep, found.shape, sizes, written, forms)
        recorder.launch([launch], everything)
    for given in last_passes:
        finish = helper(*sums.finishing(bool(exponents.nbytes)))
        plan, numbers = finish.planned(given, None, Options((given[1].shape[1],), None, None))
        recorder.launch(plan.launches, numbers)
    if reduction:
        out = _view_of(outs[0], recorder.given[0])
        launch = _second_stage(helper(*_SECOND_STAGE), reduction, partials, out)
        recorder.launch([launch], [out.pointer, partials.pointer])
    return recorder.finish()
