"""Where a pass's allocations and launches go: to the CPU at once, or into a list for the GPU.

A small call's time is mostly Python's. So the GPU's list is made once for each form of tensors, and
a call only allocates, fills in the addresses and launches.
"""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from cuda.bindings import driver as cu
from torch import Tensor

from numbatex.runtime.driver import call
from numbatex.runtime.views import DeviceView, View, packed_strides
from numbatex.sampling.grids import BFLOAT16
from numbatex.shaders.own import OwnShader
from numbatex.spec.geometry import Shape

DTYPES = {
    getattr(torch, name): np.dtype(name)
    for name in ("float16", "float32", "float64", "int32", "int64")
}
DTYPES[torch.bfloat16] = BFLOAT16
#: While a list is made, the bits of an address from this one up count the tensors, from 1. So
#: every view must start where its tensor does.
_TENSOR_BIT = 52
#: Inductor's allocator, for the current GPU. It goes round the dispatcher, and unlike `empty` it
#: does not fill the memory with NaN in deterministic mode.
_allocate_on_gpu = torch._C._dynamo.guards._empty_strided_cuda
_address_of = Tensor.data_ptr


class Form(NamedTuple):
    shape: Shape
    #: In elements.
    strides: Shape
    dtype: Any


class Queue:
    """The CPU's. Tensors are named by their place: first the given ones, and then the new ones."""

    on_gpu = has_vector_atomics = False

    def __init__(self, *given: Tensor) -> None:
        self.tensors = list(given)
        self.forms = [Form(tuple(t.shape), t.stride(), t.dtype) for t in given]

    def new(self, shape: Shape, dtype: Any, zeroed: bool = False) -> int:
        self.forms.append(Form(shape, packed_strides(shape, 1), dtype))
        self._allocate(shape, dtype, zeroed)
        return len(self.forms) - 1

    def _allocate(self, shape: Shape, dtype: Any, zeroed: bool) -> None:
        like = self.tensors[0]
        self.tensors.append((like.new_zeros if zeroed else like.new_empty)(shape, dtype=dtype))

    def view(self, place: int, depth_axis: int = 0, dtype: Any = None) -> View:
        """A 2D image or grid gets one z, at ``depth_axis``. ``dtype`` reinterprets the bits."""
        form = self.forms[place]
        known, shape = DTYPES[dtype or form.dtype], list(form.shape)
        strides = [stride * known.itemsize for stride in form.strides]
        if depth_axis and len(shape) == 4:
            shape.insert(depth_axis, 1)
            strides.insert(depth_axis, 0)
        return self._memory(place, tuple(shape), tuple(strides), known)

    def _memory(self, place: int, shape: Shape, strides: Shape, dtype: np.dtype) -> View:
        memory = self.tensors[place].detach().view(getattr(torch, dtype.name))
        return np.lib.stride_tricks.as_strided(memory.numpy(), shape, strides)

    def run(self, shader: OwnShader, *arguments: Any, **options: Any) -> None:
        shader.run(None, *arguments, **options)


class GpuList(Queue):
    """It keeps no tensor, and can be played on any that have the given ones' forms."""

    on_gpu = True

    def __init__(self, *given: Tensor) -> None:
        super().__init__(*given)
        self.tensors = []
        self._allocations: list[tuple[Form, int]] = []
        self._launches: list[tuple[Any, Shape, Any]] = []
        #: The parameters that are not addresses. They follow the addresses, whose count may yet
        #: grow. So each is known by its index from the end, and a new one goes in at the front.
        self._numbers: list[int] = []
        self.has_vector_atomics = torch.cuda.get_device_capability() >= (9, 0)

    def _allocate(self, shape: Shape, dtype: Any, zeroed: bool) -> None:
        self._allocations.append((self.forms[-1], zeroed * math.prod(shape) * dtype.itemsize // 4))

    def _memory(self, place: int, shape: Shape, strides: Shape, dtype: np.dtype) -> View:
        return DeviceView(place + 1 << _TENSOR_BIT, shape, strides, dtype)

    def run(self, shader: OwnShader, *arguments: Any, **options: Any) -> None:
        launches, values = shader.launches(*arguments, **options)
        pick = itemgetter(*map(self._position_of, values))
        self._launches += [(packed.run, sizes, pick) for packed, sizes in launches]

    def _position_of(self, value: int) -> int:
        """The value's index in a list that holds every tensor's address, and then the numbers."""
        tensor, offset = divmod(value, 1 << _TENSOR_BIT)
        if tensor:
            assert tensor > 0 and not offset, "Neither a negative number nor an offset can be kept."
            return tensor - 1
        self._numbers.insert(0, value)
        return -len(self._numbers)

    def play(self, stream: int, given: Sequence[Tensor]) -> list[Tensor]:
        """Returns every tensor, by its place."""
        tensors = list(given)
        for form, words in self._allocations:
            tensors.append(tensor := _allocate_on_gpu(*form))
            if words:
                call(cu.cuMemsetD32Async, tensor.data_ptr(), 0, words, stream)
        values = *map(_address_of, tensors), *self._numbers
        for run, sizes, pick in self._launches:
            run(sizes, 0, stream, pick(values))
        return tensors
