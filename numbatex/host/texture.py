"""Textures and surfaces: the handles through which a kernel reaches an array."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar, Unpack, cast

from numbatex.device.evaluate import assign, subscript
from numbatex.errors import KernelMisuseError
from numbatex.handle import (
    Device,
    Handle,
    NumberedResource,
    SurfaceHandle,
    TextureHandle,
    in_simulated_kernel,
)
from numbatex.host import linear
from numbatex.host.array import CudaArray, Levels, TexelAttributes
from numbatex.host.backend import AnyLevel, LinearMemory, SurfaceObject, TextureObject
from numbatex.host.contexts import OnDevice, Switch, require_agreement
from numbatex.host.upload import Upload, refuse_storage_options
from numbatex.runtime import adapters
from numbatex.runtime.untraced import untraced
from numbatex.spec import checks, description
from numbatex.spec.geometry import GEOMETRIES, LINEAR
from numbatex.spec.layout import Layout
from numbatex.spec.limits import Limits, require_fit
from numbatex.spec.sampler import (
    OPTIONS,
    Address,
    AddressMode,
    Color,
    Filter,
    ReadMode,
    Sampler,
    SamplerOptions,
    checked_sampler,
)


class _ArrayHandle(TexelAttributes, Handle[NumberedResource]):
    _array: Any

    def close(self) -> None:
        self._array = None
        super().close()

    def _summary(self) -> str:
        return f"{self._description} of shape {self.shape}"

    def __len__(self) -> int:
        return self.shape[0]

    __getitem__ = subscript
    __setitem__ = assign


OptionValue = TypeVar("OptionValue")
Sampling = tuple[Sampler, description.Description]


def sampling_of(layout: Layout, options: Mapping[str, object]) -> Sampling:
    format = layout.geometry, layout.user_dtype, layout.user_channels
    sampler = checked_sampler(*format, layout.levels, options)
    return sampler, description.of_texture(*format, sampler)


@checks.cached_for_plain_values
def _checked_by_name(layout_and_names: tuple[Layout, tuple[str, ...]], *values: object) -> Sampling:
    layout, names = layout_and_names
    return sampling_of(layout, dict(zip(names, values)))


def _as_slices(volume: Layout, limits: Limits) -> Layout:
    fix = "Leave sliced=True out, or put a shorter axis first"
    require_fit("a sliced texture", volume.shape, limits.texture["2d_layered"], limits, fix)
    return replace(volume, geometry=GEOMETRIES["2d_layered"])


class _Option(Generic[OptionValue]):
    """The sampler's option of this name, which is read-only."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, texture: "Texture", owner: type | None = None) -> OptionValue:
        return cast(OptionValue, self if texture is None else texture._option(self._name))

    def __set__(self, texture: "Texture", value: NoReturn) -> None:
        raise AttributeError(
            f"a texture's {self._name} cannot change. Make another over the same memory, as in "
            f"nt.Texture(tex.array, {self._name}={value!r})."
        )


