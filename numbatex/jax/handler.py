"""The function that XLA calls on a GPU. It is machine code, and makes the driver's calls itself.

It is passed an ``XLA_FFI_CallFrame``, as ``xla/ffi/api/c_api.h`` in jaxlib defines it. Every
structure is read as 64-bit words. The call's one attribute is the address of a :class:`Header`.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import jax
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from numbatex.internals.numba import scalar
from numbatex.jax.arguments import WRITTEN_SINCE

TARGET = "numbatex_shader"
#: A call's word is an offset from zero, the stream, the call's own words, or one of the buffers.
ZERO, STREAM, WORDS, FIRST_BUFFER = range(4)
#: ``cuLaunchKernel`` takes this many. A function that takes fewer ignores the rest.
ARGUMENTS = 11

#: XLA serves a handler of this version for as long as it keeps these layouts.
_MAJOR, _MINOR = 0, 1
_FRAME_BYTES, _LIST_BYTES, _ATTRIBUTES_BYTES = 168, 40, 48
#: The words of a frame. Each of the last three starts a list.
_EXTENSION, _API, _CONTEXT, _OPERANDS, _RESULTS, _ATTRIBUTES = 1, 2, 3, 5, 10, 15
#: The words of a list, of ``XLA_FFI_Api``, of a buffer and of a scalar attribute.
_COUNT, _ITEMS, _NAMED_ITEMS = 2, 4, 5
_VERSION, _ERROR_CREATE, _STREAM_GET = 4, 6, 10
_DATA, _VALUE = 3, 1
_ASKS_FOR_METADATA, _FAILED_PRECONDITION, _LOW_HALF = 1, 9, 0xFFFFFFFF

_UNKNOWN_VERSION = (
    f"JAX {jax.__version__} has a version of XLA's FFI that this numbatex does not know, as it "
    f"was written for version {_MAJOR}. Upgrade numbatex, or install JAX 0.10 or 0.11."
)
_WRONG_GPU = (
    "JAX runs a shader on another GPU than the one that holds its texture, or that device= names. "
    "Put the arrays on that one, with jax.device_put."
)
_MESSAGES = [ctypes.create_string_buffer(text.encode()) for text in (_UNKNOWN_VERSION, _WRONG_GPU)]
_MESSAGES.append(ctypes.create_string_buffer(WRITTEN_SINCE.encode()))
_UNKNOWN_VERSION_AT, _WRONG_GPU_AT, _WRITTEN_SINCE_AT = map(ctypes.addressof, _MESSAGES)


class Header(NamedTuple):
    """Addresses, and the lengths of the arrays at two of them."""

    get_device: int
    get_error_string: int
    #: The address of each word that is set when a texture has been written.
    flags: int
    flag_count: int
    #: For each ordinal, the address of that GPU's calls, or 0. A call is a function, a count of
    #: words, and a base and an offset for each word. A function of 0 ends them.
    calls: int
    gpu_count: int


_GET_DEVICE, _GET_ERROR_STRING, _FLAGS, _FLAG_COUNT, _CALLS, _GPU_COUNT = range(len(Header._fields))
_WORD = ir.IntType(64)


def _pointer(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [index])


@intrinsic
def _word(context: Any, address: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(builder, *values))

    return types.int64(types.int64, types.int64), lower


@intrinsic
def _set_word(context: Any, address: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _pointer(builder, *values[:2]))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), lower


@intrinsic
def _on_stack(context: Any, count: Any) -> Any:
    """The address of that many words, which last until the caller returns."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(builder.alloca(_WORD, size=values[0]), _WORD)

    return types.int64(types.int64), lower


@intrinsic
def _call(context: Any, function: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        kind = ir.FunctionType(_WORD, [_WORD] * len(words))
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), lower


@intrinsic
def _call_with_words(context: Any, function: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.load(_pointer(builder, values[1], _WORD(i))) for i in range(ARGUMENTS)]
        kind = ir.FunctionType(_WORD, [_WORD] * ARGUMENTS)
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return types.int64(types.int64, types.int64), lower


@scalar
def _error(frame: int, message: int) -> int:
    request = _on_stack(4)
    for i, word in enumerate((28, 0, message, _FAILED_PRECONDITION)):
        _set_word(request, i, word)
    return _call(_word(_word(frame, _API), _ERROR_CREATE), (request,))


@scalar
def _is_known(frame: int) -> bool:
    return (
        _word(frame, 0) >= _FRAME_BYTES
        and _word(frame, _OPERANDS) == _word(frame, _RESULTS) == _LIST_BYTES
        and _word(frame, _ATTRIBUTES) == _ATTRIBUTES_BYTES
        and _word(_word(frame, _API), _VERSION) & _LOW_HALF == _MAJOR
    )


@scalar
def _buffer(frame: int, index: int) -> int:
    operands = _word(frame, _OPERANDS + _COUNT)
    items, index = (_OPERANDS, index) if index < operands else (_RESULTS, index - operands)
    return _word(_word(_word(frame, items + _ITEMS), index), _DATA)


@scalar
def _play(frame: int, stream: int, call: int) -> int:
    """It gives the driver's status."""
    status = 0
    while _word(call, 0) and not status:
        count = _word(call, 1)
        words = _on_stack(count)
        for i in range(count):
            base, word = _word(call, 2 + 2 * i), _word(call, 3 + 2 * i)
            if base >= FIRST_BUFFER:
                word += _buffer(frame, base - FIRST_BUFFER)
            elif base != ZERO:
                word += stream if base == STREAM else words
            _set_word(words, i, word)
        status = _call_with_words(_word(call, 0), words) & _LOW_HALF
        call += 16 * (1 + count)
    return status


def _handle(frame: int) -> int:
    """It gives 0, or an ``XLA_FFI_Error``."""
    extension = _word(frame, _EXTENSION)
    if extension and _word(extension, 1) & _LOW_HALF == _ASKS_FOR_METADATA:
        _set_word(_word(extension, 3), 3, _MAJOR | _MINOR << 32)
        return 0
    if not _is_known(frame):
        return _error(frame, _UNKNOWN_VERSION_AT)
    header = _word(_word(_word(_word(frame, _ATTRIBUTES + _NAMED_ITEMS), 0), _VALUE), 0)
    for i in range(_word(header, _FLAG_COUNT)):
        if _word(_word(_word(header, _FLAGS), i), 0):
            return _error(frame, _WRITTEN_SINCE_AT)
    request, answer = _on_stack(4), _on_stack(1)
    for i, word in enumerate((32, 0, _word(frame, _CONTEXT), 0)):
        _set_word(request, i, word)
    failure = _call(_word(_word(frame, _API), _STREAM_GET), (request,))
    if failure:
        return failure
    _set_word(answer, 0, 0)
    status = _call(_word(header, _GET_DEVICE), (answer,)) & _LOW_HALF
    if not status:
        ordinal = _word(answer, 0)
        if ordinal >= _word(header, _GPU_COUNT) or not _word(_word(header, _CALLS), ordinal):
            return _error(frame, _WRONG_GPU_AT)
        status = _play(frame, _word(request, 3), _word(_word(header, _CALLS), ordinal))
    if not status:
        return 0
    _call(_word(header, _GET_ERROR_STRING), (status, answer))
    return _error(frame, _word(answer, 0))


@cache
def compiled() -> Any:
    return numba.cfunc(types.int64(types.int64), _nrt=False)(_handle)


@cache
def register(platform: str) -> None:
    try:
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(compiled().ctypes), platform)
    except jax.errors.JaxRuntimeError as error:
        raise RuntimeError(f"{_UNKNOWN_VERSION} XLA said: {error}") from None
