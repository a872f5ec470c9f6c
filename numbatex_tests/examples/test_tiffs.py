"""Scientific TIFFs show their own pixels."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from examples.support import inputs
from examples.support.files import UserError
from numbatex_tests.support import random_texels

pytestmark = pytest.mark.usefixtures("device")
DEEP = random_texels((6, 10, 3), "uint16")
DEEP[0, :2] = [[0], [65535]]  # Stretching it over its range then changes nothing.
GREY = DEEP[..., 0]
BYTES = (GREY >> 8).astype(np.uint8)
STACK = np.arange(10 * 6 * 7, dtype=np.uint16).reshape(10, 6, 7)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.tif"


@pytest.mark.parametrize(
    ("stored", "options", "shown"),
    [
        (GREY / np.float32(7), {"byteorder": ">", "compression": "zlib", "predictor": True}, GREY),
        (DEEP.transpose(2, 0, 1), {"planarconfig": "separate", "photometric": "rgb"}, DEEP),
        (GREY * np.uint32(65537), {"compression": "lzw"}, GREY),
        ((BYTES - 128).view(np.int8), {}, BYTES * np.uint16(257)),
        (GREY, {"photometric": "miniswhite"}, 65535 - GREY),
        (GREY * -1e200, {}, 65535 - GREY),
        (BYTES.astype(np.float16), {}, BYTES * np.uint16(257)),
        (DEEP / np.float32(65535), {"photometric": "rgb"}, DEEP),
        (
            np.dstack([DEEP, GREY]),
            {"photometric": "rgb", "extrasamples": [2]},
            np.dstack([DEEP, GREY]),
        ),
        (BYTES > 99, {"photometric": "minisblack"}, (BYTES > 99) * 255),
        (
            BYTES,
            {"colormap": np.tile(65535 - 257 * np.arange(256, dtype="u2"), (3, 1))},
            255 - np.dstack([BYTES] * 3),
        ),
    ],
)
def test_as_a_picture(stored, options, shown, path):
    if "compression" in options:
        pytest.importorskip("imagecodecs")
    tifffile.imwrite(path, stored, **options)
    assert_allclose(inputs.load_picture(path).astype(int), np.atleast_3d(shown), atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_it_is_upright_as_pillow_makes_a_png(orientation, path):
    tifffile.imwrite(path, BYTES, extratags=[(274, "H", 1, orientation)])
    image = Image.fromarray(BYTES)
    image.getexif()[274] = orientation
    assert_array_equal(inputs.load_picture(path)[..., 0], ImageOps.exif_transpose(image))


@pytest.mark.parametrize("writer", ["at once", "page by page", "imagej"])
def test_a_stack(writer, path, capsys):
    for part in STACK if writer == "page by page" else [STACK]:
        tifffile.imwrite(path, part, append=writer == "page by page", imagej=writer == "imagej")
    assert_allclose(inputs.load_volume(path), STACK / STACK.max(), rtol=1e-6)
    assert_array_equal(inputs.load_picture(path)[..., 0], STACK[0])
    assert capsys.readouterr().out == f"{path} has 10 pages: using page 1.\n"


@pytest.mark.parametrize("stored", [DEEP, GREY])
def test_one_picture_is_no_volume(stored, path):
    tifffile.imwrite(path, stored)
    with pytest.raises(UserError, match="3D array"):
        inputs.load_volume(path)


def test_axes_of_length_1_are_dropped(tmp_path):
    np.save(tmp_path / "in.npy", np.ones((1, 5, 6, 7)))
    assert inputs.load_volume(tmp_path / "in.npy").shape == (5, 6, 7)
