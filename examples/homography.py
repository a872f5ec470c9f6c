"""Warp a picture by a homography, and shrink it without aliasing.

A far pixel covers many texels, and one fetch aliases. Given a pixel's footprint, tex2DGrad picks a
mip level, which blurs; with anisotropy it takes several taps along the footprint, and stays sharp.
With no picture, this shows a chessboard all three ways.
"""

import numpy as np
from scipy import ndimage

import numbatex as nt
from examples.support import cli, pictures
from examples.support.files import UserError
from examples.support.launch import SIMULATED, by_device, timed
from examples.support.result import Check, Result

#: Where the picture's corners go, clockwise from the top left, as shares of the result's side.
CORNERS = 0.42, 0.06, 0.72, 0.08, 1.3, 1.2, -0.7, 0.85
SAMPLERS = {
    "no mipmaps": {"lod_range": (0, 0)},
    "mipmaps": {},
    "mipmaps, 16x anisotropy": {"max_anisotropy": 16},
}


@nt.shader(cache=True)
def warp(at, picture, matrix):
    q = matrix @ (at[1] + 0.5, at[0] + 0.5, 1)
    p = q[:2] / q[2]
    # These say how the position changes from this pixel to the next, rightward and downward.
    rightward, downward = (matrix[:2, :2].T - np.outer(matrix[2, :2], p)) / q[2]
    return nt.tex2DGrad(picture, p, rightward, downward) * float(q[2] > 0)


def homography(corners: tuple[float, ...], side: int) -> np.ndarray:
    """The matrix from a position in the result to one in the picture, which runs from 0 to 1."""
    points = np.vstack([np.reshape(corners, (4, 2)).T * side, np.ones(4)])
    turns = np.array([np.linalg.det(np.roll(points, k, axis=1)[:, :3]) for k in range(4)])
    if not ((turns > 1e-6).all() or (turns < -1e-6).all()):
        raise UserError(f"the corners {corners} must go in order around a convex shape.")
    square = np.array([[0, 1, 1, 0], [0, 0, 1, 1], [1, 1, 1, 1]])
    to_square, to_points = (c[:, :3] * np.linalg.solve(c[:, :3], c[:, 3]) for c in (square, points))
    return to_square @ np.linalg.inv(to_points)


def supersampled(light: np.ndarray, matrix: np.ndarray, side: int, stride: int) -> np.ndarray:
    """The mean of the picture's first channel over many points of some pixels, by SciPy."""
    samples = 8
    rng, (rows, columns) = np.random.default_rng(0), np.mgrid[:side:stride, :side:stride]
    plane, total = np.ascontiguousarray(light[..., 0]), np.zeros(rows.shape)
    for cell in np.ndindex(samples, samples):
        dy, dx = (cell + rng.random(2)) / samples
        x, y, w = (a * (columns + dx) + b * (rows + dy) + c for a, b, c in matrix)
        at = [y / w * plane.shape[0] - 0.5, x / w * plane.shape[1] - 0.5]
        total += ndimage.map_coordinates(plane, at, order=1, mode="grid-constant")
    return total / samples**2


def draw_board(side: int) -> np.ndarray:
    squares = np.indices((side, side)) * 64 // side
    return np.uint8([(20, 40, 75), (245, 230, 200)])[squares.sum(axis=0) % 2]


def run(
    picture: np.ndarray | None = None,
    corners: tuple[float, ...] = CORNERS,
    side: int = by_device(gpu=640, cpu=512, simulator=96),
) -> Result:
    is_drawn, matrix = picture is None, homography(corners, side)
    if is_drawn:
        picture = draw_board(512 if SIMULATED else 2048)
    light = pictures.to_light(picture)  # Texels are averaged as light, or they would be too dark.
    array = nt.to_cuda_array(light, channel_axis=-1, levels="all")
    common = {"filter": "linear", "mip_filter": "linear", "normalized_coords": True}
    out = nt.Surface(nt.CudaArray((side, side), np.float32, channels=light.shape[2]))
    stride = 1 + side // 200
    truth = supersampled(light, matrix, side, stride)

    images, errors, seconds = {}, [], 0.0
    for name in list(SAMPLERS)[0 if is_drawn else -1 :]:
        tex = nt.Texture(array, address="border", **common, **SAMPLERS[name])
        seconds += timed(lambda tex=tex: warp(tex, np.float32(matrix), out=out))
        result = np.atleast_3d(out.array.copy_to_host())
        images[name] = pictures.to_image(result, picture.dtype)
        errors.append(np.sqrt(np.mean((result[::stride, ::stride, 0] - truth) ** 2)))
    checks = [Check("RMS difference from a supersampled picture", errors[-1], 0.1)]
    if is_drawn and corners == CORNERS:
        checks += [
            Check("as a share of that with no mipmaps", errors[2] / errors[0], 0.5),
            Check("as a share of that with mipmaps alone", errors[2] / errors[1], 0.5),
        ]
    image = pictures.panels(images, 512) if is_drawn else images[name]
    return Result([image], f"{light.shape[1]} × {len(light)} pixels to {side}²", seconds, checks)


if __name__ == "__main__":
    parser = cli.parser(__doc__, "homography.png")
    parser.add_argument("picture", nargs="?", help=cli.PICTURE_HELP)
    places = "x and y of each corner, clockwise from the top left; the result runs from 0 to 1"
    parser.add_argument("--corners", nargs=8, metavar="N", type=cli.between(-100, 100), help=places)
    parser.add_argument("--side", type=cli.between(16, 4096, int), help="the result's, in pixels")
    cli.main(run, parser)
