"""Choosing a launch's stream, and ordering it with the streams of its arguments."""

from collections.abc import Callable, Sequence

from numbatex.host.gpu.device import Gpu
from numbatex.launch.arguments import ArrayForm, Form, Reading, flattened
from numbatex.runtime import driver, streams
from numbatex.runtime.adapters import OTHER
from numbatex.runtime.driver import RelaxedCapture


class Queue:
    """The streams that matter to the launches of one form of arguments."""

    __slots__ = ("_gpu", "_libraries", "device", "has_one_library", "library")

    def __init__(self, gpu: Gpu, forms: Sequence[Form]) -> None:
        arrays = (form for form in flattened(forms) if isinstance(form, ArrayForm))
        self._gpu, self.device = gpu, gpu.ordinal
        self._libraries = list(dict.fromkeys(a.library for a in arrays if a.library.has_streams))
        self.library = self._libraries[0] if self._libraries else OTHER
        #: Unless an array names a stream, a launch on the current one then needs no ordering.
        self.has_one_library = len(self._libraries) <= 1

    def run(self, reading: Reading, stream: object, launch: Callable[[int], object]) -> None:
        """Call ``launch`` with ``stream``, or with the current one if that is None."""
        handle = (
            streams.current(self.library, self.device)
            if stream is None
            else streams.handle_of(stream)
        )
        # The current stream is the first library's own.
        producers = self._libraries[1:] if stream is None else self._libraries
        if not (producers or reading.streams) or (handle and driver.is_capturing(handle)):
            launch(handle)
            return
        # An array's own stream is ordered both ways, since its next user will rely on that.
        own = set(reading.streams) - {handle}
        current = {library.current_stream(self.device) for library in producers} - {handle}
        for other in own | current:
            if other and driver.is_capturing(other):
                raise ValueError(
                    "an array's stream is capturing a CUDA graph, which work on another stream "
                    "would miss: launch on the capturing stream."
                )
            driver.make_wait(handle, other)
        launch(handle)
        for other in own | current if stream is None else own:
            driver.make_wait(other, handle)
        if reading.borrowed:
            with RelaxedCapture():
                for view in reading.borrowed:
                    self._gpu.keep_until_done(view, handle)
