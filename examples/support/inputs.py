"""Reading users' pictures and volumes."""

import logging
import math
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps, UnidentifiedImageError
from scipy import ndimage

import numbatex as nt
from examples.support.files import UserError, reason_for

MAX_PIXELS = 8192**2
MAX_VOXELS = 2**28
_VOLUME_FORMATS = "the formats that are read as volumes are .npy and TIFF (.tif or .tiff)"
#: By a TIFF's photometric interpretation, how many of its samples are colours.
_TIFF_COLOURS = {"MINISBLACK": 1, "MINISWHITE": 1, "RGB": 3, "SEPARATED": 4}

# A damaged file gets one line of ours, and none from tifffile's log.
logging.getLogger("tifffile").disabled = True


def _require_fit(path: Path, shape: tuple[int, ...], most: int) -> None:
    extents = nt.limits().surface[f"{len(shape)}d"]
    if math.prod(shape) > most or any(n > limit for n, limit in zip(shape, extents)):
        raise UserError(
            f"{path} is too large: its shape is {shape}, and the limits are {extents} and "
            f"{most:,} elements. Shrink or crop it."
        )


def _stretched(values: np.ndarray) -> np.ndarray:
    """float32 from 0 to 1 over the finite range. NaN, which usually masks, becomes 0."""
    # Wide enough to keep small differences between large values; halved so that none overflows.
    values = values.astype(np.result_type(values.dtype, np.float32), order="C")
    values /= 2
    finite = np.isfinite(values)
    if not finite.any():
        return np.zeros(values.shape, np.float32)
    low = values.min(where=finite, initial=np.inf)
    high = values.max(where=finite, initial=-np.inf)
    np.nan_to_num(values, copy=False, nan=low, neginf=low, posinf=high)
    values -= low
    values /= high - low or 1
    return values.astype(np.float32, copy=False)


def _sixteen_bits(values: np.ndarray) -> np.ndarray:
    """Integers that fit are kept, and anything else is stretched over its range."""
    is_wide_integer = values.dtype.kind in "iu" and values.itemsize > 1
    if not is_wide_integer or values.min() < 0 or values.max() > 65535:
        values = np.round(_stretched(values) * 65535)
    return values.astype(np.uint16)


@contextmanager
def _reading_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    try:
        with tifffile.TiffFile(path) as tiff:
            yield tiff
    except (OSError, ValueError, LookupError, RuntimeError, struct.error) as error:
        raise UserError(f"cannot read {path}: {reason_for(error)}.") from None


def _is_tiff(path: Path) -> bool:
    return Path(path).suffix.lower() in (".tif", ".tiff")


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255.
        return _sixteen_bits(np.asarray(image))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.asarray(image.convert(mode + "A" * image.has_transparency_data))