class Texture(_ArrayHandle[TextureObject], TextureHandle[TextureObject]):
    """A read-only view of texels with a sampler, to pass to a kernel.

    :param source: A :class:`CudaArray`, which is shared, or any other array, which is copied by
        :func:`to_cuda_array`. The keywords from ``channel_axis`` on are passed to that function.
    :param filter: ``"point"`` or ``"linear"``.
    :param address: ``"clamp"``, ``"border"``, ``"wrap"`` or ``"mirror"``, or one for each spatial
        axis in NumPy order. The last two need ``normalized_coords``.
    :param normalized_coords: Whether coordinates run from 0 to 1, and not to the extent.
    :param read: ``"element"``, or ``"normalized"`` for 8 and 16-bit integers as floats within ±1.
    :param srgb: Decode normalized uint8 colours to linear light before filtering.
    :param border_color: A number, or one for each channel, in the units that a fetch returns.
    :param mip_filter: ``"point"`` or ``"linear"``, between mip levels.
    :param lod_bias: Added to the level in ``Lod`` and ``Grad`` fetches; -15 to 15.
    :param lod_range: The lowest and the highest level to read; None means all.
    :param max_anisotropy: 1 to 16, for ``Grad`` fetches.
    :param seamless: Filter across the edges of a cubemap's faces.
    :param sliced: Keep a volume as a stack of 2D layers, which ``nt.interp`` reads several times
        as fast as a 3D array. ``tex3D`` cannot read it, and it has no mipmaps.

    The host can read each of those options back as an attribute. There, ``address`` has one mode
    for each axis, and ``border_color`` one number for each channel.

    .. code-block:: python

        @cuda.jit
        def shift(tex, out, dx):
            x, y = cuda.grid(2)
            if y < out.shape[0] and x < out.shape[1]:
                out[y, x] = nt.tex2D(tex, x + 0.5 + dx, y + 0.5)

        shift[grid, block](nt.Texture(image, filter="linear"), out, 0.25)
    """

    _sampler: Sampler
    #: ``torch.tickets`` sets these, once ``torch.compile`` has met a texture.
    _ticket: Any = None
    _on_making: ClassVar[Callable[["Texture"], None] | None] = None
    filter = _Option[Filter]()
    address = _Option[tuple[AddressMode, ...]]()
    normalized_coords = _Option[bool]()
    read = _Option[ReadMode]()
    srgb = _Option[bool]()
    border_color = _Option[tuple[float, ...] | complex]()
    mip_filter = _Option[Filter]()
    lod_bias = _Option[float]()
    lod_range = _Option[tuple[float, float] | None]()
    max_anisotropy = _Option[int]()
    seamless = _Option[bool]()
    sliced = _Option[bool]()

    @untraced
    @checks.suggesting_keywords
    def __new__(
        cls,
        source: Any,
        *,
        filter: Filter = "point",
        address: Address = "clamp",
        normalized_coords: bool = False,
        read: ReadMode = "element",
        srgb: bool = False,
        border_color: Color = 0,
        mip_filter: Filter = "point",
        lod_bias: float = 0.0,
        lod_range: tuple[float, float] | None = None,
        max_anisotropy: int = 1,
        seamless: bool = False,
        sliced: bool = False,
        channel_axis: int | None = None,
        dtype: Any = None,
        layered: bool = False,
        cubemap: bool = False,
        levels: Levels = 1,
        stream: object = None,
        device: Device = None,
    ) -> Self:
        storage = channel_axis, dtype, layered, cubemap, levels, stream
        # The cache of checked options skips floats, so pass the default 0.0 as the int 0.
        bias = 0 if type(lod_bias) is float and not lod_bias else lod_bias
        options = filter, address, normalized_coords, read, srgb, border_color
        others = mip_filter, bias, lod_range, max_anisotropy, seamless, sliced
        if isinstance(source, CudaArray):
            refuse_storage_options("Texture", *storage)
            require_agreement(device, source.device, "the array")
            level = source._resource
            sampling = _checked_by_name((level.layout, OPTIONS), *options, *others)
            if sliced and not level.layout.geometry.layered:
                raise ValueError(
                    f"sliced=True needs a layered array, and got {source}. Make the array with "
                    "layered=True, and fill it by copy_from."
                )
            return cls._with_sampler(level, sampling, source)
        with Switch(device) as switch:
            upload = Upload(source, *storage)
            sampling = _checked_by_name((upload.layout, OPTIONS), *options, *others)
            context = switch.context()
            if sliced:
                upload.layout = _as_slices(upload.layout, context.limits)
            array = upload.run(context, sampling[0].srgb)
            return cls._with_sampler(array._held or array._resource, sampling, array)

    @classmethod
    def _with_sampler(cls, memory: AnyLevel | LinearMemory, sampling: Sampling, array: Any) -> Self:
        sampler, kind = sampling
        texture = memory.context.texture(memory, sampler)
        kind = kind if texture.may_gather else kind._replace(may_gather=False)
        self = cls._from_resource(texture, kind)
        self._layout, self._array, self._sampler = memory.layout, array, sampler
        if isinstance(array, CudaArray):
            self._library, self._histories = array._library, array._histories
        else:
            self._library, self._in_place = adapters.of(array), (array,)
        if Texture._on_making:
            Texture._on_making(self)
        return self

    def close(self) -> None:
        self._ticket = None
        super().close()

    def _option(self, name: str) -> Any:
        if in_simulated_kernel():
            raise KernelMisuseError(
                f"a texture's .{name} can be read only on the host: pass it as an argument."
            )
        value = getattr(self._sampler, name)
        return complex(*value) if name == "border_color" and self._layout.is_complex else value

    @property
    def array(self) -> CudaArray | Any:
        """The :class:`CudaArray` under this texture, or the device array that it reads in place."""
        _ = self._resource
        return self._array

    @classmethod
    @untraced
    def from_linear(
        cls,
        device_array: Any,
        *,
        channel_axis: int | None = None,
        read: ReadMode = "element",
        srgb: bool = False,
        device: Device = None,
    ) -> Self:
        """A texture for :func:`tex1Dfetch` over a contiguous 1D device array, with no copy.

        With ``device="cpu"`` it takes a NumPy array, and so does :meth:`from_pitched`.
        """
        with OnDevice(device) as context:
            memory = linear.linear_memory(
                context, "from_linear", LINEAR, device_array, channel_axis
            )
            sampling = sampling_of(memory.layout, {"read": read, "srgb": srgb})
            return cls._with_sampler(memory, sampling, device_array)

    @classmethod
    @untraced
    def from_pitched(
        cls,
        device_array: Any,
        *,
        channel_axis: int | None = None,
        device: Device = None,
        **sampling: Unpack[SamplerOptions],
    ) -> Self:
        """A 2D texture over a device array with aligned rows, with no copy.

        :func:`pitched_array` makes such an array. ``sampling`` is as for :class:`Texture`.
        """
        with OnDevice(device) as context:
            memory = linear.linear_memory(
                context, "from_pitched", linear.PITCHED, device_array, channel_axis
            )
            checked = _checked_by_name((memory.layout, tuple(sampling)), *sampling.values())
            return cls._with_sampler(memory, checked, device_array)


