"""Pictures on the host: sRGB, alpha and labelled panels."""

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage


def decode_srgb(values: np.ndarray) -> np.ndarray:
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encode_srgb(light: np.ndarray) -> np.ndarray:
    light = light.clip(0, 1)
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def _colours(picture: np.ndarray) -> slice:
    return slice(3 if picture.shape[2] > 2 else 1)


def to_light(picture: np.ndarray, premultiply: bool = True) -> np.ndarray:
    """Linear light. Times its alpha, so that invisible colours do not bleed under a filter."""
    light, colours = picture / np.float32(np.iinfo(picture.dtype).max), _colours(picture)
    light[..., colours] = decode_srgb(light[..., colours])
    if premultiply and picture.shape[2] % 2 == 0:
        light[..., colours] *= light[..., -1:]
    return light


def from_light(light: np.ndarray, dtype: type = np.uint8, premultiplied: bool = True) -> np.ndarray:
    """The inverse of :func:`to_light`."""
    values = np.atleast_3d(light).astype(np.float32)
    colours = _colours(values)
    if premultiplied and values.shape[2] % 2 == 0:
        values[..., colours] /= np.maximum(values[..., -1:], 1e-6)
    values[..., colours] = encode_srgb(values[..., colours])
    return np.round(values.clip(0, 1) * np.iinfo(dtype).max).astype(dtype)


def to_image(light: np.ndarray, dtype: type = np.uint8) -> Image.Image:
    is_grey = np.atleast_3d(light).shape[2] == 1  # Pillow has 16 bits for nothing else.
    picture = from_light(light, dtype if is_grey else np.uint8)
    return Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)


def false_colour(values: np.ndarray, colormap: str) -> Image.Image:
    return Image.fromarray(colormaps[colormap](values.clip(0, 1), bytes=True)[..., :3])


def coloured(labels: np.ndarray) -> Image.Image:
    """Multiples of the golden ratio keep the colours of neighbouring labels apart."""
    return false_colour(labels.astype(np.int64) % 997 * 0.618034 % 1, "Spectral")


def edges(first: np.ndarray, second: np.ndarray) -> Image.Image:
    """One image's edges in magenta and the other's in green, so they are white where they agree."""
    slopes = (ndimage.gaussian_gradient_magnitude(each, 0.7) for each in (first, second))
    a, b = (each / (np.quantile(each, 0.98) or 1) for each in slopes)
    return Image.fromarray(np.uint8(255 * np.dstack([a, b, a]).clip(0, 1)))


def to_rgb(picture: np.ndarray) -> np.ndarray:
    """Three channels of linear light, over black."""
    return to_light(picture)[..., _colours(picture)] * np.ones(3, np.float32)


def shrunk(picture: np.ndarray, side: int) -> np.ndarray:
    """The picture, scaled down if need be to fit a square."""
    bands = [Image.fromarray(picture[..., c]) for c in range(picture.shape[2])]
    for band in bands:
        band.thumbnail((side, side), reducing_gap=None)
    return np.dstack(bands)


def panels(images: dict[str, Image.Image], height: int = 384, gap: int = 6) -> Image.Image:
    """Pictures side by side at one height, each over its label."""
    widths = [min(max(height * i.width // i.height, 1), 4 * height) for i in images.values()]
    sheet = Image.new("RGB", (sum(widths) + gap * (len(widths) - 1), height + 40), "#11141c")
    draw, font, left = ImageDraw.Draw(sheet), ImageFont.load_default(22), 0
    for (label, image), width in zip(images.items(), widths):
        if image.mode == "I;16":
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        # Enlarging must not smooth: the examples' own filters are what there is to see.
        how = Image.Resampling.NEAREST if image.height < height else Image.Resampling.LANCZOS
        image = image.convert("RGBA").resize((width, height), how)
        sheet.paste(image, (left, 0), image)
        draw.text((left + width / 2, height + 20), label, "#dfe3ee", font, anchor="mm")
        left += width + gap
    return sheet
