"""The driver's arrays, texture objects and surface objects, each retired when it is dropped."""

import ctypes
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from numbatex.host import backend
from numbatex.host.backend import Level, LinearMemory
from numbatex.host.gpu.device import Gpu, allocation_of
from numbatex.host.gpu.reaper import Owned
from numbatex.runtime.driver import call
from numbatex.runtime.plans import Plan
from numbatex.spec.geometry import LINEAR
from numbatex.spec.layout import Layout
from numbatex.spec.limits import can_back_surface, can_gather, require_array_fit
from numbatex.spec.sampler import Sampler, returns_floats


@cache
def driver_format(dtype: np.dtype) -> Any:
    bits = 8 * dtype.itemsize
    floating = "HALF" if bits == 16 else "FLOAT"
    name = {"f": floating, "i": f"SIGNED_INT{bits}", "u": f"UNSIGNED_INT{bits}"}[dtype.kind]
    return getattr(cu.CUarray_format, f"CU_AD_FORMAT_{name}")


class _ThreadsDescriptors(threading.local):
    """Each thread reuses these, as making one takes longer than the driver's call does."""

    def __init__(self) -> None:
        self.array, self.pitched = cu.CUDA_RESOURCE_DESC(), cu.CUDA_RESOURCE_DESC()
        self.array.resType = cu.CUresourcetype.CU_RESOURCE_TYPE_ARRAY


_reused = _ThreadsDescriptors()


def _array_resource(array: Any) -> Any:
    resource = _reused.array
    resource.res.array.hArray = array
    return resource


@lru_cache(256)
def _array_description(layout: Layout, gpu: Gpu) -> tuple[Any, str]:
    """The descriptor that the driver takes, and the words by which a message names the array."""
    geometry, limits = layout.geometry, gpu.limits
    require_array_fit(layout, limits)
    width, height, depth = layout.extents
    shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Width = width
    shape.Height = height if geometry.axes > 1 else 0
    shape.Depth = depth if geometry.axes > 2 or geometry.outer else 0
    shape.Format, shape.NumChannels = driver_format(layout.dtype), layout.stored_channels
    shape.Flags = (
        cu.CUDA_ARRAY3D_LAYERED * geometry.layered
        | cu.CUDA_ARRAY3D_CUBEMAP * geometry.cubemap
        | cu.CUDA_ARRAY3D_SURFACE_LDST * can_back_surface(layout, limits)
        | cu.CUDA_ARRAY3D_TEXTURE_GATHER * can_gather(layout, limits)
    )
    return shape, f"an array ({layout})"


class Storage(backend.Storage):
    def __init__(self, context: backend.AnyContext, gpu: Gpu, layout: Layout) -> None:
        shape, what = _array_description(layout, gpu)
        nbytes, levels = layout.nbytes, layout.levels
        gpu.reaper.keep_within_bound()
        if levels == 1:
            handle = gpu.allocate(what, nbytes, cu.cuArray3DCreate, shape)
        else:
            handle = gpu.allocate(what, nbytes, cu.cuMipmappedArrayCreate, shape, levels)
        destroy = cu.cuArrayDestroy if levels == 1 else cu.cuMipmappedArrayDestroy
        owned = Owned(gpu.reaper, destroy, handle, (int(handle), nbytes))
        self._adopt(context, gpu, layout, owned, shape.Flags)
        if levels > 1:
            self.arrays = [call(cu.cuMipmappedArrayGetLevel, handle, i) for i in range(levels)]

    def _adopt(
        self, context: backend.AnyContext, gpu: Gpu, layout: Layout, owned: Owned, flags: int
    ) -> None:
        self.context, self.gpu, self.layout, self.owned = context, gpu, layout, owned
        self.arrays = [owned.handle]
        self.takes_surfaces = bool(flags & cu.CUDA_ARRAY3D_SURFACE_LDST)
        self.has_gather_flag = bool(flags & cu.CUDA_ARRAY3D_TEXTURE_GATHER)
        self._surfaces: dict[int, Owned] = {}
        #: By ``srgb``, the launches that make the levels.
        self.mip_plans: dict[bool, Plan] = {}

    def driver_handle(self, level: int | None) -> int:
        return int(self.owned.handle if level is None else self.arrays[level])

    def new_surface(self, level: int) -> Owned:
        handle = call(cu.cuSurfObjectCreate, _array_resource(self.arrays[level]))
        return Owned(self.gpu.reaper, cu.cuSurfObjectDestroy, handle)

    def own_surface(self, level: int) -> int:
        """A surface object for the library's kernels, which lives as long as the array."""
        owned = self._surfaces.get(level) or self._surfaces.setdefault(
            level, self.new_surface(level)
        )
        return int(owned.handle)


