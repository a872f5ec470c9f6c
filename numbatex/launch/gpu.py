"""A launcher's work on a GPU."""

import importlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from cuda.bindings import driver as cu

from numbatex.host.device import allow_dynamic_shared
from numbatex.host.gpu.current import current_gpu
from numbatex.host.gpu.device import Gpu
from numbatex.launch import arguments, kernels
from numbatex.launch.arguments import READERS, Reading
from numbatex.launch.queueing import Queue
from numbatex.runtime import adapters, interop, streams
from numbatex.runtime.driver import RelaxedCapture
from numbatex.runtime.launching import PackedLaunch
from numbatex.runtime.plans import Cache


def read(items: Sequence[object], options: object = None) -> Reading:
    """The forms start with the current context, to which a loaded kernel belongs.

    Then come the options, which only a shader has.
    """
    status, context = cu.cuCtxGetId(None)
    reading = Reading()
    reading.forms, reading.values = [current_gpu().identity if status else context, options], []
    reading.is_for_shader = options is not None
    for item in items:
        READERS[type(item)](reading, item)
    return reading


def _leaves(given: Sequence[object]) -> list[object]:
    return [x for item in given for x in (_leaves(item) if isinstance(item, tuple) else [item])]


class _Loaded(NamedTuple):
    """A kernel for one form of arguments. Its grid comes with each launch."""

    gpu: Gpu
    queue: Queue
    #: None for a launch that is left to the compiler.
    packed: PackedLaunch | None
    #: The flattened places of the tensors that it may write, which autograd must hear of.
    written: list[int]
    is_flat: bool


class GpuLauncher:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._loaded = Cache[_Loaded]()
        current_gpu()

    def _load(self, key: tuple[object, ...]) -> _Loaded:
        gpu = current_gpu()
        forms = arguments.parsed(key[2:], gpu.ordinal)
        with RelaxedCapture():
            packed = kernels.packed_launch(self._kernel, forms)
            written = kernels.counted_writes(self._kernel, forms)
        is_flat = not any(isinstance(form, arguments.TupleForm) for form in forms)
        return self._loaded.keep(key, _Loaded(gpu, Queue(gpu, forms), packed, written, is_flat))

    def launch(self, sizes: Sequence[int], stream: object, shared: int, *given: object) -> None:
        reading = read(given)
        key = tuple(reading.forms)
        gpu, queue, packed, written, is_flat = self._loaded.get(key) or self._load(key)
        if written:
            leaves = given if is_flat else _leaves(given)
            for place in written:
                adapters.TORCH.mark_written(leaves[place])
        if packed is None:
            queue.run(reading, stream, partial(self._through_compiler, sizes, shared, given))
            return
        if shared:
            packed.function.allow_dynamic_shared(shared, gpu.limits.dynamic_shared_bytes)
        if stream is None and queue.has_one_library and not reading.streams:
            packed.run(sizes, shared, streams.current(queue.library, queue.device), reading.values)
        else:
            queue.run(reading, stream, partial(packed.run, sizes, shared, values=reading.values))

    def _through_compiler(
        self, sizes: Sequence[int], shared: int, given: Sequence[object], stream: int
    ) -> None:
        package = "numba_cuda_mlir" if kernels.is_mlirs(self._kernel) else "numba"
        cuda = importlib.import_module(f"{package}.cuda")

        def converted(argument: Any) -> Any:
            if isinstance(argument, tuple):
                items = map(converted, argument)
                return type(argument)(*items) if hasattr(argument, "_fields") else tuple(items)
            if not adapters.of(argument).has_streams:
                return argument
            # The compiler would refuse a tensor that needs a gradient, and wait for CuPy's stream.
            view: Any = interop.device_view(argument, streams.DEFAULT)
            interface = {"shape": view.shape, "strides": view.strides, "typestr": view.dtype.str}
            interface |= {"data": (view.pointer, False), "version": 3}
            return cuda.from_cuda_array_interface(interface, owner=argument, sync=False)

        if shared:
            allow_dynamic_shared(self._kernel, shared)
        queue = cuda.external_stream(stream) if stream else 0
        self._kernel[tuple(sizes[:3]), tuple(sizes[3:]), queue, shared](*map(converted, given))
