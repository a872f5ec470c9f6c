"""Which dtypes and channel counts a texel can have, and which conversions keep its values."""

from typing import Any, NoReturn

import numpy as np

from numbatex.spec import checks

DTYPES = tuple(
    np.dtype(name)
    for name in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32")
)
COMPLEX64 = np.dtype("complex64")
_NAMES = "8, 16 and 32-bit integers, float16, float32 and complex64"
_NEAREST = {"f": "float32", "i": "int32", "u": "uint32", "b": "uint8", "c": "complex64"}


#: NumPy has no bfloat16, so a shader's array of it is passed as these records.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)], align=True)


def as_seen(dtype: np.dtype) -> np.dtype:
    """The type that a shader takes an array's elements to have."""
    return np.dtype(np.float32) if dtype == BFLOAT16 else dtype


def refuse_bfloat16() -> NoReturn:
    raise TypeError(
        "bfloat16 is not a texel format. Pass dtype=np.float32, which holds each of its values."
    )


def as_dtype(dtype: Any) -> np.dtype:
    """A NumPy dtype from anything that names one, Numba's and PyTorch's types included."""
    if type(dtype).__module__.startswith("numba"):
        dtype = "bool" if dtype.name.startswith("bool") else dtype.name
    elif type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if "bfloat16" in str(dtype):
        refuse_bfloat16()
    if dtype is None:
        raise TypeError("dtype=None names no type: pass one such as np.float32.")
    try:
        return np.dtype(dtype)
    except (TypeError, ValueError):
        raise TypeError(f"dtype={dtype!r} is not a dtype: pass one such as np.float32.") from None


def require_numbers(dtype: np.dtype) -> None:
    if dtype.kind not in "biufc":
        raise TypeError(f"data of dtype {dtype} holds no numbers: pass an array of them.")


def require_imaginary_part_kept(source: np.dtype, target: np.dtype) -> None:
    if source.kind == "c" and target.kind != "c":
        raise TypeError(
            f"{source} data is complex, and {target} would lose its imaginary part. Use "
            "np.complex64, or view it as two float32 channels: "
            "data.astype(np.complex64)[..., None].view(np.float32), with channel_axis=-1."
        )


def part_dtype(dtype: np.dtype) -> np.dtype:
    """The type of a complex number's two parts, or a real type itself."""
    return np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def texel_dtype(dtype: object) -> np.dtype:
    """``dtype`` in native byte order, if the texture unit has such a format."""
    result = as_dtype(dtype).newbyteorder("=")
    require_numbers(result)
    if result == COMPLEX64:
        return COMPLEX64
    if result not in DTYPES:
        raise TypeError(
            f"{result} is not a texel format: the hardware has {_NAMES}. "
            f"Convert it, for instance with dtype=np.{_NEAREST[result.kind]}."
        )
    return DTYPES[DTYPES.index(result)]


def channel_count(channels: object) -> int:
    count = checks.integer("channels", channels)
    if not 1 <= count <= 4:
        raise ValueError(
            f"{count} channels do not fit a texel, which has 1 to 4. Check channels= or "
            "channel_axis=, or keep the planes apart with layered=True."
        )
    return count


def hardware_format(dtype: np.dtype, channels: int) -> tuple[np.dtype, int]:
    """A complex64 texel is stored as two float32 channels."""
    if dtype.kind == "c" and channels > 1:
        raise ValueError(
            f"a complex64 texel has one channel, and got {channels}. Keep the planes apart with "
            "layered=True, or sample a plain array, which nt.interp takes with any channels."
        )
    return (DTYPES[-1], 2) if dtype.kind == "c" else (dtype, channels)


def stored_channels(channels: int) -> int:
    return 4 if channels == 3 else channels


def refuse_three_channels(caller: str, channels: int) -> None:
    if channels == 3:
        raise ValueError(
            f"{caller} cannot have 3 channels: the hardware reads 1, 2 or 4 in place. "
            "Pad the data to 4, or let Texture(data, channel_axis=...) copy it."
        )


def require_lossless(source: np.dtype, target: np.dtype) -> None:
    """The rule of ``copy_from`` and ``copy_to``."""
    require_imaginary_part_kept(source, target)
    if not (source.kind in "fc" and target.kind in "fc") and not np.can_cast(source, target):
        raise TypeError(
            f"copying {source} to {target} could change values: a copy converts only between "
            "float types, or where NumPy's safe casting allows. Convert with astype first, or "
            "make a new array with to_cuda_array(data, dtype=...)."
        )


def may_overflow(source: np.dtype, target: np.dtype) -> bool:
    return target.kind in "iu" and not np.can_cast(source, target, "safe")


def open_range(dtype: np.dtype) -> tuple[int, int]:
    """The nearest whole numbers that an integer type cannot hold."""
    info = np.iinfo(dtype)
    return int(info.min) - 1, int(info.max) + 1


def refuse_value(value: object, target: np.dtype) -> NoReturn:
    low, high = open_range(target)
    raise ValueError(
        f"the data holds {value}, which dtype={target} cannot: its range is {low + 1} to "
        f"{high - 1}. Clip or rescale the data, or choose a wider dtype."
    )


def require_in_range(data: np.ndarray, target: np.dtype) -> None:
    """The rule of ``dtype=``, for data on the host."""
    if may_overflow(data.dtype, target):
        low, high = open_range(target)
        for extreme in (data.min().item(), data.max().item()):
            if not low < extreme < high:
                refuse_value(extreme, target)
