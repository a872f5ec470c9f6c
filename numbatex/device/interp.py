"""The functions of ``numbatex.interp`` that kernels call."""

from typing import Any, Protocol, SupportsComplex, SupportsFloat, SupportsIndex, cast

from numbatex.device.evaluate import simulate
from numbatex.device.vectors import takes_vectors
from numbatex.handle import AnyTexture
from numbatex.ir.kinds import Omitted
from numbatex.rules.operations import intrinsic
from numbatex.sampling.bases import BSpline, CatmullRom, Tent
from numbatex.sampling.functions import adjoint, interpolate, spline_from_linear_fetches
from numbatex.spec.sampler import Address

Real = SupportsFloat | None
Number = SupportsFloat | SupportsComplex
Layer = SupportsIndex | None


class Array(Protocol):
    @property
    def strides(self) -> tuple[int, ...]: ...


class _DefaultMode(Omitted, str): ...


class _DefaultColor(Omitted, int): ...


_CLAMP, _ZERO = cast(Address, _DefaultMode("clamp")), _DefaultColor(0)


@intrinsic(interpolate, Tent, False, constants=("address",))
@takes_vectors
def linear(
    tex: AnyTexture | Array,
    x: Real,
    y: Real = None,
    z: Real = None,
    layer: Layer = None,
    *,
    address: Address = _CLAMP,
    border_color: Number = _ZERO,
    channel_axis: int | None = None,
) -> Any:
    """Linear interpolation with exact weights, whatever the texture's filter.

    :param tex: A 1D, 2D, 3D, layered or sliced texture, or a plain array with one axis for each
        coordinate. The array may be global, shared or local, and have any strides.
    :param x: The position along the last axis, with the centre of texel ``i`` at ``i + 0.5``.
        ``y`` and ``z`` follow. A texture with normalized coordinates takes those. In a shader, one
        vector may stand for them all.
    :param layer: The layer of a layered texture. It may also follow the last coordinate.
    :param address: What lies outside a plain array: a constant mode, or one for each axis in NumPy
        order. Wrap and mirror work in texel units. A texture takes only its own modes.
    :param border_color: The value outside a plain array under ``"border"``, and that of an empty
        array under any mode. A texture refuses this. With ``channel_axis`` it may be a vector.
    :param channel_axis: In a shader, an axis of a plain array that holds up to 64 channels and
        takes no coordinate. The result is then a vector of them.
    :returns: A float32, a complex64, or a texel of float32 channels. Arrays of float64, complex128
        and 64-bit integers are interpolated in double precision.
    """
    return simulate(linear, tex, x, y, z, layer, address, border_color, channel_axis)


@intrinsic(interpolate, BSpline, False, constants=("address",))
@takes_vectors
def cubic(
    tex: AnyTexture | Array,
    x: Real,
    y: Real = None,
    z: Real = None,
    layer: Layer = None,
    *,
    address: Address = _CLAMP,
    border_color: Number = _ZERO,
    channel_axis: int | None = None,
) -> Any:
    """The cubic B-spline of the texels, which passes through data after :func:`prefilter`.

    The arguments, the result and what lies outside are those of :func:`linear`.
    """
    return simulate(cubic, tex, x, y, z, layer, address, border_color, channel_axis)


@intrinsic(spline_from_linear_fetches)
@takes_vectors
def cubic_fast(
    tex: AnyTexture, x: Real, y: Real = None, z: Real = None, layer: Layer = None
) -> Any:
    """An approximation of :func:`cubic` from a few fetches, with the hardware's 8-bit weights.

    :param tex: A texture with ``filter="linear"``. Outside it, its address modes apply. The
        coordinates are as for :func:`linear`.
    :returns: A float32, a complex64, or a texel of float32 channels.
    """
    return simulate(cubic_fast, tex, x, y, z, layer)


@intrinsic(interpolate, CatmullRom, False, constants=("address",))
@takes_vectors
def catmull_rom(
    tex: AnyTexture | Array,
    x: Real,
    y: Real = None,
    z: Real = None,
    layer: Layer = None,
    *,
    address: Address = _CLAMP,
    border_color: Number = _ZERO,
    channel_axis: int | None = None,
) -> Any:
    """A cubic that passes through the texels with no prefilter.

    The arguments, the result and what lies outside are those of :func:`linear`.
    """
    return simulate(catmull_rom, tex, x, y, z, layer, address, border_color, channel_axis)


