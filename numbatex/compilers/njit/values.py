"""How handles and float16 cross between Python and ``numba.njit``'s code."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, imputils, types
from numba.extending import NativeValue, box, models, register_model, unbox

from numbatex.compilers import half
from numbatex.compilers.half import HALF, Half
from numbatex.compilers.njit.emitter import DIALECT, NjitEmitter
from numbatex.internals.numba import compiled

#: numba-cuda adopts all that is in Numba's own registry, so the CPU's lowerings have another.
LOWERINGS = imputils.Registry("numbatex")

register_model(DIALECT.TexelType)(models.UniTupleModel)


@register_model(DIALECT.HandleType)
class _HandleModel(models.StructModel):
    def __init__(self, manager: Any, handle: Any) -> None:
        hold = types.MemInfoPointer(types.voidptr)
        super().__init__(manager, handle, [("meminfo", hold), ("address", types.uint64)])


@unbox(DIALECT.HandleType)
def _unbox_handle(kind: Any, given: Any, c: Any) -> Any:
    """The value keeps the memory alive by itself, whatever becomes of the handle."""
    handle = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    pair = c.pyapi.call_method(given, "_for_compiled_code")
    failed = cgutils.is_null(c.builder, pair)
    with c.builder.if_then(c.builder.not_(failed)):
        handle.address = c.pyapi.long_as_ulonglong(c.pyapi.tuple_getitem(pair, 0))
        if c.context.enable_nrt:
            handle.meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(cgutils.voidptr_t(None), pair)
    return NativeValue(handle._getvalue(), is_error=failed, cleanup=lambda: c.pyapi.decref(pair))


@box(DIALECT.HandleType)
def _refuse_to_box(kind: Any, value: Any, c: Any) -> Any:
    """It raises only when it runs, as compiled callers may use the same function."""
    if c.context.enable_nrt:
        c.context.nrt.decref(c.builder, kind, value)
    c.pyapi.err_set_string(
        "PyExc_TypeError",
        f"compiled code cannot hand a {kind.description.role} back to Python. Keep the object "
        "that you passed in, or return its index in a list or a set.",
    )
    return c.pyapi.get_null_object()


@register_model(Half)
class _HalfModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.IntType(16))


def _from_half(context: Any, builder: Any, source: Any, target: Any, bits: Any) -> Any:
    value_of = compiled(half.value_of, (types.uint16,))
    return context.cast(
        builder, NjitEmitter(context, builder).call(value_of, [bits]), types.float32, target
    )


def _to_half(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    bits_of = compiled(half.bits_of, (types.float64,))
    return NjitEmitter(context, builder).call(
        bits_of, [context.cast(builder, value, source, types.float64)]
    )


for _other in (types.Float, types.Integer, types.Complex, types.Boolean):
    LOWERINGS.lower_cast(Half, _other)(_from_half)
for _other in (types.Float, types.Integer, types.IntegerLiteral, types.Boolean):
    LOWERINGS.lower_cast(_other, Half)(_to_half)


@box(Half)
def _box_half(kind: Any, bits: Any, c: Any) -> Any:
    return c.pyapi.float_from_double(_from_half(c.context, c.builder, HALF, types.float64, bits))
