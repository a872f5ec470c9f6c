"""The forward and the backward pass as functions, each for tensors of one form on one device."""

import itertools
from collections.abc import Callable, Sequence

import torch
from cuda.bindings import driver as cu
from torch import Tensor

from numbatex.handle import SIMULATED
from numbatex.host import contexts
from numbatex.runtime.adapters.torch_internals import internals
from numbatex.runtime.plans import Cache, Plan
from numbatex.scatter.grid_passes import Options, Pass
from numbatex.torch import cpu_routines
from numbatex.torch.spaces import VECTOR_BYTES, OnCpu, OnGpu

#: The names of a pass's methods.
Methods = tuple[str, ...]
Routine = Callable[..., list[Tensor]]
Gradients = tuple[Tensor | None, Tensor | None]
#: The two methods that `Pass.for_both` can replace with one kernel.
_SEPARATE = "for_image", "for_grid"
_REPEATABLE = "for_image_repeatably"
_address_of = Tensor.data_ptr
_routines = Cache[Routine]()


def _key_for(addresses: list[int]) -> tuple[int, ...]:
    """Launches belong to one CUDA context, and may load vectors that have to be aligned."""
    return cu.cuCtxGetId(None)[1], *[address % VECTOR_BYTES for address in addresses]


class _Runner:
    def __init__(self, methods: Methods, options: Options, device: int) -> None:
        self._methods, self._options, self._device = methods, options, device
        #: With each plan are the places of its results.
        self._plans: dict[tuple[int, ...], list[tuple[Plan, list[int]]]] = {}

    def on_cpu(self, *given: Tensor) -> list[Tensor]:
        space = OnCpu(*given)
        for method in self._methods:
            getattr(Pass(space, self._options), method)()
        return space.results

    def on_gpu(self, *given: Tensor) -> list[Tensor]:
        plans = self._plans.get(_key_for(addresses := [*map(_address_of, given)]))
        if plans is None:
            return self._after_preparing(given)
        stream = internals.current_stream(self._device)
        results: list[Tensor] = []
        for plan, places in plans:
            results += map(plan.play(addresses.copy(), stream).__getitem__, places)
        return results

    def _after_preparing(self, given: Sequence[Tensor]) -> list[Tensor]:
        if SIMULATED:
            raise TypeError(
                "a tensor in a real GPU's memory cannot be read under NUMBA_ENABLE_CUDASIM=1: "
                "pass tensors that are on the CPU, or unset that variable."
            )
        with contexts.OnDevice(self._device):
            if (key := _key_for([*map(_address_of, given)])) not in self._plans:
                self._plans[key] = self._recorded(given)
            return self.on_gpu(*given)

    def _recorded(self, given: Sequence[Tensor]) -> list[tuple[Plan, list[int]]]:
        methods = self._methods
        if not methods:
            return []
        if methods == _SEPARATE and Pass(OnGpu(*given), self._options).can_make_both:
            methods = ("for_both",)
        # The deterministic sums are large, so they are freed before the next result is made.
        spaces = [
            OnGpu(*given) for _ in range(2 if methods[0] == _REPEATABLE and methods[1:] else 1)
        ]
        for method, space in zip(methods, itertools.cycle(spaces)):
            getattr(Pass(space, self._options), method)()
        return [(space.recorder.finish(), space.results) for space in spaces]


def _is_lazy(tensor: Tensor) -> bool:
    """Whether its memory does not hold its values. The gradient of ``sgn`` has no memory at all."""
    return tensor.is_neg() or bool(tensor.numel() and internals.is_zero(tensor))


def _routine_for(methods: Methods, options: Options, *given: Tensor) -> Routine:
    def on_copies(*lazy: Tensor) -> list[Tensor]:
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
    runner = _Runner(methods, options, device)
    return _routines.keep(key, runner.on_cpu if device < 0 else runner.on_gpu)


def new_samples(image: Tensor, grid: Tensor, options: Options) -> Tensor:
    return (grid if options.widens else image).new_empty((*image.shape[:2], *grid.shape[1:-1]))


def forward_for(image: Tensor, grid: Tensor, options: Options) -> Routine:
    """A function that takes the image and the grid, and returns a list of the one result."""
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
