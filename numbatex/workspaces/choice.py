"""Choosing the workspace for a call."""

from functools import cache
from typing import Any

from numbatex.handle import CPU, SIMULATED
from numbatex.host import contexts
from numbatex.runtime import adapters
from numbatex.runtime.adapters import OTHER
from numbatex.runtime.adapters.base import Array
from numbatex.runtime.interop import Kind
from numbatex.shaders.outputs import refuse_stream_on_cpu
from numbatex.workspaces.cpu import Workspace


@cache
def _gpu_workspace() -> Any:
    from numbatex.workspaces.gpu import GpuWorkspace

    return GpuWorkspace


def _gpu_holding(array: Array) -> int | None:
    adapter = adapters.of(array)
    is_array = array is not None and not isinstance(array, type)
    return adapter.device_of(array) if is_array and adapter.is_on_gpu(array) else None


def workspace_for(
    kind: Kind, device: object, stream: object, output: Array = None, input: Array = None
) -> Workspace:
    """A call runs on the GPU that holds its input, or else on the one that holds its output.

    ``kind`` is the input's. Another library's ``output`` sets the current stream.
    """
    if device is not None:
        device = contexts.checked_device(device)
    if kind.on_gpu and device == CPU:
        raise ValueError('device="cpu" disagrees with the input, which is on a GPU: leave it out.')
    if device is None and not kind.on_gpu:
        device = contexts.from_environment()
        device = CPU if device is None and not contexts.has_gpu() else device
    if device == CPU or SIMULATED:
        refuse_stream_on_cpu(stream)
        return Workspace()
    holder = _gpu_holding(input if kind.on_gpu else output)
    if holder is not None:
        contexts.require_agreement(device, holder, "the input" if kind.on_gpu else "the output")
        device = holder
    library = adapters.of(output)
    if not library.has_streams:
        library = kind.adapter if kind.on_gpu else OTHER
    workspace: Workspace = _gpu_workspace()(library, device, stream, kind.on_gpu)
    return workspace
