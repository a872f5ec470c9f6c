"""The library's own shaders, whose callers have chosen the device and ordered the streams."""

from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

from numbatex.runtime.plans import Recorder
from numbatex.shaders.outputs import Options
from numbatex.shaders.settings import Settings
from numbatex.spec.geometry import Shape

if TYPE_CHECKING:  # Each is imported when its device is first used.
    from numbatex.shaders.cpu import CpuShader
    from numbatex.shaders.gpu import GpuShader
    from numbatex.shaders.shader import Shader

_NO_OPTIONS = Options(None, None, None)


def _options(shape: Shape | None, channel_axis: int | None) -> Options:
    return _NO_OPTIONS if shape is channel_axis is None else Options(shape, None, channel_axis)


class OwnShader:
    """It is compiled under the simulator too, where it runs on the CPU."""

    def __init__(
        self, function: Callable[..., Any], reads: int, double: bool = False, **tuning: Any
    ) -> None:
        """``tuning`` has any of the other fields of :class:`Settings`."""
        settings = Settings(double, None, False, True, False, reads)._replace(**tuning)
        self._arguments = cast(FunctionType, function), settings

    @cached_property
    def public(self) -> "Shader":
        """The same function as a shader that a framework can trace."""
        from numbatex.shaders.shader import Shader

        return Shader(*self._arguments)

    @cached_property
    def _cpu(self) -> "CpuShader":
        from numbatex.shaders.cpu import CpuShader

        return CpuShader(*self._arguments)

    @cached_property
    def _gpu(self) -> "GpuShader":
        from numbatex.shaders.gpu import GpuShader

        return GpuShader(*self._arguments)

    def run(
        self,
        stream: int | None,
        given: tuple[object, ...],
        out: Any,
        shape: Shape | None = None,
        channel_axis: int | None = None,
    ) -> None:
        """With no stream it runs on the CPU. Give ``out``, or ``shape`` if it returns nothing."""
        options = _options(shape, channel_axis)
        if stream is None:
            self._cpu.call(given, out, options, None)
        else:
            plan, values = self._gpu.planned(given, out, options)
            plan.play(values, stream)

    def record(
        self,
        recorder: Recorder,
        given: tuple[object, ...],
        out: Any,
        shape: Shape | None = None,
        channel_axis: int | None = None,
    ) -> None:
        """Add to a plan what :meth:`run` would launch on the GPU."""
        plan, values = self._gpu.planned(given, out, _options(shape, channel_axis))
        recorder.launch(plan.launches, values)
