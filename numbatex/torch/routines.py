"""The forward and the backward pass as functions, each for tensors of one form on one device."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import torch
from cuda.bindings import driver as cu
from torch import Tensor

from numbatex.handle import SIMULATED
from numbatex.host import contexts
from numbatex.torch.passes import Options, Pass, Places
from numbatex.torch.queues import GpuList, Queue

Methods = tuple[Callable[[Pass], Places], ...]
Routine = Callable[..., list[Tensor]]
Gradients = tuple[Tensor | None, Tensor | None]
#: The two methods that `Pass.for_both` can replace with one kernel.
_SEPARATE = Pass.for_image, Pass.for_grid


class _Runner:
    """One method's temporaries are freed before the next allocates, which keeps the peak low."""

    def __init__(self, methods: Methods, options: Options, device: int) -> None:
        self._methods, self._options, self._device = methods, options, device
        #: Launches belong to one CUDA context, so they are kept under its ID.
        self._lists: dict[int, list[tuple[GpuList, Places]]] = {}

    def on_cpu(self, *given: Tensor) -> list[Tensor]:
        results = list[Tensor]()
        for method in self._methods:
            queue = Queue(*given)
            results += map(queue.tensors.__getitem__, method(Pass(queue, self._options)))
        return results

    def on_gpu(self, *given: Tensor) -> list[Tensor]:
        lists = self._lists.get(cu.cuCtxGetId(None)[1])
        if lists is None or torch._C._cuda_getDevice() != self._device:
            return self._after_preparing(given)
        stream = torch._C._cuda_getCurrentRawStream(self._device)
        results: list[Tensor] = []
        for steps, places in lists:
            results += map(steps.play(stream, given).__getitem__, places)
        return results

    def _after_preparing(self, given: Sequence[Tensor]) -> list[Tensor]:
        if SIMULATED:
            raise TypeError(
                "a tensor in a real GPU's memory cannot be read under NUMBA_ENABLE_CUDASIM=1: "
                "pass tensors that are on the CPU, or unset that variable."
            )
        # A thread's first call may be what makes the context current, and so gives it a number.
        with torch.cuda.device(self._device), contexts.OnDevice(self._device):
            if (context := cu.cuCtxGetId(None)[1]) not in self._lists:
                self._lists[context] = self._new_lists(given)
            return self.on_gpu(*given)

    def _new_lists(self, given: Sequence[Tensor]) -> list[tuple[GpuList, Places]]:
        methods = self._methods
        if methods == _SEPARATE and Pass(GpuList(*given), self._options).can_make_both:
            methods = (Pass.for_both,)
        lists = [GpuList(*given) for _ in methods]
        return [
            (steps, method(Pass(steps, self._options))) for method, steps in zip(methods, lists)
        ]


@lru_cache(1024)
def _routine(methods: Methods, options: Options, device: int, *forms: object) -> Routine:
    runner = _Runner(methods, options, device)
    return runner.on_cpu if device < 0 else runner.on_gpu


def _routine_for(methods: Methods, options: Options, *given: Tensor) -> Routine:
    def on_copies(*negated: Tensor) -> list[Tensor]:
        plain = [tensor.resolve_neg() for tensor in negated]
        return _routine_for(methods, options, *plain)(*plain)

    if any(map(Tensor.is_neg, given)):
        return on_copies
    forms = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in given]
    return _routine(methods, options, given[0].get_device(), *forms)


def forward_for(image: Tensor, grid: Tensor, options: Options) -> Routine:
    """A function that takes the image and the grid, and returns a list of the one result."""
    if image.numel() and grid.numel():
        return _routine_for((Pass.sample,), options, image, grid)
    return lambda image, grid: [image.new_empty((*image.shape[:2], *grid.shape[1:-1]))]


def backward_for(
    given: Sequence[Tensor], options: Options, for_image: bool, for_grid: bool
) -> Callable[[Tensor, Tensor, Tensor], Gradients]:
    """A function that takes the image, the grid and the upstream gradient, and returns gradients.

    It is deterministic if PyTorch's deterministic mode is on when it is made.
    """
    image, grid, gradient = given
    has_sums = for_image and gradient.numel() > 0
    has_slopes = for_grid and gradient.numel() > 0 and options.mode != "nearest"
    is_deterministic = torch._C._get_deterministic_algorithms()
    scatter = Pass.for_image_in_integers if is_deterministic else Pass.for_image
    methods = (scatter,) * has_sums + (Pass.for_grid,) * has_slopes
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
