"""The forward and the backward pass as functions, each for tensors of one form on one device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from cuda.bindings import driver as cu
from torch import Tensor

from numbatex.handle import SIMULATED
from numbatex.host import contexts
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.plans import Cache, Plan, picker
from numbatex.scatter.grid_passes import Options, Pass
from numbatex.torch import cpu_routines
from numbatex.torch.spaces import VECTOR_BYTES, OnCpu, OnGpu

#: The names of a pass's methods.
Methods = tuple[str, ...]
Routine = Callable[..., Sequence[Tensor]]
Gradients = tuple[Tensor | None, Tensor | None]
#: The two methods that `Pass.for_both` can replace with one kernel.
_BOTH = "for_image", "for_grid"
_REPEATABLE = "for_image_repeatably"
_address_of = Tensor.data_ptr
_routines = Cache[Routine]()


class _Runner:
    def __init__(self, methods: Methods, options: Options, device: int) -> None:
        self._methods, self._options, self._device = methods, options, device
        #: Launches belong to one CUDA context, and may need the image to be aligned as it was. With
        #: each plan is the function that picks its results.
        self._plans: dict[tuple[int, int], tuple[Plan, Callable[..., Any]]] = {}

    def on_cpu(self, *given: Tensor) -> Sequence[Tensor]:
        space = OnCpu(*given)
        for method in self._methods:
            getattr(Pass(space, self._options), method)()
        return space.results

    def on_gpu(self, *given: Tensor) -> Any:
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
            return self.on_gpu(*given)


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
    runner = _Runner(methods, options, device)
    return _routines.keep(key, runner.on_cpu if device < 0 else runner.on_gpu)


def new_samples(image: Tensor, grid: Tensor, options: Options) -> Tensor:
    return (grid if options.widens else image).new_empty((*image.shape[:2], *grid.shape[1:-1]))


def forward_for(image: Tensor, grid: Tensor, options: Options) -> Routine:
    """A function that takes the image and the grid, and returns a sequence of the one result."""
    if image.numel() and grid.numel():
        return _routine_for(("sample",), options, image, grid)
    return lambda image, grid: [new_samples(image, grid, options)]


def backward_for(
    given: Sequence[Tensor], options: Options, for_image: bool, for_grid: bool
) -> Callable[[Tensor, Tensor, Tensor], Gradients]:
    """A function that takes the image, the grid and the upstream gradient, and returns gradients.

    It is deterministic if PyTorch's deterministic mode is on when it is made.
    """
    image, grid, gradient = given
    has_sums = for_image and gradient.numel() > 0
    has_slopes = for_grid and gradient.numel() > 0 and options.mode != "nearest"
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    scatter = _REPEATABLE if is_deterministic else "for_image"
    wanted = (scatter, has_sums), ("for_grid", has_slopes)
    methods = tuple(method for method, is_wanted in wanted if is_wanted)
    routine, is_half = _routine_for(methods, options, image, grid, gradient), image.itemsize == 2

    def backward(image: Tensor, grid: Tensor, gradient: Tensor) -> Gradients:
        results = routine(image, grid, gradient)
        by_image = by_grid = None
        if has_sums:
            by_image = results[0].to(image.dtype) if is_half else results[0]
        elif for_image:
            by_image = image.new_zeros(image.shape)
        if for_grid:
            by_grid = results[-1] if has_slopes else grid.new_zeros(grid.shape)
        return by_image, by_grid

    return backward
