"""The workspaces of a pass, which take tensors and give tensors."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numbatex.runtime.adapters import TORCH
from numbatex.runtime.plans import Address
from numbatex.runtime.views import DeviceView, View
from numbatex.sampling.grids import BFLOAT16
from numbatex.scatter.grid_passes import PassSpace
from numbatex.spec.geometry import Shape
from numbatex.workspaces.recording import Recording

#: The longest vector that a shader reads from an image is four float64s.
VECTOR_BYTES = 32


def _stored_as(dtype: Any) -> np.dtype:
    """The type of the elements that a shader reads."""
    return BFLOAT16 if dtype == torch.bfloat16 else TORCH.numpy_dtype(dtype)


@cache
def torch_dtype(stored: np.dtype) -> Any:
    return torch.bfloat16 if stored == BFLOAT16 else getattr(torch, stored.name)


def _memory(tensor: Tensor) -> np.ndarray:
    """After ``Tensor.numpy``, nobody could ever resize the tensor again."""
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), False),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
        "typestr": _stored_as(tensor.dtype).str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


class OnCpu(PassSpace):
    """It runs each shader at once."""

    def __init__(self, *given: Tensor) -> None:
        self.given = list(map(_memory, given))
        self.results: list[Tensor] = []

    def new_array(self, shape: Shape, dtype: np.dtype) -> View:
        self.results.append(torch.empty(shape, dtype=torch_dtype(dtype), device="cpu"))
        return _memory(self.results[-1])


class OnGpu(Recording, PassSpace):
    """Its plan keeps no tensor, and can be played on the addresses of any that are like these."""

    def __init__(self, *given: Tensor) -> None:
        super().__init__(TORCH, len(given))
        self.has_vector_atomics = self.context.gpu.capability >= (9, 0)
        self.given = []
        for slot, tensor in zip(self.recorder.given, given):
            strides = tuple(stride * tensor.itemsize for stride in tensor.stride())
            form = tuple(tensor.shape), strides, _stored_as(tensor.dtype)
            self.given.append(DeviceView(Address.of(slot, tensor.data_ptr() % VECTOR_BYTES), *form))

    def new_array(self, shape: Shape, dtype: np.dtype) -> View:
        return self.result(shape, dtype, torch_dtype(dtype))
