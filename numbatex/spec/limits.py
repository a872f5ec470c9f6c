"""A device's limits, and the checks against them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from numbatex.errors import TooLargeError
from numbatex.spec.geometry import Shape
from numbatex.spec.layout import Layout

#: What one block may declare statically, and use without opting in, on every GPU.
STATIC_SHARED_BYTES = 48 * 1024
#: The most bytes that one load or store moves.
WIDEST_ACCESS = 16


class _ShapesByGeometry(Mapping[str, Shape]):
    """Read-only like a ``MappingProxyType``, which cannot be pickled."""

    def __init__(self, shapes: dict[str, Shape]) -> None:
        self._shapes = shapes

    def __getitem__(self, geometry: str) -> Shape:
        return self._shapes[geometry]

    def __iter__(self) -> Iterator[str]:
        return iter(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)

    def __repr__(self) -> str:
        return repr(self._shapes)


@dataclass(frozen=True)
class Limits:
    """What :func:`limits` returns. Shapes are the largest allowed, in NumPy order."""

    #: The GPU's name.
    name: str
    #: By geometry: arrays and textures. ``"linear"`` is for :meth:`Texture.from_linear`.
    texture: Mapping[str, Shape]
    #: By geometry: arrays that can back a surface.
    surface: Mapping[str, Shape]
    #: By geometry: arrays with more than one level.
    mipmapped: Mapping[str, Shape]
    #: 2D textures for which CUDA promises :func:`tex2Dgather`.
    gather: Shape
    #: Textures made by :meth:`Texture.from_pitched`.
    pitched: Shape
    #: Their longest row, padding included, in bytes.
    pitch_bytes: int
    #: Their rows are a multiple of this many bytes apart.
    pitch_alignment: int
    #: Linear and pitched memory starts at a multiple of this many bytes.
    address_alignment: int
    #: Static shared memory of one block, in bytes.
    static_shared_bytes: int
    #: All shared memory of one block after :func:`allow_dynamic_shared`, in bytes.
    dynamic_shared_bytes: int
    #: The most bytes that :meth:`Texture.from_linear` can read, whatever the count of texels.
    linear_bytes: int = 1 << 32
    #: A 3D texture with one level may fit this shape in place of ``texture["3d"]``.
    alternate_3d: Shape = (0, 0, 0)


def fits(shape: Shape, limit: Shape) -> bool:
    return all(extent <= most for extent, most in zip(shape, limit))


def require_fit(what: str, shape: Shape, limit: Shape, limits: Limits, fix: str = "") -> None:
    if not fits(shape, limit):
        raise TooLargeError(
            f"shape {shape} is too large for {what}: the limit on {limits.name} is {limit}. "
            f"{fix or 'Split the data'}; nt.limits() lists every limit."
        )


def can_gather(layout: Layout, limits: Limits) -> bool:
    """Whether an array gets the driver's gather flag."""
    return layout.geometry.name == "2d" and fits(layout.shape, limits.gather)


def can_back_surface(layout: Layout, limits: Limits) -> bool:
    return fits(layout.shape, limits.surface[layout.geometry.name])


def require_linear_fit(what: str, layout: Layout, limits: Limits) -> None:
    most = min(limits.texture["linear"][0], limits.linear_bytes // layout.itemsize)
    require_fit(f"{what} with texels of {layout.itemsize} bytes", layout.shape, (most,), limits)


def require_array_fit(layout: Layout, limits: Limits) -> None:
    name = layout.geometry.name
    fix = {
        "1d": "Use Texture.from_linear, or a 2D shape",
        "3d": f"A deeper one fits {limits.alternate_3d}; otherwise split the data",
    }.get(name, "")
    if name != "3d" or not fits(layout.shape, limits.alternate_3d):
        require_fit(f"a {name} array", layout.shape, limits.texture[name], limits, fix)
    if layout.levels > 1:
        require_fit(f"a mipmapped {name} array", layout.shape, limits.mipmapped[name], limits)


def from_attributes(
    name: str, attribute: Mapping[str, int], linear_texels: int, linear_bytes: int
) -> Limits:
    """Limits from the driver's ``CU_DEVICE_ATTRIBUTE_*`` values, keyed without that prefix."""

    def shape(family: str, axes: str) -> Shape:
        return tuple(attribute[f"MAXIMUM_{family}_{axis}"] for axis in axes.split())

    def table(unit: str) -> dict[str, Shape]:
        # The driver counts a layered cubemap's faces as its layers.
        faces, edge = shape(f"{unit}CUBEMAP_LAYERED", "LAYERS WIDTH")
        return {
            "1d": shape(f"{unit}1D", "WIDTH"),
            "2d": shape(f"{unit}2D", "HEIGHT WIDTH"),
            "3d": shape(f"{unit}3D", "DEPTH HEIGHT WIDTH"),
            "1d_layered": shape(f"{unit}1D_LAYERED", "LAYERS WIDTH"),
            "2d_layered": shape(f"{unit}2D_LAYERED", "LAYERS HEIGHT WIDTH"),
            "cubemap": (6, *shape(f"{unit}CUBEMAP", "WIDTH WIDTH")),
            "cubemap_layered": (faces // 6, 6, edge, edge),
        }

    mipmapped = {
        "1d": shape("TEXTURE1D_MIPMAPPED", "WIDTH"),
        "2d": shape("TEXTURE2D_MIPMAPPED", "HEIGHT WIDTH"),
    }
    return Limits(
        name=name,
        texture=_ShapesByGeometry(table("TEXTURE") | {"linear": (linear_texels,)}),
        surface=_ShapesByGeometry(table("SURFACE")),
        mipmapped=_ShapesByGeometry(table("TEXTURE") | mipmapped),
        gather=shape("TEXTURE2D_GATHER", "HEIGHT WIDTH"),
        pitched=shape("TEXTURE2D_LINEAR", "HEIGHT WIDTH"),
        pitch_bytes=attribute["MAXIMUM_TEXTURE2D_LINEAR_PITCH"],
        pitch_alignment=attribute["TEXTURE_PITCH_ALIGNMENT"],
        address_alignment=attribute["TEXTURE_ALIGNMENT"],
        static_shared_bytes=STATIC_SHARED_BYTES,
        dynamic_shared_bytes=attribute["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"],
        linear_bytes=linear_bytes,
        alternate_3d=shape("TEXTURE3D", "DEPTH_ALTERNATE HEIGHT_ALTERNATE WIDTH_ALTERNATE"),
    )


_H100_ARRAYS = {
    "1d": (131072,),
    "2d": (65536, 131072),
    "3d": (16384, 16384, 16384),
    "1d_layered": (2048, 32768),
    "2d_layered": (2048, 32768, 32768),
    "cubemap": (6, 32768, 32768),
    "cubemap_layered": (341, 6, 32768, 32768),
}
#: The GPU that the simulator stands in for.
H100 = Limits(
    name="NVIDIA H100 80GB HBM3",
    texture=_ShapesByGeometry(_H100_ARRAYS | {"linear": (1 << 30,)}),
    surface=_ShapesByGeometry(_H100_ARRAYS | {"1d": (32768,)}),
    mipmapped=_ShapesByGeometry(_H100_ARRAYS | {"1d": (32768,), "2d": (32768, 32768)}),
    gather=(32768, 32768),
    pitched=(65000, 131072),
    pitch_bytes=2097120,
    pitch_alignment=32,
    address_alignment=512,
    static_shared_bytes=STATIC_SHARED_BYTES,
    dynamic_shared_bytes=232448,
    linear_bytes=1 << 32,
    alternate_3d=(32768, 8192, 8192),
)