@intrinsic(interpolate, Tent, True, constants=("address",))
@takes_vectors
def linear_and_gradient(
    tex: AnyTexture | Array,
    x: Real,
    y: Real = None,
    z: Real = None,
    layer: Layer = None,
    *,
    address: Address = _CLAMP,
    border_color: Number = _ZERO,
    channel_axis: int | None = None,
) -> Any:
    """:func:`linear`, with its derivatives with respect to the position.

    :param tex: A texture or a plain array. It, the coordinates, and what lies outside are as for
        :func:`linear`.
    :returns: The tuple ``(value, d/dx, ...)``. Each derivative is per unit of that coordinate as it
        was passed, so it is larger for normalized coordinates.
    """
    return simulate(linear_and_gradient, tex, x, y, z, layer, address, border_color, channel_axis)


@intrinsic(interpolate, BSpline, True, constants=("address",))
@takes_vectors
def cubic_and_gradient(
    tex: AnyTexture | Array,
    x: Real,
    y: Real = None,
    z: Real = None,
    layer: Layer = None,
    *,
    address: Address = _CLAMP,
    border_color: Number = _ZERO,
    channel_axis: int | None = None,
) -> Any:
    """:func:`cubic`, with its derivatives with respect to the position.

    :param tex: A texture or a plain array. It, the coordinates, and what lies outside are as for
        :func:`linear`.
    :returns: The tuple ``(value, d/dx, ...)``. Each derivative is per unit of that coordinate as it
        was passed, so it is larger for normalized coordinates.
    """
    return simulate(cubic_and_gradient, tex, x, y, z, layer, address, border_color, channel_axis)


@intrinsic(adjoint, Tent, (), constants=("address",))
@takes_vectors
def linear_adjoint(
    array: Array,
    value: Number,
    x: Real,
    y: Real = None,
    z: Real = None,
    *,
    address: Address = "clamp",
    channel_axis: int | None = None,
) -> None:
    """Add ``value``, times each weight that :func:`linear` would use, into ``array`` atomically.

    :param array: A plain array of floats or complex numbers, with one axis for each coordinate.
    :param value: The number to spread. If it is the gradient of a result of :func:`linear`, then
        ``array`` receives the gradient with respect to the texels.
    :param x: The position along the last axis, as for :func:`linear`. ``y`` and ``z`` follow.
    :param address: A constant mode, or one for each axis. Under ``"border"``, what falls outside
        the array is dropped. The other modes add it to the element that a read would use.
    :param channel_axis: In a shader, an axis that holds channels. ``value`` is then a vector.
    """
    simulate(linear_adjoint, array, value, x, y, z, address, channel_axis)


@intrinsic(adjoint, BSpline, (), constants=("address",))
@takes_vectors
def cubic_adjoint(
    array: Array,
    value: Number,
    x: Real,
    y: Real = None,
    z: Real = None,
    *,
    address: Address = "clamp",
    channel_axis: int | None = None,
) -> None:
    """Add ``value``, times each weight that :func:`cubic` would use, into ``array`` atomically.

    The arguments are those of :func:`linear_adjoint`. Under ``"border"``, what falls outside the
    array is dropped.
    """
    simulate(cubic_adjoint, array, value, x, y, z, address, channel_axis)


@intrinsic(adjoint, CatmullRom, (), constants=("address",))
@takes_vectors
def catmull_rom_adjoint(
    array: Array,
    value: Number,
    x: Real,
    y: Real = None,
    z: Real = None,
    *,
    address: Address = "clamp",
    channel_axis: int | None = None,
) -> None:
    """Add ``value``, times each weight of :func:`catmull_rom`, into ``array`` atomically.

    The arguments are those of :func:`linear_adjoint`. Under ``"border"``, what falls outside the
    array is dropped.
    """
    simulate(catmull_rom_adjoint, array, value, x, y, z, address, channel_axis)
