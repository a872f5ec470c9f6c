"""Copies between a box of a CUDA array and any view, each by the fastest route that fits."""

import math
from collections.abc import Iterator

from cuda.bindings import driver as cu

from numbatex.host.backend import Level
from numbatex.host.gpu import conversions, copy_plans
from numbatex.host.gpu.host_copies import HostCopy
from numbatex.host.gpu.resources import GpuLevel
from numbatex.kernels.conversions import converting, of_bytes
from numbatex.runtime import views
from numbatex.runtime.driver import call
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View
from numbatex.spec.geometry import Shape
from numbatex.spec.layout import shifted, slabs
from numbatex.spec.limits import WIDEST_ACCESS

#: From this size on, a kernel's speed is worth its compilation.
_KERNEL_BYTES = 64 << 20
#: The same for a copy that converts, whose other route takes three passes.
_CONVERTING_BYTES = 1 << 20
_SCRATCH_BYTES = 32 << 20


class Transfer(HostCopy):
    """Copies to a level if ``writes``, and else from it."""

    def __init__(
        self, level: GpuLevel, writes: bool, stream: Stream, caller_waits: bool = False
    ) -> None:
        self.level, self.writes, self.caller_waits = level, writes, caller_waits
        self.queue, self.stream = stream, stream.handle
        self.gpu, self.array = level.storage.gpu, level.storage.arrays[level.first]
        self.dtype, self.channels = level.layout.dtype, level.layout.stored_channels

    def run(self, origin: Shape, other: View | GpuLevel) -> None:
        if isinstance(other, DeviceView):
            if not self.direct(origin, other):
                self._converting(origin, other)
        elif isinstance(other, Level):
            theirs, corner = Transfer(other, not self.writes, self.queue), (0,) * len(origin)
            if self.writes:
                theirs._to_array(corner, self, origin, other.layout.shape)
            else:
                self._to_array(origin, theirs, corner, other.layout.shape)
        else:
            self.with_host(origin, other)

    def fits(self, origin: Shape, view: View) -> bool:
        return bool(copy_plans.plan(self.level.layout, self.writes, origin, view))

    def direct(self, origin: Shape, view: View) -> bool:
        runs = copy_plans.plan(self.level.layout, self.writes, origin, view)
        start, on_device = views.address_of(view), type(view) is DeviceView
        for run in runs:
            copy, pointer = run.copy, start + run.offset
            if on_device and run.nbytes >= _KERNEL_BYTES and self.by_kernel(run, pointer):
                continue
            if self.writes:
                copy.dstArray = self.array
                setattr(copy, "srcDevice" if on_device else "srcHost", pointer)
            else:
                copy.srcArray = self.array
                setattr(copy, "dstDevice" if on_device else "dstHost", pointer)
            call(cu.cuMemcpy3DAsync, copy, self.stream)
        return bool(runs)

    def by_kernel(self, run: copy_plans.Run, pointer: int) -> bool:
        """The driver's copy runs at about 60% of the speed of 16-byte surface accesses."""
        level, itemsize = self.level, self.level.layout.itemsize
        (x, y, z), (width, height, depth) = run.position, run.extents
        start, row = x * itemsize, width * itemsize
        aligned = math.gcd(start, row, pointer, *run.pitches) % WIDEST_ACCESS == 0
        if not aligned or not level.storage.takes_surfaces:
            return False
        key = converting, of_bytes(level.layout.geometry.name, self.writes)
        origin, size = (start // WIDEST_ACCESS, y, z), (row // WIDEST_ACCESS, height, depth)
        strides = WIDEST_ACCESS, 0, *run.pitches  # The channels are adjacent, so they need none.
        values = level.storage.own_surface(level.first), pointer, *strides, *origin, *size
        self.gpu.kernels.launch(key, size, self.stream, *values)
        return True

    def fill_with_zeros(self, zeros: int, available: int) -> None:
        """``zeros`` is the address of ``available`` zero bytes, which is more than any row has."""
        layout, first = self.level.layout, 0
        if layout.nbytes >= _KERNEL_BYTES:
            width, height, depth = layout.extents
            first = width - width % (WIDEST_ACCESS // layout.itemsize)
            # With pitches of 0, the kernel reads the same row for every row that it writes.
            every_row = copy_plans.Run((0, 0, 0), (first, height, depth), 0, 0, (0, 0), None)
            first = first if first and self.by_kernel(every_row, zeros) else 0
        rest = (*layout.shape[:-1], layout.shape[-1] - first)
        origin = (*(0 for _ in rest[:-1]), first)
        for slab in slabs(rest, layout.itemsize, available) if rest[-1] else ():
            extents = (*(part.stop - part.start for part in slab), layout.stored_channels)
            self.direct(shifted(origin, slab), DeviceView.packed(zeros, extents, layout.dtype))

    def _converting(self, origin: Shape, view: DeviceView) -> None:
        layout = self.level.layout
        if view.nbytes >= _CONVERTING_BYTES and self.level.storage.takes_surfaces:
            conversions.copy(self.level, self.writes, origin, view, self.stream)
            return
        for slab, scratch in self._through_scratch(view.shape[:-1]):
            visible = views.leading_channels(scratch, view.shape[-1])
            if self.writes:
                if view.shape[-1] < layout.stored_channels:
                    nbytes = math.prod(scratch.shape) * layout.dtype.itemsize
                    call(cu.cuMemsetD8Async, scratch.pointer, 0, nbytes, self.stream)
                self.gpu.kernels.copy(view[slab], visible, self.stream)
            self.direct(shifted(origin, slab), scratch)
            if not self.writes:
                self.gpu.kernels.copy(visible, view[slab], self.stream)

    def _through_scratch(self, shape: Shape) -> Iterator[tuple[tuple[slice, ...], DeviceView]]:
        """Each slab of a box, with device memory that holds it in the array's format."""
        layout = self.level.layout
        nbytes = min(math.prod(shape) * layout.itemsize, _SCRATCH_BYTES)
        with self.gpu.scratch(nbytes, self.stream) as pointer:
            for slab in slabs(shape, layout.itemsize, _SCRATCH_BYTES):
                extents = (*(piece.stop - piece.start for piece in slab), layout.stored_channels)
                yield slab, DeviceView.packed(pointer, extents, layout.dtype)

    def _to_array(self, start: Shape, writer: "Transfer", origin: Shape, shape: Shape) -> None:
        ours, theirs = self.level.layout, writer.level.layout
        if (ours.geometry, ours.user_dtype) != (theirs.geometry, theirs.user_dtype):
            for slab, scratch in self._through_scratch(shape):
                self.direct(shifted(start, slab), scratch)
                writer.run(shifted(origin, slab), views.leading_channels(scratch, ours.channels))
            return
        sides = (copy_plans.runs(ours.geometry, at, shape) for at in (start, origin))
        for (source, extents), (target, _) in zip(*sides):
            copy = copy_plans.new_copy(ours, extents, src=source, dst=target)
            copy.srcArray, copy.dstArray = self.array, writer.array
            call(cu.cuMemcpy3DAsync, copy, self.stream)
