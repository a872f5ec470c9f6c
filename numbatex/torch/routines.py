"""The forward and the backward pass as functions, each for tensors of one form on one device."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from cuda.bindings import driver as cu
from torch import Tensor

from numbatex.handle import SIMULATED
from numbatex.host import contexts
from numbatex.runtime.adapters import TORCH
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.plans import Cache, Plan, picker
from numbatex.runtime.repeat_code import Code
from numbatex.scatter.grid_passes import Options, Pass
from numbatex.shaders import guards
from numbatex.torch import cpu_routines, padding
from numbatex.torch.spaces import VECTOR_BYTES, OnCpu, OnGpu

#: The names of a pass's methods.
Methods = tuple[str, ...]
Routine = Callable[..., Sequence[Tensor]]
#: The two methods that `Pass.for_both` can replace with one kernel.
_BOTH = "for_image", "for_grid"
_REPEATABLE = "for_image_repeatably"
_address_of = Tensor.data_ptr
_routines = Cache[Routine]()


def _on_cpu(methods: Methods, options: Options, *given: Tensor) -> Sequence[Tensor]:
    space = OnCpu(*given)
    for method in methods:
        getattr(Pass(space, options), method)()
    return space.results


class _OnGpu:
    def __init__(self, methods: Methods, options: Options, device: int) -> None:
        self._methods, self._options, self._device = methods, options, device
        #: Launches belong to one CUDA context, and may need the image to be aligned as it was. With
        #: each plan is the function that picks its results.
        self._plans: dict[tuple[int, int], tuple[Plan, Callable[..., Any]]] = {}

    def __call__(self, *given: Tensor) -> Any:
        addresses = [*map(_address_of, given)]
        found = self._plans.get((cu.cuCtxGetId(None)[1], addresses[0] % VECTOR_BYTES))
        if found is None:
            return self._after_preparing(given)
        return found[1](found[0].play(addresses, internals.current_stream(self._device)))

    def _after_preparing(self, given: Sequence[Tensor]) -> Any:
        if SIMULATED:
            raise TypeError(
                "a tensor in a real GPU's memory cannot be read under NUMBA_ENABLE_CUDASIM=1: "
                "pass tensors that are on the CPU, or unset that variable."
            )
        with contexts.OnDevice(self._device):
            key = cu.cuCtxGetId(None)[1], _address_of(given[0]) % VECTOR_BYTES
            if key not in self._plans:
                space, methods = OnGpu(*given), self._methods
                each = Pass(space, self._options)
                for method in ("for_both",) if methods == _BOTH and each.can_make_both else methods:
                    getattr(each, method)()
                self._plans[key] = space.recorder.finish(), picker(space.results)
            return self(*given)

    def write_play(self, code: Code, names: Sequence[str], image: Tensor) -> Sequence[str]:
        """It gives no results unless the current context has a plan for that image."""
        misalignment = _address_of(image) % VECTOR_BYTES
        if not (found := self._plans.get((cu.cuCtxGetId(None)[1], misalignment))):
            return ()
        guards.require_context(code)
        addresses = [code.let(TORCH.address_code.format(name)) for name in names]
        code.require(f"{addresses[0]} % {VECTOR_BYTES} == {misalignment}")
        stream = code.let(f"{code.constant(internals.current_stream)}({self._device})")
        results: Sequence[str] = found[1](found[0].write_play(code, addresses, stream))
        return results


def write_call(
    code: Code, routine: Routine, names: Sequence[str], image: Tensor, count: int
) -> Sequence[str]:
    """A call like the one just made, as lines of a repeat. It names the ``count`` results."""
    results = routine.write_play(code, names, image) if isinstance(routine, _OnGpu) else ()
    return results or code.unpacked(f"{code.constant(routine)}({', '.join(names)})", count)


def _is_lazy(tensor: Tensor) -> bool:
    """Whether its memory does not hold its values. The gradient of ``sgn`` has no memory at all."""
    return tensor.is_neg() or bool(tensor.numel() and internals.is_zero(tensor))


def _routine_for(methods: Methods, options: Options, *given: Tensor) -> Routine:
    def on_copies(*lazy: Tensor) -> Sequence[Tensor]:
        plain = [tensor.clone() if _is_lazy(tensor) else tensor for tensor in lazy]
        return _routine_for(methods, options, *plain)(*plain)

    if any(map(_is_lazy, given)):
        return on_copies
    forms = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in given]
    device = given[0].get_device()
    if routine := _routines.get(key := (methods, options, device, *forms)):
        return routine
    if device < 0 and cpu_routines.can_run(*given[:2]):
        return _routines.keep(key, cpu_routines.routine(methods, options, given))
    if methods[1:] and methods[0] == _REPEATABLE:
        # Its sums are large, so they are freed before the next result is made.
        first, second = (_routine_for((method,), options, *given) for method in methods)
        return _routines.keep(key, lambda *tensors: [*first(*tensors), *second(*tensors)])
    if device < 0:
        return _routines.keep(key, partial(_on_cpu, methods, options))
    routine = _OnGpu(methods, options, device)
    if padding.is_due(key[:4], *given[:2]):
        routine_for = partial(_routine_for, methods, options)
        routine = padding.Padded(routine, routine_for, has_slopes="for_grid" in methods)
    return _routines.keep(key, routine)


def new_samples(image: Tensor, grid: Tensor, options: Options) -> Tensor:
    return (grid if options.widens else image).new_empty((*image.shape[:2], *grid.shape[1:-1]))


def forward_for(image: Tensor, grid: Tensor, options: Options) -> Routine:
    """A function that takes the image and the grid, and returns a sequence of the one result."""
    if image.numel() and grid.numel():
        return _routine_for(("sample",), options, image, grid)
    return lambda image, grid: [new_samples(image, grid, options)]


def backward_for(given: Sequence[Tensor], options: Options, wanted: Sequence[bool]) -> Routine:
    """A function that takes the image, the grid and the upstream gradient, and returns gradients.

    Those are the ``wanted`` ones of the first two. It is deterministic if PyTorch's deterministic
    mode is on when it is made.
    """
    if not given[2].numel():
        return lambda *tensors: [x.new_zeros(x.shape) for x in compress(tensors, wanted)]
    scatter = _REPEATABLE if internals.wants_determinism() else "for_image"
    return _routine_for(tuple(compress((scatter, "for_grid"), wanted)), options, *given)
