"""Each way that a GPU takes through ``grid_sample``, run as Python against sums made with NumPy."""

import numpy as np
import pytest

from numbatex.scatter.grid_passes import Options, Pass, PassSpace
from numbatex_tests.shaders.test_tiles import gradients
from numbatex_tests.shaders.threads import launch


class Emulated(PassSpace):
    on_gpu = True

    def __init__(self, has_vector_atomics, *given):
        self.has_vector_atomics, self.given, self.results = has_vector_atomics, given, []

    def temporary(self, shape, dtype):
        return np.full(shape, np.nan if dtype.kind == "f" else 1, dtype)

    def new_array(self, shape, dtype):
        self.results.append(self.temporary(shape, dtype))
        return self.results[-1]

    def run(self, shader, given, out, shape=None, channel_axis=None):
        launch(*shader._arguments, shape, out, *given)


def results(methods, given, has_vector_atomics=True, **route):
    space = Emulated(has_vector_atomics, *given)
    for method in methods:
        each = Pass(space, Options("bilinear", "zeros", True))
        vars(each._route).update(route)
        getattr(each, method)()
    return space.results


def with_depth(image, grid, upstream):
    return (
        (image, grid, upstream)
        if grid.ndim == 5
        else (image[:, :, None], grid[:, None], upstream[:, :, None])
    )


PACKED = {"packs_image": True, "packs_totals": True}
PLANES = dict.fromkeys(PACKED, False)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("shape", "samples", "dtype", "route"),
    [
        ((2, 7, 5, 6), (1, 9), "f4", PACKED | {"counts": True}),
        ((2, 5, 5, 6), (9, 1), "f4", PACKED | {"has_vector_atomics": False}),
        ((1, 18, 4, 5), (3, 4), "f4", PLANES | {"splits": True, "counts": True}),
        ((1, 3, 3, 4, 5), (4, 2, 3), "f4", PACKED | {"makes_both": True}),
        ((2, 1, 5, 6), (1, 20), "f8", {"makes_both": True}),
        ((1, 3, 8, 9), (8, 9), "f4", {"makes_both": True}),
        ((1, 6, 9, 9), (2, 3), "f2", PACKED | {"visits_taps": True}),
    ],
    ids=["packed", "no vectors", "planes", "a volume", "one channel", "a picture", "at the taps"],
)
def test_every_route(shape, samples, dtype, route):
    random = np.random.default_rng(0)
    image = random.normal(size=shape).astype(dtype)
    grid = random.uniform(-1.3, 1.3, (shape[0], *samples, len(samples))).astype(dtype)
    upstream = random.normal(size=(*shape[:2], *samples)).astype(dtype)
    backward = ["for_both"] if route.get("makes_both") else ["for_image", "for_grid"]
    out, *found = results(["sample", *backward], (image, grid, upstream), **route)
    share, forward = 2e-3 if dtype == "f2" else 1e-5, 0
    for n in range(shape[0]):
        expected = gradients(
            *with_depth(*(x[n : n + 1].astype("f8") for x in (image, grid, upstream)))
        )
        for ours, wanted in zip(found, expected):
            np.testing.assert_allclose(
                ours[n].ravel(), wanted.ravel(), atol=share * abs(wanted).max()
            )
        forward += np.vdot(expected[0], image[n])
    # Sampling is the transpose of the image's gradient.
    assert np.vdot(out.astype("f8"), upstream) == pytest.approx(forward, abs=10 * share)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("route", [PLANES | {"counts": True}, PACKED], ids=["counted", "packed"])
def test_terms_that_are_too_small_to_change_a_sum_still_count(route):
    """Most of the small terms come after the large one, and each is under half of its last bit."""
    upstream = np.full((1, 2, 1, 800), 5e-8, "f4")
    upstream[..., 0] = 1
    given = np.zeros((1, 2, 3, 3), "f4"), np.zeros((1, 1, 800, 2), "f4"), upstream
    (found,) = results(["for_image"], given, splits=False, **route)
    np.testing.assert_allclose(found[0, :, 1, 1], 1 + 799 * 5e-8, rtol=6e-6)
    assert np.count_nonzero(found) == 2
