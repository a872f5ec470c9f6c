"""Rotate and warp a picture.

A 2D texture filters in linear light, and its address mode decides what lies beyond the edge.
With no picture, this draws one and swirls it under all four modes.
"""

import math

import numpy as np
from scipy import ndimage

import numbatex as nt
from examples.support import cli, pictures
from examples.support.launch import SIMULATED, timed
from examples.support.poster import draw_poster
from examples.support.result import Check, Result

#: SciPy's name for each address mode.
MODES = {"border": "grid-constant", "clamp": "nearest", "wrap": "grid-wrap", "mirror": "reflect"}


@nt.shader(cache=True)
def warp(at, tex, angle, swirl, scale):
    size = np.array(tex.shape[::-1])  # Positions have x first.
    p = np.array(at[::-1]) + 0.5 - size / 2
    angle += swirl * math.exp(-12 * (p @ p) / size.min() ** 2)
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    return nt.tex2D(tex, np.array([[cos, -sin], [sin, cos]]) @ p / size + 0.5)


def error_from_scipy(
    light: np.ndarray, result: np.ndarray, address: str, angle: float, swirl: float, scale: float
) -> float:
    height, width, channels = light.shape
    step = 1 + max(height, width) // 1024  # Of a large picture, a lattice of pixels is enough.
    rows, columns = np.mgrid[:height:step, :width:step]
    centre = complex(width - 1, height - 1) / 2
    offset = columns + 1j * rows - centre
    angles = angle + swirl * np.exp(-12 * (abs(offset) / min(width, height)) ** 2)
    at = centre + offset * scale * np.exp(1j * angles)
    expected = [
        ndimage.map_coordinates(light[..., c], [at.imag, at.real], order=1, mode=MODES[address])
        for c in range(channels)
    ]
    return np.abs(np.atleast_3d(result[::step, ::step]) - np.dstack(expected)).max()


def run(
    picture: np.ndarray | None = None,
    degrees: float = 30,
    swirl: float | None = None,
    address: str | None = None,
) -> Result:
    drawn = picture is None
    if drawn:
        picture = draw_poster(128 if SIMULATED else 1024)
    elif SIMULATED:
        picture = pictures.shrunk(picture, 512)
    if swirl is None:
        swirl = -70 if drawn else 0
    modes = [address] if address else list(MODES) if drawn else ["border"]
    how = math.radians(degrees), math.radians(swirl), 2.0 if drawn else 1.0

    height, width, channels = picture.shape
    light = pictures.to_light(picture)
    if picture.dtype == np.uint8:
        # Narrow texels filter fastest, and the hardware decodes their sRGB on the way.
        texels = pictures.from_light(light, premultiplied=False)
        options, result_type = {"read": "normalized", "srgb": True}, np.float16
    else:
        texels, options, result_type = light, {}, np.float32
    array = nt.to_cuda_array(texels, channel_axis=-1)
    out = nt.Surface(nt.CudaArray((height, width), result_type, channels=channels))

    images, checks, seconds = {}, [], 0.0
    for mode in modes:
        # The textures share one array. Wrap and mirror need normalized coordinates.
        tex = nt.Texture(array, filter="linear", address=mode, normalized_coords=True, **options)
        seconds += timed(lambda tex=tex: warp(tex, *how, out=out))
        result = out.array.copy_to_host()
        images[mode] = pictures.to_image(result, picture.dtype)
        error = error_from_scipy(light, result, mode, *how)
        checks.append(Check(f"{mode}, largest difference from SciPy", error, 0.02))
    image = pictures.panels(images) if len(modes) > 1 else images[modes[0]]
    return Result([image], f"{width} × {height} pixels, {', '.join(modes)}", seconds, checks)


if __name__ == "__main__":
    parser = cli.parser(__doc__, "rotated.png")
    parser.add_argument("picture", nargs="?", help=cli.PICTURE_HELP)
    parser.add_argument("--degrees", type=cli.between(-360, 360), help="anticlockwise; default: 30")
    parser.add_argument("--swirl", type=cli.between(-360, 360), help="more degrees at the centre")
    parser.add_argument("--address", choices=MODES, help="default for your picture: border")
    cli.main(run, parser)
