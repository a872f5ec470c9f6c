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
from numbatex.ndimage import kinds, resampler, splines
from numbatex.ndimage.resampler import Method
from numbatex.runtime import views
from numbatex.runtime.interop import Kind
from numbatex.spec.geometry import Shape
from numbatex.workspaces.choice import workspace_for
from numbatex.workspaces.cpu import Workspace


@dataclass(frozen=True, eq=False)
class Stored:
    context: AnyContext
    #: The coefficients of each real part, in a texture or an array.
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


def checked_method(
    order: Any, mode: object, cval: Any, prefilter: object, dtype: np.dtype
) -> Method:
    order = splines.checked_order(order)
    mode = splines.checked_mode(mode)
    cval = kinds.small_on_host(cval)
    if isinstance(cval, str) or (dtype.kind != "c" and isinstance(cval, complex)):
        raise TypeError(f"cval={cval!r} does not suit an input of {dtype}: pass a real number.")
    return Method(order, mode, complex(cval) if dtype.kind == "c" else float(cval), bool(prefilter))


def _stored(space: Workspace, parts: list[Any]) -> Stored:
    return Stored(contexts.cpu_context() if space.stream is None else contexts.gpu_context(), parts)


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
    :func:`rotate`, :func:`shift` or :func:`zoom`. Their ``order``, ``mode`` and ``cval`` then
    default to those given here, and any other value raises. Their results have the kind and the
    dtype that ``data`` would give. The result closes and pickles as a ``Texture`` does, and with no
    ``stream`` it is ready for use on every stream.
    """
    kind = kinds.kind_of(data)
    with workspace_for(kind, device, stream, input=data) as space:
        given = space.view(data)
        method = checked_method(order, mode, cval, prefilter, given.dtype)
        if not given.ndim:
            raise RuntimeError("data has no axes: pass an array of rank 1 or more.")
        parts = [
            space.kept(
                resampler.coefficients(space, part, method.of_part(i), [True] * part.ndim),
                method.order,
            )
            for i, part in enumerate(views.parts_of(space.usable(given)))
        ]
        return Prepared(
            _stored(space, parts), kind, given.shape, given.dtype.newbyteorder("="), method
        )


def _on_host(part: Any) -> np.ndarray:
    if isinstance(part, np.ndarray):
        return part
    result: np.ndarray = (part.array if isinstance(part, Texture) else part).copy_to_host()
    return result


@reduce.register
def _reduce(prepared: Prepared) -> tuple[Any, ...]:
    stored = prepared._resource
    stored.context.synchronize()
    parts = [(pickling.as_bytes(a), a.dtype.name, a.shape) for a in map(_on_host, stored.parts)]
    state = {
        "parts": parts,
        "kind": prepared._kind._asdict(),
        "shape": prepared.shape,
        "dtype": prepared.dtype.name,
        "method": prepared._method._asdict(),
        "device": CPU if prepared.device == CPU else contexts.CUDA,
    }
    return load, (pickling.VERSION, state)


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
            arrays = (space.usable(pickling.as_texels(*part)) for part in state["parts"])
            stored = _stored(space, [space.kept(array, method.order) for array in arrays])
            return Prepared(stored, kind, state["shape"], np.dtype(state["dtype"]), method)

    return pickling.loaded(
        version,
        "prepared array",
        lambda setting: rebuild(pickling.destination(device, setting, state["device"])),
    )
