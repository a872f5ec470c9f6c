"""CUDA arrays that another library has made, and will free."""

import numpy as np
from cuda.bindings import driver as cu

from numbatex.host import backend
from numbatex.host.gpu.device import Gpu
from numbatex.host.gpu.reaper import Owned
from numbatex.host.gpu.resources import Storage, driver_format
from numbatex.runtime.driver import call
from numbatex.spec.layout import Layout, array_layout

_DTYPES = {
    int(driver_format(dtype)): dtype
    for dtype in map(np.dtype, ("u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4"))
}
_WITHOUT_MEMORY = cu.CUDA_ARRAY3D_SPARSE | cu.CUDA_ARRAY3D_DEFERRED_MAPPING


def _layout_of(found: cu.CUDA_ARRAY3D_DESCRIPTOR) -> Layout:
    if int(found.Format) not in _DTYPES:
        raise ValueError(
            f"the array's format is {cu.CUarray_format(found.Format).name}, which numbatex lacks. "
            "Make it with 8, 16 or 32-bit integers, or with 16 or 32-bit floats."
        )
    if found.Flags & _WITHOUT_MEMORY:
        raise ValueError("the array is sparse or has a deferred mapping: make an ordinary one.")
    layered = bool(found.Flags & cu.CUDA_ARRAY3D_LAYERED)
    cubemap = bool(found.Flags & cu.CUDA_ARRAY3D_CUBEMAP)
    outer = (found.Depth // 6, 6) if layered and cubemap else (found.Depth,)
    shape = tuple(extent for extent in (*outer, found.Height, found.Width) if extent)
    return array_layout(shape, _DTYPES[int(found.Format)], found.NumChannels, layered, cubemap, 1)


class ForeignStorage(Storage):
    def __init__(self, context: backend.AnyContext, gpu: Gpu, address: int, owner: object) -> None:
        handle = cu.CUarray(address)
        found = call(cu.cuArray3DGetDescriptor, handle)
        layout = _layout_of(found)
        # The reaper lets go of the owner once no kernel can still be using the array.
        allocation = None if owner is None else (address, layout.nbytes)
        owned = Owned(gpu.reaper, lambda _: None, handle, allocation, owner)
        self._adopt(context, gpu, layout, owned, found.Flags)
