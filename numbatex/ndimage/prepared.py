"""Data that has been filtered and stored once, to be sampled many times."""

import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from numbatex import pickling
from numbatex.handle import CPU, SIMULATED, Closable, Device, reduce
from numbatex.host import contexts
from numbatex.host.backend import AnyContext
from numbatex.host.texture import Texture
from numbatex.ndimage import kinds
from numbatex.ndimage.methods import checked_method
from numbatex.ndimage.resampler import Method, Resampler
from numbatex.resamplers.affine import Affine
from numbatex.runtime import views
from numbatex.runtime.interop import Kind
from numbatex.runtime.views import View
from numbatex.sampling.precision import working_precision
from numbatex.spec.formats import part_dtype
from numbatex.spec.geometry import Shape
from numbatex.workspaces.choice import workspace_for
from numbatex.workspaces.cpu import Workspace


@dataclass(frozen=True, eq=False)
class Stored:
    context: AnyContext
    #: Textures or arrays: any coefficients of each real part, and then the samples of each.
    parts: list[Any]


class Prepared(Closable[Stored]):
    """What :func:`prepare` returns. ``shape`` and ``dtype`` are those of the original data."""

    def __init__(
        self, stored: Stored, kind: Kind, shape: Shape, dtype: np.dtype, method: Method
    ) -> None:
        self._hold(stored)
        self._kind, self._method, self.shape, self.dtype = kind, method, shape, dtype

    def __deepcopy__(self, memo: object) -> Any:
        return load(*reduce(self)[1], device=self.device)

    def __repr__(self) -> str:
        order, mode, *_ = self._method
        return f"<{'closed ' * self.closed}prepared {self.shape} {self.dtype}, {order=}, {mode=}>"


def _stored(space: Workspace, samples: list[View], method: Method) -> Stored:
    """The samples serve the calls that leave an axis alone, or that need more precision."""
    parts = []
    for index, part in enumerate(samples if method.filters else ()):
        if 0 not in part.shape:
            work = working_precision(part.dtype)
            part = method.coefficients(space, part, index, range(part.ndim), work)
        parts.append(space.kept(part, method.order))
    # At order 0 they are kept in a plain array, which the prefilter can read.
    parts += [space.kept(part, 0 if method.filters else method.order) for part in samples]
    return Stored(contexts.gpu_context() if space.on_gpu else contexts.cpu_context(), parts)


def prepare(
    data: Any,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
    *,
    device: Device = None,
    stream: object = None,
) -> Prepared:
    """Filter ``data`` and store a copy of it, in the form that samples fastest.

    Pass the result as the ``input`` of :func:`affine_transform`, :func:`map_coordinates`,
    :func:`rotate`, :func:`shift` or :func:`zoom`. Their ``order``, ``mode``, ``cval`` and
    ``prefilter`` then default to those given here, and any other value raises. Their results are
    those that ``data`` would give. The result closes and pickles as a ``Texture`` does, and with no
    ``stream`` it is ready for use on every stream.
    """
    kind = kinds.kind_of(data)
    with workspace_for(kind, device, stream, input=data) as space:
        given = space.view(data)
        method = checked_method(order, mode, cval, prefilter, given.dtype)
        if not given.ndim:
            raise RuntimeError("data has no axes: pass an array of rank 1 or more.")
        stored = _stored(space, views.parts_of(space.usable(given)), method)
        return Prepared(stored, kind, given.shape, given.dtype.newbyteorder("="), method)


def _on_host(part: Any) -> np.ndarray:
    if isinstance(part, np.ndarray):
        return part
    result: np.ndarray = (part.array if isinstance(part, Texture) else part).copy_to_host()
    return result


@reduce.register
def _reduce(prepared: Prepared) -> tuple[Any, ...]:
    stored = prepared._resource
    stored.context.synchronize()
    samples = map(_on_host, stored.parts[-2 if prepared.dtype.kind == "c" else -1 :])
    state = {
        "samples": [(pickling.as_bytes(a), a.dtype.name, a.shape) for a in samples],
        "kind": prepared._kind._asdict(),
        "shape": prepared.shape,
        "dtype": prepared.dtype.name,
        "method": prepared._method._asdict(),
        "device": CPU if prepared.device == CPU else contexts.CUDA,
    }
    return load, (pickling.VERSION, state)


def _evaluated(
    space: Workspace, coefficients: View, shape: Shape, dtype: np.dtype, method: Method
) -> View:
    """Pickles of version 2 hold only the coefficients, whose spline passes through the data."""
    samples, method = space.temporary(shape, dtype), method._replace(prefilter=False)
    padding = [(padded - n) / 2 for padded, n in zip(coefficients.shape, shape)]
    if 0 not in shape:
        resampler = Resampler(coefficients.shape, coefficients.dtype, shape, dtype, method, False)
        identity = Affine.diagonal([1.0] * len(shape), padding)
        resampler.run(space, [coefficients], (), *resampler.encode(identity), samples)
    return samples


def load(version: int, state: dict[str, Any], *, device: Device = None) -> Any:
    """Stored pickles name this function. Only a copy passes ``device``."""

    def rebuild(place: object) -> Prepared:
        kind, method = Kind(**state["kind"]), Method(**state["method"])
        if kind.on_gpu and (kind.library != "numba" if SIMULATED else place == CPU):
            kind = kind._replace(
                on_gpu=False, library=kind.library if kind.library in ("torch", "jax") else "numpy"
            )
        importlib.import_module(kind.library)
        with workspace_for(
            kind._replace(on_gpu=kind.on_gpu and place != CPU), place, None
        ) as space:
            shape, dtype, has_samples = state["shape"], np.dtype(state["dtype"]), version > 2
            stored = state["samples" if has_samples else "parts"]
            parts = [space.usable(pickling.as_texels(*part)) for part in stored]
            if method.filters and not has_samples:
                parts = [
                    _evaluated(space, part, shape, part_dtype(dtype), method) for part in parts
                ]
            return Prepared(_stored(space, parts, method), kind, shape, dtype, method)

    return pickling.loaded(
        version,
        "prepared array",
        lambda setting: rebuild(pickling.destination(device, setting, state["device"])),
    )
