"""A CUDA driver in NumPy that is as lazy as the real one may be.

Queued work runs only when something waits for it, so a missing wait shows as stale data. Device
memory is host memory, and using it after it has been freed fails the test. There are two GPUs, and
so does using one's stream, kernel or memory on the other.
"""

import ctypes
import itertools
import threading
from collections import Counter, deque
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as cu

from numbatex.runtime.views import host_bytes

Status = cu.CUresult
OK = Status.CUDA_SUCCESS
GLOBAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
#: The real driver refuses these during a capture, and spoils it, unless the mode is relaxed.
UNSAFE_IN_CAPTURE = {
    *("cuMemAlloc", "cuMemFree", "cuMemAllocHost", "cuArray3DCreate", "cuArrayDestroy"),
    *("cuMipmappedArrayCreate", "cuMipmappedArrayDestroy", "cuTexObjectCreate"),
    *("cuTexObjectDestroy", "cuSurfObjectCreate", "cuSurfObjectDestroy", "cuStreamSynchronize"),
    *("cuEventQuery", "cuEventSynchronize"),
}
_STATUS_ALONE = "cuEventQuery", "cuLaunchKernel"
_identities = itertools.count(1)
_CHANNEL_BYTES = {"8": 1, "16": 2, "32": 4, "HALF": 2, "FLOAT": 4}


class Stream:
    def __init__(self, device, blocking=False):
        self.device = device
        self.queue, self.done, self.graph, self.blocking = deque(), 0, None, blocking
        self._memory = np.zeros(1, np.int64)  # A stream's handle must be an address.
        self.handle = self._memory.ctypes.data

    def __cuda_stream__(self):
        return 0, self.handle

    def add(self, work):
        (self.queue if self.graph is None else self.graph).append(work)

    @property
    def end(self):
        return self.done + len(self.queue)

    def run(self, until=None):
        until = self.end if until is None else until
        while self.done < until:
            self.queue.popleft()()
            self.done += 1