def _tiff_pixels(page: tifffile.TiffPage) -> np.ndarray:
    values, kind = np.atleast_3d(page.asarray()), page.photometric.name
    values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    if kind == "PALETTE":
        return (page.colormap.T[values[..., 0]] >> 8).astype(np.uint8)
    is_decoded = kind == "YCBCR" and page.compression == tifffile.COMPRESSION.JPEG
    colours = 3 if is_decoded else _TIFF_COLOURS.get(kind)
    if colours is None or values.ndim != 3 or values.dtype.kind not in "biuf":
        raise ValueError(f"it holds {kind} {values.dtype}. Save it as grey or RGB, in real numbers")
    has_alpha = any(page.extrasamples[:1]) and kind != "SEPARATED"
    colour, alpha = values[..., :colours], values[..., colours : colours + has_alpha]
    if page.bitspersample < 8:
        colour = (colour * (255 // (2**page.bitspersample - 1))).astype(np.uint8)
    colour = colour if colour.dtype == np.uint8 else _sixteen_bits(colour)
    top = np.iinfo(colour.dtype).max
    if kind == "SEPARATED":  # It holds cyan, magenta, yellow and black.
        colour = (
            ((top - colour[..., :3]) * (1 - colour[..., 3:] / top)).round().astype(colour.dtype)
        )
    share = alpha.astype(float) / (np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1)
    if has_alpha and page.extrasamples[0].name == "ASSOCALPHA":
        colour = (colour / np.maximum(share, 1e-6)).clip(0, top).round().astype(colour.dtype)
    alpha = np.round(np.nan_to_num(share).clip(0, 1) * top).astype(colour.dtype)
    return np.dstack([top - colour if kind == "MINISWHITE" else colour, alpha])


def _load_tiff_picture(path: Path) -> np.ndarray:
    with _reading_tiff(path) as tiff:
        page = tiff.pages.first
        _require_fit(path, (page.imagelength, page.imagewidth), MAX_PIXELS)
        pixels = _tiff_pixels(page)
        if len(tiff.pages) > 1:
            print(f"{path} has {len(tiff.pages)} pages: using page 1.")
        # Of the eight orientations, the last four swap the axes, and each four flip alike.
        swaps, flips = divmod(int(page.tags.valueof("Orientation", 1)) - 1, 4)
        pixels = pixels.swapaxes(0, 1) if swaps else pixels
        return np.ascontiguousarray(np.flip(pixels, [(), (1,), (0, 1), (0,)][flips]))


def load_picture(path: Path) -> np.ndarray:
    """Upright ``(height, width, channels)``: grey or RGB with any alpha, in uint8 or uint16."""
    if _is_tiff(path):
        return _load_tiff_picture(path)
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.format == "TIFF":  # Pillow would misread many, whatever they are named.
                return _load_tiff_picture(path)
            _require_fit(path, image.size[::-1], MAX_PIXELS)
            return np.atleast_3d(_pixels(ImageOps.exif_transpose(image)))
    except Image.DecompressionBombError:
        raise UserError(f"{path} is too large: shrink it to {MAX_PIXELS:,} pixels.") from None
    except UnidentifiedImageError:
        raise UserError(f"cannot read {path}: it is damaged, or not a picture.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"cannot read {path}: {reason_for(error)}") from None


def _volume_shape(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """The shape without its surplus axes of length 1."""
    kept = list(shape)
    while len(kept) > 3 and 1 in kept:
        kept.remove(1)
    if len(kept) != 3 or 0 in kept or dtype.kind not in "biuf":
        raise UserError(f"{path} holds {dtype} of shape {shape}: save a 3D array of real numbers.")
    _require_fit(path, tuple(kept), MAX_VOXELS)
    return tuple(kept)


def _read_tiff_volume(path: Path) -> tuple[np.ndarray, bool]:
    with _reading_tiff(path) as tiff:
        page, series = tiff.pages.first, tiff.series
        if page.axes == "YXS":
            raise UserError(f"{path} holds colour: save a 3D array of real numbers.")
        # Pages that were written one at a time are a series each.
        whole = series[0].shape if len(series) == 1 else (len(tiff.pages), *page.shape)
        shape = _volume_shape(path, whole, np.dtype(page.dtype))
        volume = tiff.asarray(None if len(series) == 1 else slice(None)).reshape(shape)
        return volume, page.photometric.name == "MINISWHITE"


def _read_volume(path: Path) -> tuple[np.ndarray, bool]:
    """The stored values, and whether the lowest of them stands for white."""
    if _is_tiff(path):
        return _read_tiff_volume(path)
    try:
        volume = np.lib.format.open_memmap(path, mode="r")  # Its size is known before it is read.
    except OSError as error:
        raise UserError(f"cannot read {path}: {reason_for(error)}") from None
    except ValueError:
        is_npy = Path(path).suffix.lower() == ".npy"
        problem = "it is truncated, or not a .npy of numbers" if is_npy else _VOLUME_FORMATS
        raise UserError(f"cannot read {path}: {problem}.") from None
    return np.asarray(volume).reshape(_volume_shape(path, volume.shape, volume.dtype)), False


def load_volume(path: Path) -> np.ndarray:
    """A 3D ``.npy`` array or a TIFF stack of any real dtype, as float32 from 0 to 1."""
    volume, is_inverted = _read_volume(path)
    return 1 - _stretched(volume) if is_inverted else _stretched(volume)


def load_labels(path: Path) -> np.ndarray:
    """A volume of integers, with its values as they are."""
    labels, _ = _read_volume(path)
    if labels.dtype.kind not in "biu":
        raise UserError(f"{path} holds {labels.dtype}: save the labels as integers.")
    return np.array(labels, labels.dtype.newbyteorder("="), order="C")


def load_image(path: Path) -> np.ndarray:
    """A volume, or a picture in grey, as float32 from 0 to 1."""
    is_volume = Path(path).suffix.lower() == ".npy"
    if _is_tiff(path):
        with _reading_tiff(path) as tiff:
            is_volume = len(tiff.pages) > 1 or "Z" in tiff.series[0].axes
    if is_volume:
        return load_volume(path)
    picture = load_picture(path)
    return _stretched(picture[..., : 3 if picture.shape[2] > 2 else 1].mean(axis=2))


def within_ball(volume: np.ndarray, side: int) -> np.ndarray:
    """The volume in the middle of a cube, scaled so that no rotation takes any of it outside."""
    scale = np.linalg.norm(volume.shape) / side
    smooth = ndimage.gaussian_filter(volume, max(scale - 1, 0) / 2)
    offset = (np.array(volume.shape) - 1 - scale * (side - 1)) / 2
    cube = (side,) * 3
    return ndimage.affine_transform(
        smooth, [scale] * 3, offset, cube, order=1, mode="grid-constant"
    )
