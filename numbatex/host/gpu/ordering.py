"""Putting one host call's work in order with the streams that its caller relies on."""

from cuda.bindings import driver as cu

from numbatex.host.gpu.device import Gpu
from numbatex.runtime import driver
from numbatex.runtime.driver import RelaxedCapture, call
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView


class Ordered:
    """A ``with`` block around the work that a call queues on ``stream``, using ``arrays``.

    The work follows what has been queued on each device array's own stream. If the caller named no
    stream, it also follows the default stream, and later work on all of those follows it. During
    a graph's capture only the capturing stream is used. The arrays are kept until the work has run.
    """

    __slots__ = ("_gpu", "_others", "_relaxed", "_stream", "_views")

    def __init__(self, gpu: Gpu, stream: Stream, *arrays: object) -> None:
        self._gpu, self._stream, self._relaxed = gpu, stream, RelaxedCapture()
        self._views: list[DeviceView] = []
        handle = stream.handle
        self._others = {0} if handle and stream.implicit and not stream.capturing else set()
        for view in arrays:
            if type(view) is DeviceView:
                self._views.append(view)
                if view.device != gpu.ordinal:
                    gpu.require_local(view)
                if view.stream != handle and view.stream is not None and not stream.capturing:
                    self._others.add(view.stream)
        if not stream.handle or 0 in self._others:
            # While a blocking stream is captured this fails, where any real use would spoil that.
            call(cu.cuStreamIsCapturing, 0)
        for other in self._others:
            if driver.is_capturing(other):
                raise ValueError(
                    "the array's stream is capturing a CUDA graph, which work on another stream "
                    "would miss: pass the capturing stream as stream=."
                )

    def __enter__(self) -> "Ordered":
        for other in self._others:
            driver.make_wait(self._stream.handle, other, self._gpu.spare_events)
        self._relaxed.__enter__()
        return self

    def finish(self) -> None:
        """Wait for the work, after which nothing has to follow it or be kept for it."""
        call(cu.cuStreamSynchronize, self._stream.handle)
        self._views, self._others = [], set()

    def __exit__(self, *error: object) -> None:
        stream = self._stream
        try:
            if stream.implicit:
                for other in self._others:
                    driver.make_wait(other, stream.handle, self._gpu.spare_events)
            if not stream.capturing:
                for view in self._views:
                    self._gpu.keep_until_done(view, stream.handle)
        finally:
            self._relaxed.__exit__()