def _require_surface_fit(layout: Layout, limits: Limits) -> None:
    name = layout.geometry.name
    require_fit(f"a {name} surface", layout.shape, limits.surface[name], limits)


class Surface(_ArrayHandle[SurfaceObject], SurfaceHandle[SurfaceObject]):
    """A view through which a kernel reads and writes the texels of a :class:`CudaArray`.

    ``source`` is shared or copied as for :class:`Texture`. Of several levels, it reaches the first.

    .. code-block:: python

        @cuda.jit
        def brighten(surf):
            x, y = cuda.grid(2)
            surf[y, x] = surf[y, x] * 2  # Outside, this reads zero and writes nothing.
    """

    _notes_writes = True

    @untraced
    @checks.suggesting_keywords
    def __new__(
        cls,
        source: Any,
        *,
        channel_axis: int | None = None,
        dtype: Any = None,
        layered: bool = False,
        cubemap: bool = False,
        levels: Levels = 1,
        stream: object = None,
        device: Device = None,
    ) -> Self:
        storage = channel_axis, dtype, layered, cubemap, levels, stream
        if isinstance(source, CudaArray):
            refuse_storage_options("Surface", *storage)
            require_agreement(device, source.device, "the array")
            _require_surface_fit(source._layout, source._resource.context.limits)
            return cls._over(source)
        with Switch(device) as switch:
            upload, context = Upload(source, *storage), switch.context()
            _require_surface_fit(upload.layout, context.limits)
            return cls._over(upload.run(context))

    @classmethod
    def _over(cls, array: CudaArray) -> Self:
        layout, level = array._layout, array._resource
        if not level.storage.takes_surfaces:
            raise ValueError(
                f"{array} was made without the flag for surfaces. Have its library make it with "
                "CUDA_ARRAY3D_SURFACE_LDST (cudaArraySurfaceLoadStore), or copy its texels."
            )
        kind = description.of_surface(layout.geometry, layout.user_dtype, layout.user_channels)
        self = cls._from_resource(level.context.surface(level), kind)
        self._layout, self._array, self._library = layout, array, array._library
        self._histories = array._histories
        return self

    @property
    def _held(self) -> SurfaceObject | None:
        """Whatever takes the resource may write through it."""
        if self._notes_writes and self._histories:
            self._histories[0].note_write()
        return self._open

    @_held.setter
    def _held(self, resource: SurfaceObject | None) -> None:
        self._open = resource

    @property
    def closed(self) -> bool:
        """Whether :meth:`close` has been called."""
        return self._open is None

    @property
    def array(self) -> CudaArray:
        """The :class:`CudaArray` under this surface."""
        if self.closed:
            _ = self._resource
        return self._array
