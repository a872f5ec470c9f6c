"""Fourier slices for cryo-EM.

The Fourier transform of a projection is a central slice of the volume's transform. One shader
extracts slices from a complex texture. Another adds them back through the adjoint, which
reconstructs the volume. Your own volume is first scaled to fit the box, and smoothed.
"""

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

import numbatex as nt
from examples.support import cli, inputs, pictures
from examples.support.launch import SIMULATED, by_device, timed
from examples.support.result import Check, Result


@nt.shader(cache=True)
def extract(at, spectrum, rotations):
    return nt.interp.linear(spectrum, frequency(at, rotations, spectrum.shape[0]))


@nt.shader(cache=True)
def insert(at, slices, rotations, sums, weights):
    p = frequency(at, rotations, len(sums))
    nt.interp.linear_adjoint(sums, slices[at], p, address="border")
    nt.interp.linear_adjoint(weights, 1, p, address="border")


def frequency(at, rotations, side):
    """Where a slice's element lies in the spectrum, whose zero is the centre of texel side // 2."""
    number, row, column = at
    return rotations[number, :, :2] @ (np.array([column, row]) - side // 2) + (side // 2 + 0.5)


def atoms() -> np.ndarray:
    """x, y and z of a ring of seven helices, within ±0.4 of the box."""
    unit, step = np.mgrid[:7, :24].reshape(2, -1)
    ring = 0.17 + 0.004 * step + 0.06 * np.exp(0.9j * step)
    across = ring * np.exp(2j * np.pi * unit / 7 + 0.03j * step)
    return np.column_stack([across.real, across.imag, 0.02 * (step - 11.5)])


def gaussians(centres: np.ndarray, side: int, width: float) -> np.ndarray:
    """A unit mass at each centre, in a padded box of any rank. Centres are in voxels, x first."""
    offsets = np.arange(side) - side // 2 - centres.T[::-1, :, None]
    *outer, last = np.exp(-0.5 * (offsets / width) ** 2) / (width * np.sqrt(2 * np.pi))
    rows = outer[0] if len(outer) == 1 else outer[0][:, :, None] * outer[1][:, None]
    return np.tensordot(rows, last, (0, 0))


def centred(transform, data: np.ndarray) -> np.ndarray:
    return fft.fftshift(transform(fft.ifftshift(data), workers=-1))


def projected(density: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The sum along the matrix's last column, by SciPy."""
    turn, centre = matrix[::-1, ::-1], np.full(3, len(density) // 2)
    return ndimage.affine_transform(density, turn, centre - turn @ centre).sum(axis=0)


def run(volume: np.ndarray | None = None) -> Result:
    box, count = by_device(gpu=(128, 1500), cpu=(64, 600), simulator=(8, 40))
    side, centres, width = 2 * box, atoms() * box, max(box / 50, 1)  # Padding makes slices finer.
    is_drawn = volume is None
    if is_drawn:
        density = gaussians(centres, side, width)
    else:
        density = ndimage.gaussian_filter(np.pad(inputs.within_ball(volume, box), box // 2), 1)
    # Linear interpolation of a spectrum multiplies the volume by this, so it is divided out.
    z, y, x = np.ix_(*[np.sinc((np.arange(side) - box) / side) ** 2] * 3)
    spectrum = centred(fft.fftn, (density / (x * y * z)).astype(np.float32))
    texture = nt.Texture(spectrum, sliced=True, address="border")
    matrices = Rotation.random(count, random_state=0).as_matrix()
    rotations, shape = matrices.astype(np.float32), (count, side, side)
    totals = nt.Output(spectrum.shape, np.complex64), nt.Output(spectrum.shape)
    made = {}

    def there_and_back() -> None:  # With device=, a GPU's call uploads the rotations.
        slices = made["slices"] = extract(texture, rotations, shape=shape, device=texture.device)
        made["totals"] = insert(slices, rotations, *totals, shape=shape, device=texture.device)

    seconds = timed(there_and_back)
    sums, weights = map(np.asarray, made["totals"])
    mean = sums / np.maximum(weights, 1e-3)
    volume = centred(fft.ifftn, mean).real / (x * y * z)

    inner, first = slice(box // 2, -box // 2), np.asarray(made["slices"][0])
    projection = centred(fft.ifftn, first).real[inner, inner]
    volume, density = volume[inner, inner, inner], density[inner, inner, inner]
    if is_drawn:
        exact = gaussians(centres @ matrices[0, :, :2], side, width)[inner, inner]
    else:
        exact = projected(density, matrices[0])
    errors = [
        np.linalg.norm(a - b) / np.linalg.norm(b)
        for a, b in [(projection, exact), (volume, density)]
    ]
    slack = 5 if SIMULATED else 1 if is_drawn else 2
    checks = [
        Check("a projection's relative error", errors[0], 0.02 * slack),
        # A weighted mean is biased by a few percent where slices crowd, near the origin.
        Check("the reconstruction's relative error", errors[1], 0.05 * min(slack, 3)),
    ]
    power, top = np.log1p(abs(first)), volume.sum(axis=0)
    images = {
        "one slice of the spectrum": pictures.false_colour(power / power.max(), "magma"),
        "its projection": pictures.false_colour(projection / projection.max(), "bone"),
        "the reconstruction, from above": pictures.false_colour(top / top.max(), "bone"),
    }
    work = f"{count} slices of {side}², extracted from and inserted into {side}³"
    return Result([pictures.panels(images, 512)], work, seconds, checks)


if __name__ == "__main__":
    parser = cli.parser(__doc__, "fourier_slices.png")
    parser.add_argument("volume", nargs="?", help=cli.VOLUME_HELP)
    cli.main(run, parser)
