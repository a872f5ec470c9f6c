"""Users' files, as they are really saved."""

import os
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from examples import render, resample
from examples.support import inputs
from numbatex_tests.examples.support import run_here
from numbatex_tests.support import random_texels

pytestmark = pytest.mark.backend

RGB = random_texels((6, 10, 3), "uint8")
GREY, DEEP = RGB[..., 0], random_texels((6, 10), "uint16")
ALPHA = np.where(GREY > 100, 255, 0).astype(np.uint8)
INDICES, PALETTE = GREY % 4, RGB[0, :4]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def paletted():
    image = Image.fromarray(INDICES)
    image.putpalette(PALETTE.tobytes())
    return image


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return {"exif": exif}


def visible(*channels):
    """What is left of a picture once its invisible colours are dropped."""
    picture = np.dstack(channels)
    return picture * (picture[..., -1:] > 0)


#: A file's name, its image, how it is saved, and the pixels that it shows.
PICTURES = [
    ("grey.pgm", Image.fromarray(GREY), {}, GREY),
    ("rgb.bmp", Image.fromarray(RGB), {}, RGB),
    ("rgba.png", Image.fromarray(np.dstack([RGB, ALPHA])), {}, visible(RGB, ALPHA)),
    ("grey_alpha.png", Image.fromarray(np.dstack([GREY, ALPHA])), {}, visible(GREY, ALPHA)),
    ("one_bit.png", Image.fromarray(ALPHA > 0), {}, ALPHA),
    ("palette.gif", paletted(), {}, PALETTE[INDICES]),
    ("keyed.png", paletted(), {"transparency": 0}, visible(PALETTE[INDICES], 255 * (INDICES > 0))),
    ("deep.png", Image.fromarray(DEEP), {}, DEEP),
    ("deep.pgm", Image.fromarray(DEEP), {}, DEEP),
    ("big_endian.tif", Image.fromarray(DEEP.astype(">u2")), {}, DEEP),
    ("float.tif", Image.fromarray(ALPHA / np.float32(-9)), {}, 65535 * (ALPHA == 0)),
    ("cmyk.tif", Image.fromarray(RGB).convert("CMYK"), {}, RGB),
    ("cmyk.jpg", Image.fromarray(RGB).convert("CMYK"), {"quality": 100}, RGB),
    ("phone.jpg", Image.fromarray(GREY), {"quality": 100} | turned(), np.rot90(GREY, -1)),
    ("one_pixel.png", Image.fromarray(RGB[:1, :1]), {}, RGB[:1, :1]),
]


@pytest.mark.parametrize(
    ("name", "image", "options", "shown"), PICTURES, ids=[p[0] for p in PICTURES]
)
def test_a_half_turn_shows_the_same_pixels(name, image, options, shown):
    image.save(name, **options)
    assert run_here("rotate", name, "--degrees", 180) is None
    with Image.open("rotated.png") as result:
        np.testing.assert_allclose(np.asarray(result, int)[::-1, ::-1], shown, atol=2)


def test_positive_degrees_turn_anticlockwise():
    Image.fromarray(GREY[:, :6]).save("in.png")
    assert run_here("rotate", "in.png", "--degrees", 90) is None
    np.testing.assert_allclose(
        inputs.load_picture("rotated.png")[..., 0], np.rot90(GREY[:, :6]), atol=1
    )


def test_a_large_sixteen_bit_picture():
    Image.fromarray(np.full((4, 600), 40000, np.uint16)).save("in.png")
    assert run_here("rotate", "in.png", "--address", "clamp") is None
    assert abs(inputs.load_picture("rotated.png").astype(int) - 40000).max() <= 1
    assert run_here("tiles", "in.png") is None


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefdg", ">i2", ">f8"])
@pytest.mark.parametrize("order", "CF")
def test_volumes_of_any_real_dtype(dtype, order):
    marks = random_texels((3, 4, 5), "int8") > 0
    volume = marks.astype(dtype)
    if dtype != "?":
        extremes = (np.finfo if volume.dtype.kind == "f" else np.iinfo)(volume.dtype)
        volume[marks], volume[~marks] = extremes.max, extremes.min
    np.save("in.npy", np.asarray(volume, order=order))
    loaded = inputs.load_volume("in.npy")
    assert loaded.dtype == np.float32 and np.array_equal(loaded, marks)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([np.nan, -np.inf, 2, 3, 4, np.inf], [0, 0, 0, 0.5, 1, 1]), ([7, 7], [0, 0]), ([np.nan], [0])],
)
def test_masked_and_constant_volumes(values, expected):
    np.save("in.npy", [[values]])
    assert inputs.load_volume("in.npy").ravel().tolist() == expected


def test_labels_keep_their_values():
    np.save("in.npy", np.array([[[2**40 + 1, -3]]], ">i8"))
    assert inputs.load_labels("in.npy").tolist() == [[[2**40 + 1, -3]]]
    np.save("in.npy", np.ones((2, 2, 2)))
    assert "as integers" in run_here("resample", "--labels", "in.npy")