GpuLevel = Level[Storage]


def _texture_resource(source: GpuLevel | LinearMemory) -> Any:
    layout = source.layout
    if isinstance(source, Level) and layout.levels == 1:
        return _array_resource(source.storage.arrays[source.first])
    is_pitched = not isinstance(source, Level) and layout.geometry is not LINEAR
    resource = _reused.pitched if is_pitched else cu.CUDA_RESOURCE_DESC()
    kinds = cu.CUresourcetype
    if isinstance(source, Level):
        resource.resType = kinds.CU_RESOURCE_TYPE_MIPMAPPED_ARRAY
        resource.res.mipmap.hMipmappedArray = source.storage.driver_handle(None)
        return resource
    if layout.geometry is LINEAR:
        resource.resType, memory = kinds.CU_RESOURCE_TYPE_LINEAR, resource.res.linear
        memory.sizeInBytes = layout.nbytes
    else:
        resource.resType, memory = kinds.CU_RESOURCE_TYPE_PITCH2D, resource.res.pitch2D
        memory.height, memory.width = layout.shape
        memory.pitchInBytes = source.pitch
    memory.devPtr = source.view.pointer
    memory.format, memory.numChannels = driver_format(layout.dtype), layout.channels
    return resource


def _set_integer_border(description: Any, colour: Sequence[float]) -> None:
    """The field holds floats, and the hardware returns its bits: they must not be converted."""
    marker = np.array([1.5, 2.5, 3.5, 4.5], np.float32)
    description.borderColor = marker.tolist()
    start = description.getPtr()
    offset = ctypes.string_at(start, 56).index(marker.tobytes())
    bits = np.array(colour, np.int64).astype(np.uint32)
    ctypes.memmove(start + offset, bits.ctypes.data, bits.nbytes)


@lru_cache(256)
def _texture_description(layout: Layout, sampler: Sampler) -> Any:
    def filter_mode(name: str) -> Any:
        return getattr(cu.CUfilter_mode, f"CU_TR_FILTER_MODE_{name.upper()}")

    floats = returns_floats(layout.dtype, sampler.read)
    description = cu.CUDA_TEXTURE_DESC()
    # Assigning to one element of these lists would do nothing.
    description.addressMode = [
        getattr(cu.CUaddress_mode, f"CU_TR_ADDRESS_MODE_{mode.upper()}")
        for mode in sampler.hardware_address()
    ]
    if floats:
        description.borderColor = list(map(float, sampler.hardware_border()))
    else:
        _set_integer_border(description, sampler.hardware_border())
    description.filterMode = filter_mode(sampler.filter)
    description.mipmapFilterMode = filter_mode(sampler.mip_filter)
    description.mipmapLevelBias = sampler.lod_bias
    description.maxAnisotropy = sampler.max_anisotropy
    low, high = sampler.hardware_lod_range(layout.levels)
    description.minMipmapLevelClamp, description.maxMipmapLevelClamp = low, high
    description.flags = (
        cu.CU_TRSF_READ_AS_INTEGER * (not floats)
        | cu.CU_TRSF_NORMALIZED_COORDINATES * (sampler.normalized_coords or layout.geometry.cubemap)
        | cu.CU_TRSF_SRGB * sampler.srgb
        | cu.CU_TRSF_SEAMLESS_CUBEMAP * sampler.seamless
        | cu.CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION
    )
    return description


class Texture(backend.TextureObject):
    def __init__(self, gpu: Gpu, source: GpuLevel | LinearMemory, sampler: Sampler) -> None:
        description = _texture_description(source.layout, sampler)
        handle = call(cu.cuTexObjectCreate, _texture_resource(source), description, None)
        allocation, borrowed = None, None
        if isinstance(source, LinearMemory):
            # Another library would free its memory at once, perhaps under a running kernel.
            allocation, borrowed = allocation_of(source.view), source.view.owner
        self.owned = Owned(gpu.reaper, cu.cuTexObjectDestroy, handle, allocation, borrowed)
        super().__init__(source, sampler, int(handle))


class Surface(backend.SurfaceObject):
    def __init__(self, level: GpuLevel) -> None:
        self.owned = level.storage.new_surface(level.first)
        super().__init__(level, int(self.owned.handle))


class Table(backend.Table):
    def __init__(self, gpu: Gpu, members: Sequence[backend.TextureObject]) -> None:
        slots = np.array([len(members) - 1, *(member.number for member in members)], np.uint64)
        self.owned = gpu.constant_memory(slots)
        super().__init__(members, int(self.owned.handle))
