"""Handles as Numba types. This much works under the simulator too."""

from typing import Any, NoReturn, Unpack

from numba.core.typing.typeof import typeof_impl as core_typeof_impl
from numba.cuda.typing.typeof import typeof_impl

from numbatex.compilers.dialect import NJIT, Dialect, dialect_of
from numbatex.handle import CPU, Closable, Handle, not_an_argument, not_on_a_gpu
from numbatex.ir.texel import TEXELS
from numbatex.spec import description
from numbatex.spec.sampler import SamplerOptions

DIALECT = dialect_of("numba.cuda")


def register_typeof(dialect: Dialect, dispatcher: Any, takes_cpu: bool = False) -> None:
    """``numba.typeof`` serves both ``njit`` and explicit signatures for the GPU."""

    @dispatcher.register(Handle)
    def typeof_handle(handle: Handle, context: Any) -> Any:
        on_cpu = handle._device == CPU
        if on_cpu and not takes_cpu:
            raise TypeError(not_on_a_gpu(handle))
        own = dialect_of(NJIT) if on_cpu else dialect
        if context.purpose.name == "constant":
            own.refuse_captured(handle._description)
        return own.handle_type(handle._description)

    @dispatcher.register(Closable)
    def refuse_memory(thing: Closable[Any], context: Any) -> NoReturn:
        raise TypeError(not_an_argument(thing))

    def typeof_texel(texel: Any, context: Any) -> Any:
        return (dialect_of(NJIT) if takes_cpu else dialect).texel_type(texel.x.dtype, len(texel))

    for kind in TEXELS.values():
        dispatcher.register(kind, typeof_texel)


register_typeof(DIALECT, typeof_impl)
register_typeof(DIALECT, core_typeof_impl, takes_cpu=True)


def texture_type(
    geometry: str, dtype: Any, *, channels: int = 1, **sampling: Unpack[SamplerOptions]
) -> Any:
    """A texture's Numba type, for explicit signatures. It needs no texture and no GPU.

    ``geometry`` is ``"1d"``, ``"2d"``, ``"3d"``, ``"1d_layered"``, ``"2d_layered"``,
    ``"cubemap"``, ``"cubemap_layered"`` or ``"linear"``; ``sampling`` is as for :class:`Texture`.
    """
    return DIALECT.handle_type(description.checked_texture(geometry, dtype, channels, sampling))


def surface_type(geometry: str, dtype: Any, *, channels: int = 1) -> Any:
    """A surface's Numba type; see :func:`texture_type`."""
    return DIALECT.handle_type(description.checked_surface(geometry, dtype, channels))