class Driver:
    def __init__(self):
        self.capacity, self.attributes = 1 << 30, {"MEMORY_POOLS_SUPPORTED": 1}
        self.fault, self.spoiled, self.runs_shaders = OK, False, True
        self.freeing_waits, self.bad_gathers = True, ()
        #: The stack of current contexts, and all that have been made, by their GPUs' ordinals.
        self.stack, self.contexts = [0], {0}
        #: A context's ID is never used again, in this test or in a later one.
        self.identities = [next(_identities), next(_identities)]
        self.calls, self.launches = Counter(), []
        self.defaults = self.default, _ = Stream(0), Stream(1)
        self.streams = {stream.handle: stream for stream in self.defaults}
        #: By address: the bytes of device memory and of pinned memory.
        self.memory, self.pinned = {}, {}
        #: By handle. An array is its bytes by depth, row and offset.
        self.arrays, self.chains, self.objects, self.events = {}, {}, {}, {}
        self.descriptors, self.shared_limits, self._homes = {}, {}, {}
        self._numbers, self._thread = itertools.count(1), threading.local()
        self._lock = threading.RLock()

    # For the tests.

    def install(self, monkeypatch):
        for name in dir(self):
            if name.startswith("cu"):
                monkeypatch.setattr(cu, name, self._entry_point(name))

    def _entry_point(self, name):
        def entry_point(*arguments):
            with self._lock:
                self.calls[name] += 1
                if self.fault and name != "cuGetErrorString":
                    return (self.fault,) if name in _STATUS_ALONE else (self.fault, 0)
                capturing = any(stream.graph is not None for stream in self.streams.values())
                if capturing and name in UNSAFE_IN_CAPTURE and self._mode() == GLOBAL:
                    self.spoiled = True
                    return (Status.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,)
                result = getattr(self, name)(*arguments)
            if isinstance(result, Status):
                return (result,) if name in _STATUS_ALONE else (result, 0)
            return (OK,) if result is None else (OK, *np.array(result, object).reshape(-1))

        entry_point.__name__ = name
        return entry_point

    def _mode(self):
        return getattr(self._thread, "mode", GLOBAL)

    @property
    def device(self):
        return self.stack[-1]

    def push(self, device):
        self.stack.append(device)
        self.contexts.add(device)

    def device_of(self, address):
        block = self._block_of(address, self.memory)
        assert block is not None, "device memory was used after it was freed"
        return self._homes[block.ctypes.data]

    def _stream(self, handle):
        stream = self.streams[int(handle)] if int(handle) else self.defaults[self.device]
        assert stream.device == self.device, "a stream was used on another GPU"
        return stream

    def stream(self, **options):
        stream = Stream(self.device, **options)
        self.streams[stream.handle] = stream
        return stream

    def run_all(self):
        for stream in list(self.streams.values()):
            stream.run()

    @property
    def used(self):
        return sum(block.nbytes for block in (*self.memory.values(), *self.arrays.values()))

    def allocate(self, nbytes, table=None):
        """Like RMM's, an allocation is aligned to 256 bytes and no more."""
        if self.used + nbytes > self.capacity and table is None:
            return Status.CUDA_ERROR_OUT_OF_MEMORY
        block = np.full(nbytes + 512, 0xFF, np.uint8)
        block = block[(256 - block.ctypes.data) % 512 :][:nbytes]
        (self.memory if table is None else table)[block.ctypes.data] = block
        self._homes[block.ctypes.data] = self.device
        return block.ctypes.data

    def _block_of(self, address, table):
        return next((b for start, b in table.items() if 0 <= address - start < b.nbytes), None)

    def bytes_at(self, address, nbytes):
        block = self._block_of(int(address), self.memory)
        assert block is not None, "device memory was used after it was freed"
        assert int(address) + nbytes <= block.ctypes.data + block.nbytes
        return host_bytes(int(address), nbytes)

    # Devices and contexts.

    def cuGetErrorString(self, status):
        return status.name.encode()

    def cuInit(self, flags):
        """It is ready."""

    def cuDeviceGetCount(self):
        return len(self.defaults)

    def cuCtxGetId(self, context):
        """A context's handle is one more than its GPU's ordinal."""
        if context is None and not self.stack:
            return Status.CUDA_ERROR_INVALID_CONTEXT
        return self.identities[self.device if context is None else context - 1]

    def cuCtxGetCurrent(self):
        return self.device + 1

    def cuDriverGetVersion(self):
        return 13000

    def cuCtxSynchronize(self):
        self.spoiled |= any(stream.graph is not None for stream in self.streams.values())
        self.run_all()

    def cuDevicePrimaryCtxRetain(self, device):
        return device + 1

    def cuDevicePrimaryCtxRelease(self, device):
        """Numba keeps it alive."""

    def cuCtxPushCurrent(self, context):
        self.push(context - 1)

    def cuCtxPopCurrent(self):
        return self.stack.pop() + 1

    def cuCtxGetDevice(self):
        return self.device

    def cuDeviceGetName(self, length, device):
        return b"Stand-in"

    def cuDeviceGetAttribute(self, attribute, device):
        name = attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")
        usual = {"TEXTURE_ALIGNMENT": 512, "TEXTURE_PITCH_ALIGNMENT": 32}
        usual |= {"COMPUTE_CAPABILITY_MAJOR": 9, "COMPUTE_CAPABILITY_MINOR": 0}
        return (usual | self.attributes).get(name, 4096 if "3D" in name else 1 << 20)

    def cuDeviceGetTexture1DLinearMaxWidth(self, format, channels, device):
        return 1024 if channels == 1 else 256

    def cuMemGetInfo(self):
        return self.capacity - self.used, self.capacity

    def cuThreadExchangeStreamCaptureMode(self, mode):
        previous, self._thread.mode = self._mode(), mode
        return previous

    # Streams and events.

    def cuStreamCreate(self, flags):
        return self.stream().handle

    def cuStreamDestroy(self, stream):
        del self.streams[stream]

    def cuStreamSynchronize(self, stream):
        self._stream(stream).run()

    def cuStreamIsCapturing(self, stream):
        if not stream and any(s.blocking and s.graph is not None for s in self.streams.values()):
            return Status.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
        return int(self._stream(stream).graph is not None)

    def cuEventCreate(self, flags):
        self.events[event := next(self._numbers)] = self.default, 0
        return event

    def cuEventDestroy(self, event):
        del self.events[event]

    def cuEventRecord(self, event, stream):
        assert self._stream(stream).graph is None, "an event was recorded into a graph"
        self.events[event] = self._stream(stream), self._stream(stream).end

    def cuEventQuery(self, event):
        stream, position = self.events[event]
        return None if stream.done >= position else Status.CUDA_ERROR_NOT_READY

    def cuEventSynchronize(self, event):
        Stream.run(*self.events[event])

    def cuStreamWaitEvent(self, stream, event, flags):
        assert self._stream(stream).graph is None, "a graph waited for work outside it"
        other, position = self.events[event]
        self._stream(stream).add(lambda: other.run(position))

    # Memory.

    def cuMemAlloc(self, nbytes):
        return self.allocate(nbytes)

    def cuMemAllocHost(self, nbytes):
        return self.allocate(nbytes, self.pinned)

    def cuMemFree(self, address):
        if self.freeing_waits:
            self.run_all()
        del self.memory[address]

    def cuMemPoolCreate(self, properties):
        return 1 if self.attributes["MEMORY_POOLS_SUPPORTED"] else Status.CUDA_ERROR_NOT_SUPPORTED

    def cuMemPoolSetAttribute(self, pool, *arguments):
        """This pool keeps nothing."""

    cuMemPoolTrimTo = cuMemPoolSetAttribute

    def cuMemAllocFromPoolAsync(self, nbytes, pool, stream):
        return self.allocate(nbytes)

    def cuMemFreeAsync(self, address, stream):
        self._stream(stream).add(lambda: self.memory.pop(address))

    def cuMemGetAddressRange(self, address):
        block = self._block_of(address, self.memory)
        return block.ctypes.data, block.nbytes

    def cuPointerGetAttribute(self, attribute, address):
        block = self._block_of(address, self.memory | self.pinned)
        if block is None:
            return Status.CUDA_ERROR_INVALID_VALUE
        kinds, start = cu.CUmemorytype, block.ctypes.data
        kind = kinds.CU_MEMORYTYPE_HOST if start in self.pinned else kinds.CU_MEMORYTYPE_DEVICE
        known = {"RANGE_START_ADDR": start, "MEMORY_TYPE": int(kind), "IS_MANAGED": 0}
        known["DEVICE_ORDINAL"] = self._homes[start]
        return known[attribute.name.removeprefix("CU_POINTER_ATTRIBUTE_")]

    # Arrays and the objects over them.

    def cuArray3DCreate(self, shape, level=0):
        kind = cu.CUarray_format(shape.Format).name.rpartition("_")[2].removeprefix("INT")
        halves = not shape.Flags & (cu.CUDA_ARRAY3D_LAYERED | cu.CUDA_ARRAY3D_CUBEMAP)
        extents = shape.Depth >> level * halves, shape.Height >> level, shape.Width >> level
        depth, height, width = (max(extent, 1) for extent in extents)
        row = width * _CHANNEL_BYTES[kind] * shape.NumChannels
        if self.used + depth * height * row > self.capacity:
            return Status.CUDA_ERROR_OUT_OF_MEMORY
        self.arrays[array := next(self._numbers)] = np.full((depth, height, row), 0xFF, np.uint8)
        self.descriptors[array] = shape
        return array

    def cuArray3DGetDescriptor(self, array):
        return self.descriptors[int(array)]

    def cuArrayDestroy(self, array):
        del self.arrays[array]

    def cuMipmappedArrayCreate(self, shape, levels):
        chain = next(self._numbers)
        self.chains[chain] = [self.cuArray3DCreate(shape, level) for level in range(levels)]
        return chain

    def cuMipmappedArrayGetLevel(self, chain, level):
        return self.chains[chain][level]

    def cuMipmappedArrayDestroy(self, chain):
        for array in self.chains.pop(chain):
            del self.arrays[array]

    def cuSurfObjectCreate(self, resource):
        self.objects[surface := next(self._numbers)] = int(resource.res.array.hArray)
        return surface

    def cuTexObjectCreate(self, resource, description, view):
        kind, pitched = (
            cu.CUresourcetype(resource.resType).name.rpartition("TYPE_")[2],
            resource.res.pitch2D,
        )
        self.objects[texture := next(self._numbers)] = SimpleNamespace(
            kind=kind,
            source=int(pitched.devPtr if kind == "PITCH2D" else resource.res.array.hArray),
            pitch=pitched.pitchInBytes,
            border=ctypes.string_at(description.getPtr() + 40, 16),
            flags=description.flags,
        )
        return texture

    def cuTexObjectDestroy(self, handle):
        del self.objects[handle]

    cuSurfObjectDestroy = cuTexObjectDestroy

    def cuModuleLoadData(self, ptx):
        """The one module that is loaded as PTX has one kernel, which only takes time."""
        return SimpleNamespace(device=self.device, launched=lambda table: lambda: None)

    def cuModuleGetFunction(self, module, name):
        return module

    def cuModuleUnload(self, module):
        """It holds nothing."""

    def cuKernelGetFunction(self, kernel):
        return int(kernel)

    def cuFuncGetAttribute(self, attribute, function):
        is_static = attribute == cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        return 0 if is_static else self.shared_limits.get((self.device, function), 48 << 10)

    def cuFuncSetAttribute(self, function, attribute, nbytes):
        """It would override ``cuKernelSetAttribute``, which the stand-in therefore lacks."""
        self.shared_limits[self.device, function] = nbytes

    def cuLaunchKernel(self, function, *arguments):
        *_, stream, table, _ = arguments
        self.grid = arguments[:3]
        assert function.device == self.device, "a kernel was launched on another GPU"
        self._stream(stream).add(function.launched(table))

    # Copies. As on Grace, even pageable memory is read only when the stream gets there.

    def cuMemsetD8Async(self, address, value, nbytes, stream):
        self._stream(stream).add(lambda: self.bytes_at(address, nbytes).fill(value))

    def cuMemsetD32Async(self, address, value, words, stream):
        assert value == 0
        self.cuMemsetD8Async(address, 0, 4 * words, stream)

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        self._stream(stream).add(
            lambda: np.copyto(self.bytes_at(target, nbytes), host_bytes(source, nbytes))
        )

    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        self._stream(stream).add(
            lambda: np.copyto(host_bytes(target, nbytes), self.bytes_at(source, nbytes))
        )

    def _side(self, copy, side):
        """A function that gives one side's bytes. The descriptor is read now, and may be reused."""
        fields = ["MemoryType", "Array", "Host", "Device", "Pitch", "Height", "Z", "Y", "XInBytes"]
        kind, array, host, device, pitch, rows, z, y, x = (
            int(getattr(copy, side + field, 0) or 0) for field in fields
        )
        shape = depth, height, width = getattr(copy, "Depth", 1), copy.Height, copy.WidthInBytes
        if kind == cu.CUmemorytype.CU_MEMORYTYPE_ARRAY:
            return lambda: self.arrays[array][z : z + depth, y : y + height, x : x + width]
        nbytes = ((depth - 1) * rows + height - 1) * pitch + width
        strides = (rows * pitch, pitch, 1)
        on_host = kind == cu.CUmemorytype.CU_MEMORYTYPE_HOST
        find, address = (host_bytes, host) if on_host else (self.bytes_at, device)
        return lambda: np.ndarray(shape, np.uint8, find(address, nbytes), 0, strides)

    def cuMemcpy3DAsync(self, copy, stream):
        source, target = self._side(copy, "src"), self._side(copy, "dst")
        self._stream(stream).add(lambda: np.copyto(target(), source()))

    cuMemcpy2DAsync = cuMemcpy3DAsync
