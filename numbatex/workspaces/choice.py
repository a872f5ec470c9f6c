"""Choosing the workspace for a call."""

from functools import cache
from typing import Any

from numba import cuda

from numbatex.handle import CPU, SIMULATED
from numbatex.host import contexts
from numbatex.runtime import streams
from numbatex.runtime.interop import Kind
from numbatex.shaders.outputs import refuse_stream_on_cpu
from numbatex.workspaces.cpu import Workspace


@cache
def _has_gpu() -> bool:
    return not SIMULATED and bool(cuda.is_available())


@cache
def _gpu_workspace() -> Any:
    from numbatex.workspaces.gpu import GpuWorkspace

    return GpuWorkspace


def workspace_for(kind: Kind, device: object, stream: object, output: object = None) -> Workspace:
    """``kind`` says where the input is. Another library's ``output`` sets the current stream."""
    if device is not None:
        device = contexts.checked_device(device)
    if kind.on_gpu and device == CPU:
        raise ValueError('device="cpu" disagrees with the input, which is on a GPU: leave it out.')
    if device is None and not kind.on_gpu:
        device = contexts.from_environment()
        device = CPU if device is None and not _has_gpu() else device
    if device == CPU or SIMULATED:
        refuse_stream_on_cpu(stream)
        return Workspace()
    library = streams.library_of(output) or (kind.library if kind.on_gpu else "")
    workspace: Workspace = _gpu_workspace()(kind, library, device, stream)
    return workspace
