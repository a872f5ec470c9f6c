"""Every example runs and passes its own check; so does the gallery."""

import shlex
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import numbatex as nt
from examples import homography, mirror_ball, registration, resample, smoke, tiles
from examples.__main__ import NAMES
from examples.support.fallback import KERNEL_EXAMPLES
from examples.support.files import UserError
from examples.support.result import Check
from numbatex_tests.examples.support import FOLDER, run_here, run_module
from numbatex_tests.support import HAS_GPU, SIMULATED, random_texels


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def picture(tmp_path):
    path = tmp_path / "it's &lt; mine.png"
    Image.fromarray(random_texels((19, 37, 4), "uint8")).save(path)
    return path


def test_the_gallery_lists_every_example():
    assert sorted(NAMES) == sorted(path.stem for path in FOLDER.glob("[a-z]*.py"))


@pytest.mark.sampled(0)
@pytest.mark.parametrize("name", NAMES)
def test_example(name, tmp_path):
    if SIMULATED and name in ("ct", "deskew", "registration"):
        pytest.skip("it is too long to simulate, and the run without the simulator tests it")
    if name in KERNEL_EXAMPLES and not (SIMULATED or HAS_GPU):
        pytest.skip("it would be simulated, as it is under NUMBA_ENABLE_CUDASIM=1")
    output = run_module(f"examples.{name}", cwd=tmp_path)
    assert ") ok" in output and "FAILED" not in output
    (saved,) = tmp_path.iterdir()
    with Image.open(saved) as image:
        assert np.asarray(image.convert("L")).std() > 5
        assert (getattr(image, "n_frames", 1) > 10) == (name == "smoke")


@pytest.mark.skipif(SIMULATED, reason="it is too long to simulate")
@pytest.mark.sampled(0)
def test_registration_saves_its_field_once(tmp_path):
    moving, into = registration.draw_tissue((64, 64)), tmp_path / "field.npy"
    known = registration.known_field(moving.shape)
    fixed = registration.moved(moving, known)
    for name, image in ("a.png", moving), ("b.png", fixed):
        Image.fromarray(np.uint8(255 * image)).save(tmp_path / name)
    run_module("examples.registration", "a.png", "b.png", "--into", into.name, cwd=tmp_path)
    assert abs(np.load(into) - known).mean() < 0.3 * abs(known).mean()
    with pytest.raises(UserError, match="exists already"):
        registration.run(moving, fixed, into)


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("name", "where"), [("rotate", "on the CPU"), ("tiles", "a small size on the simulator")]
)
def test_with_no_gpu_an_example_says_where_it_runs(name, where, picture, tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "NUMBA_ENABLE_CUDASIM": None}
    output = run_module(f"examples.{name}", picture, "-o", "a.png", cwd=tmp_path, **hidden)
    assert output.startswith(f"No GPU found: running {where}.\nCompiling")
    assert (tmp_path / "a.png").exists()


@pytest.mark.simulator
def test_a_long_example_is_not_simulated(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_here("__main__", "ct") is None
    assert "[1/1] ct: skipped, as this is too long to simulate" in capsys.readouterr().out


@pytest.mark.sampled(0)
def test_the_page_has_working_links_and_keeps_file_names_as_text(picture, tmp_path):
    output = run_module("examples", "rotate", "tiles", "--picture", picture, cwd=tmp_path)
    assert "[2/2] tiles" in output
    folder = tmp_path / "gallery"
    page = Page(folder / "index.html")
    assert shlex.quote(str(picture)) in page.text
    assert "@nt.shader(cache=True)\ndef warp(" in page.text
    assert {"rotate.png", "tiles.png", "tiles.py.html"} <= set(page.links)
    assert all((folder / link).is_file() for link in page.links)
    assert (FOLDER / "tiles.py").read_text(encoding="utf-8") in Page(folder / "tiles.py.html").text


@pytest.mark.backend
@pytest.mark.parametrize("name", ["tiles", "__main__"])
def test_a_wrong_result_fails_loudly(name, picture, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("scipy.ndimage.gaussian_filter", lambda planes, *_, **__: planes)
    arguments = [picture] if name == "tiles" else ["tiles", "--picture", picture]
    assert "failed" in run_here(name, *arguments)
    assert "FAILED" in capsys.readouterr().out


def test_a_homography_takes_its_corners_to_the_pictures():
    corners = np.reshape(homography.CORNERS, (4, 2))
    x, y, w = homography.homography(homography.CORNERS, 50) @ np.vstack([50 * corners.T, [1] * 4])
    np.testing.assert_allclose([x / w, y / w], [[0, 1, 1, 0], [0, 0, 1, 1]], atol=1e-9)
    assert (w > 0).all()
    with pytest.raises(UserError, match="convex"):
        homography.homography(tuple(corners[[0, 2, 1, 3]].flat), 50)


@pytest.mark.backend
def test_the_largest_weight_can_beat_the_nearest_label():
    labels = np.uint64([[[2**63 + 1, 7], [7, 7]]])
    view = np.float32([[0, 0, 0, 0], [0, 0, 0.2, 0.2], [0, 0, 0.2, 0.2]])  # It has 0.64, then 0.36.
    found = resample.by_largest_weight(labels, view, shape=(1, 1, 2), device="cuda")
    assert np.asarray(found).tolist() == [[[2**63 + 1, 7]]]


def test_nan_fails_a_check():
    assert not Check("error", np.nan, 1).passed


@pytest.mark.backend
def test_the_seam_check_sees_seams(monkeypatch):
    texture = nt.Texture
    monkeypatch.setattr(nt, "Texture", lambda *a, **k: texture(*a, **k | {"seamless": False}))
    assert mirror_ball.photograph(mirror_ball.compass, 16, 40)[2].max() > 0.01


@pytest.mark.backend
def test_a_blur_that_needs_more_than_48_kib():
    assert tiles.run(random_texels((3, 5, 1), "uint8"), sigma=13).passed


@pytest.mark.simulator
def test_shared_memory_and_surfaces_pass_the_sanitizer():
    start = np.ones((4, 6, 3))
    with nt.sanitize():
        assert tiles.run(random_texels((5, 35, 1), "uint8"), sigma=0.6).passed
        list(smoke.Smoke(start, start, np.ones((1, 2, 2, 2))).frames(1, 2, 0.1))