def test_an_image_is_a_grey_picture_or_a_volume():
    Image.fromarray(np.dstack([ALPHA] * 3)).save("in.tif")
    np.save("in.npy", RGB > 9)
    assert np.array_equal(inputs.load_image("in.tif"), ALPHA / 255)
    assert np.array_equal(inputs.load_image("in.npy"), RGB > 9)


def test_a_volume_within_a_ball_keeps_its_proportions():
    inside = inputs.within_ball(np.ones((20, 40, 40)), 30) > 0.5  # Its diagonal is 60.
    assert np.array_equal(inside, np.pad(np.ones((10, 20, 20)), [(10, 10), (5, 5), (5, 5)]))


@pytest.mark.parametrize("shape", [(9, 14, 20), (1, 2, 3)])
def test_a_volume_is_resampled(shape):
    np.save("in.npy", random_texels(shape, "int16"))
    assert resample.run(inputs.load_volume("in.npy")).passed


def test_a_volume_keeps_its_proportions():
    table = np.full((256, 4), 255, np.uint8)
    flat, tall = (
        render.photograph(np.ones(shape), table, 24, 64, 500, 3.6)[0][..., 3] > 0.5
        for shape in [(2, 16, 16), (16, 2, 2)]
    )
    assert flat.any(0).sum() > flat.any(1).sum() and tall.any(0).sum() < tall.any(1).sum()


def png_that_claims(path, width, height):
    Image.fromarray(GREY).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def cut(path, keep):
    if path.suffix == ".npy":
        np.save(path, np.ones((9, 9, 9)))
    else:
        Image.fromarray(random_texels((64, 64, 3), "uint8")).save(path)
    os.truncate(path, int(keep * path.stat().st_size))


BAD_FILES = [
    ("missing.png", lambda path: None, "cannot read"),
    ("folder.png", lambda path: path.mkdir(), "cannot read"),
    ("text.png", lambda path: path.write_text("hello"), "not a picture"),
    ("empty.png", lambda path: path.touch(), "not a picture"),
    *((f"cut.{e}", lambda path: cut(path, 0.6), "truncated") for e in ("png", "jpg", "npy")),
    *((f"cut.{e}", lambda path: cut(path, 0.6), "cannot read") for e in ("ppm", "tif", "webp")),
    ("large.png", lambda path: png_that_claims(path, 10_000, 10_000), "too large"),
    ("huge.png", lambda path: png_that_claims(path, 60_000, 60_000), "too large"),
    ("long.png", lambda path: png_that_claims(path, 1_000_000, 1), "too large"),
    ("missing.npy", lambda path: None, "cannot read"),
    ("empty.npy", lambda path: path.touch(), "truncated"),
    ("header.npy", lambda path: cut(path, 0.005), "truncated"),
    ("objects.npy", lambda path: np.save(path, np.full((1, 1, 1), None)), "numbers"),
    ("complex.npy", lambda path: np.save(path, np.ones((2, 2, 2), complex)), "real numbers"),
    *((f"a.{e}", lambda p: p.write_text("PK"), ".npy and TIFF") for e in ("npz", "nii.gz", "mrc")),
    ("flat.npy", lambda path: np.save(path, np.ones((2, 2))), "3D"),
    ("nothing.npy", lambda path: np.save(path, np.ones((0, 2, 2))), "3D"),
    ("long.npy", lambda path: np.save(path, np.ones((1, 1, 100_000), bool)), "too large"),
]


@pytest.mark.parametrize(("name", "make", "words"), BAD_FILES, ids=[bad[0] for bad in BAD_FILES])
def test_a_bad_file_gets_one_line(name, make, words, tmp_path, capfd):
    make(tmp_path / name)
    message = run_here(
        "render" if name.endswith((".npy", "z", ".mrc")) else "rotate", name, "-o", "out.png"
    )
    assert name in message and words in message and "\n" not in message
    assert capfd.readouterr() == ("", "") and not (tmp_path / "out.png").exists()


@pytest.mark.parametrize("link", [os.replace, os.symlink, os.link])
@pytest.mark.parametrize("output", ["rotated.png", "gallery/tiles.png", "gallery/index.html"])
def test_no_output_overwrites_an_input(link, output, tmp_path):
    (tmp_path / "gallery").mkdir()
    Image.fromarray(RGB).save("in.png")
    link(tmp_path / "in.png", output)
    source = output if link is os.replace else "in.png"
    command = ["rotate"] if output == "rotated.png" else ["__main__", "--picture"]
    assert "would overwrite" in run_here(*command, source)
    assert np.array_equal(inputs.load_picture(source), RGB)


def test_an_output_through_a_folder_that_is_not_there_yet():
    Image.fromarray(RGB).save("in.png")
    assert "would overwrite" in run_here("rotate", "in.png", "-o", "new/../in.png")


@pytest.mark.parametrize("output", ["out.txt", "in.png/out.png", "alpha.jpg"])
def test_a_bad_output_gets_one_line(output):
    Image.fromarray(np.dstack([RGB, ALPHA])).save("in.png")
    assert "cannot write" in run_here("rotate", "in.png", "-o", output)
