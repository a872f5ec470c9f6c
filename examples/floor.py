"""A chequered floor.

Far pixels cover many squares, and one fetch aliases. Given a pixel's footprint, tex2DGrad picks a
mip level, which blurs; with anisotropy it takes several taps along the footprint, and stays sharp.
"""

import math

import numpy as np

import numbatex as nt
from examples.support import cli, pictures
from examples.support.launch import SIMULATED, timed
from examples.support.result import Check, Result

#: The floor's rotation, times the eye's height. A repeat of the pattern, two squares, is the unit.
COS, SIN = 1.6 * math.cos(0.35), 1.6 * math.sin(0.35)
DARK, LIGHT = np.array([0.006, 0.02, 0.07]), np.array([0.9, 0.8, 0.6])


@nt.shader(cache=True)
def look(at, floor, side):
    """The horizon is the picture's top edge, and the focal length is its side."""
    drop = at[0] + 0.5
    turn = np.array([[COS, -SIN], [SIN, COS]]) / drop
    p = turn @ (at[1] + 0.5 - side / 2, side)
    # These say how the position changes from this pixel to the next, rightward and downward.
    rightward, downward = turn[:, 0], -p / drop
    return nt.tex2DGrad(floor, p, rightward, downward)


def supersampled(side: int, samples: int = 12) -> np.ndarray:
    """The mean of the pattern's formula over many points of each pixel, with no texture."""
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:side, :side]
    share = np.zeros((side, side))
    for cell in np.ndindex(samples, samples):
        dy, dx = (cell + rng.random(2)) / samples
        at = (columns + dx - side / 2 + 1j * side) / (rows + dy) * complex(COS, SIN)
        share += (np.floor(2 * at.real) + np.floor(2 * at.imag)) % 2 / samples**2
    return DARK + share[..., None] * (LIGHT - DARK)


def run() -> Result:
    side = 128 if SIMULATED else 640
    squares = np.kron([[0, 1], [1, 0]], np.ones((256, 256), int))
    pattern = pictures.from_light(np.array([DARK, LIGHT])[squares])
    array = nt.CudaArray(squares.shape, np.uint8, channels=3, levels="all")
    array.copy_from(pattern)
    array.generate_mipmaps(srgb=True)  # Averaged as light, or the distance would be too dark.
    common = {"filter": "linear", "mip_filter": "linear", "read": "normalized", "srgb": True}
    samplers = {
        "no mipmaps": {"lod_range": (0, 0)},
        "mipmaps": {},
        "mipmaps, 16x anisotropy": {"max_anisotropy": 16},
    }
    out = nt.Surface(nt.CudaArray((side, side), np.float16, channels=3))
    truth = supersampled(side)

    images, errors, seconds = {}, [], 0.0
    for name, options in samplers.items():
        floor = nt.Texture(array, address="wrap", normalized_coords=True, **common, **options)
        seconds += timed(lambda floor=floor: look(floor, side, out=out))
        light = out.array.copy_to_host()
        images[name] = pictures.to_image(light)
        errors.append(np.sqrt(np.mean((light - truth) ** 2)))
    aliased, blurred, sharp = errors
    checks = [
        Check("anisotropic, RMS difference from a supersampled picture", sharp, 0.025),
        Check("as a share of that with mipmaps alone", sharp / blurred, 0.5),
        Check("as a share of that with no mipmaps", sharp / aliased, 0.2),
    ]
    return Result([pictures.panels(images, 640)], f"{side}² pixels, three ways", seconds, checks)


if __name__ == "__main__":
    cli.main(run, cli.parser(__doc__, "floor.png"))
