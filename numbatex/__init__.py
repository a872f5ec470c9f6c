"""Textures, surfaces and shared memory for Numba's CUDA kernels."""

import importlib as _importlib
import typing as _typing

# This comes first, so that a missing CUDA library is reported with the way to install it.
from numbatex import installation as _installation  # noqa: F401  # isort: skip
from numbatex import compilers as _compilers
from numbatex import interp
from numbatex import pickling as _pickling  # noqa: F401
from numbatex._version import __version__
from numbatex.compilers.numba_types import surface_type, texture_type
from numbatex.derivatives.constants import stop_gradient
from numbatex.device.shared import dynamic_shared_array, shared_array
from numbatex.device.surfaces import (
    surf1DLayeredread,
    surf1DLayeredwrite,
    surf1Dread,
    surf1Dwrite,
    surf2DLayeredread,
    surf2DLayeredwrite,
    surf2Dread,
    surf2Dwrite,
    surf3Dread,
    surf3Dwrite,
    surfCubemapLayeredread,
    surfCubemapLayeredwrite,
    surfCubemapread,
    surfCubemapwrite,
)
from numbatex.device.texel import texel
from numbatex.device.textures import (
    tex1D,
    tex1Dfetch,
    tex1DGrad,
    tex1DLayered,
    tex1DLayeredGrad,
    tex1DLayeredLod,
    tex1DLod,
    tex2D,
    tex2Dgather,
    tex2DGrad,
    tex2DLayered,
    tex2DLayeredGrad,
    tex2DLayeredLod,
    tex2DLod,
    tex3D,
    tex3DGrad,
    tex3DLod,
    texCubemap,
    texCubemapGrad,
    texCubemapLayered,
    texCubemapLayeredGrad,
    texCubemapLayeredLod,
    texCubemapLod,
)
from numbatex.device.uniform import uniform
from numbatex.errors import ClosedError, DriverError, SanitizerError
from numbatex.host.array import CudaArray
from numbatex.host.device import allow_dynamic_shared, free_unused, limits
from numbatex.host.linear import pitched_array
from numbatex.host.texture import Surface, Texture
from numbatex.host.texture_set import TextureSet
from numbatex.host.upload import to_cuda_array
from numbatex.launch.launcher import launcher
from numbatex.sanitizer import switch as _switch
from numbatex.sanitizer.switch import sanitize
from numbatex.shaders.new_arrays import Output
from numbatex.shaders.shader import shader

__all__ = [
    "ClosedError",
    "CudaArray",
    "DriverError",
    "Output",
    "SanitizerError",
    "Surface",
    "Texture",
    "TextureSet",
    "__version__",
    "allow_dynamic_shared",
    "dynamic_shared_array",
    "free_unused",
    "interp",
    "jvp",
    "launcher",
    "limits",
    "ndimage",
    "pitched_array",
    "sanitize",
    "shader",
    "shared_array",
    "stop_gradient",
    "surf1DLayeredread",
    "surf1DLayeredwrite",
    "surf1Dread",
    "surf1Dwrite",
    "surf2DLayeredread",
    "surf2DLayeredwrite",
    "surf2Dread",
    "surf2Dwrite",
    "surf3Dread",
    "surf3Dwrite",
    "surfCubemapLayeredread",
    "surfCubemapLayeredwrite",
    "surfCubemapread",
    "surfCubemapwrite",
    "surface_type",
    "tex1D",
    "tex1DGrad",
    "tex1DLayered",
    "tex1DLayeredGrad",
    "tex1DLayeredLod",
    "tex1DLod",
    "tex1Dfetch",
    "tex2D",
    "tex2DGrad",
    "tex2DLayered",
    "tex2DLayeredGrad",
    "tex2DLayeredLod",
    "tex2DLod",
    "tex2Dgather",
    "tex3D",
    "tex3DGrad",
    "tex3DLod",
    "texCubemap",
    "texCubemapGrad",
    "texCubemapLayered",
    "texCubemapLayeredGrad",
    "texCubemapLayeredLod",
    "texCubemapLod",
    "texel",
    "texture_type",
    "to_cuda_array",
    "uniform",
    "value_and_grad",
    "vjp",
]

if _typing.TYPE_CHECKING:
    from numbatex import ndimage
    from numbatex.derivatives.functions import jvp, value_and_grad, vjp
else:

    def __getattr__(name: str) -> object:
        """``nt.ndimage`` and the derivatives are imported when they are first used."""
        if name in ("jvp", "value_and_grad", "vjp"):
            return getattr(_importlib.import_module("numbatex.derivatives.functions"), name)
        if name != "ndimage":
            raise AttributeError(f"module 'numbatex' has no attribute {name!r}")
        return _importlib.import_module("numbatex.ndimage")


_switch.enabled()  # NUMBATEX_SANITIZE=1 on a GPU must fail, not pass while checking nothing.
_compilers.register()
