"""Derivatives through interpolation and textures, by coordinates and by texels."""

import itertools

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.derivatives.support import check, fetched, gradient, inner, moved, random_like
from numbatex_tests.shaders.support import function_from

MODES = "clamp", "border", "wrap", "mirror"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def around(rng, shape, count=12):
    """Points inside, at the edges and outside, x first."""
    return rng.uniform(-1.5, np.array(shape[::-1]) + 1.5, (count, len(shape)))


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("name", "shape", "mode"),
    [
        *(("linear", (3, 4), mode) for mode in MODES),
        ("linear", (3, 2, 4), "border"),
        ("cubic", (5,), "mirror"),
        ("catmull_rom", (5,), "border"),
        ("linear_and_gradient", (3, 4), "wrap"),
        ("cubic_and_gradient", (3, 4), "clamp"),
    ],
)
def test_interpolating_an_array(name, shape, mode, rng, device):
    body = f"nt.interp.{name}(a, points[at], address={mode!r}, border_color=colour)"
    wrt = "a points colour" if mode == "border" else "a points"
    arguments = {"a": rng.normal(size=shape), "points": around(rng, shape), "colour": 0.7}
    check(function_from(body, "a, points, colour"), wrt, 12, **arguments)


@pytest.mark.sampled(0)
@pytest.mark.parametrize(("axis", "kind"), [(0, float), (-1, complex), (None, complex)])
def test_channels_and_complex_numbers(axis, kind, rng, device):
    def function(at, a, points, colour):
        p = points[at]
        return nt.interp.linear(a, p, address="border", border_color=colour, channel_axis=axis)

    a = random_like(rng, np.zeros((3, 3) if axis is None else (3, 3, 3), kind))
    colour = (0.5, 1.0, 2.0) if kind is float else 1 + 2j
    check(function, "a points colour", 12, a=a, points=around(rng, (3, 3)), colour=colour)


@pytest.mark.sampled(0)
@pytest.mark.parametrize(
    ("name", "mode", "channels"),
    [
        ("linear", "clamp", None),
        ("cubic", "border", None),
        ("catmull_rom", "wrap", None),
        ("linear", "mirror", -1),
    ],
)
def test_an_adjoint_into_an_output(name, mode, channels, rng, device):
    keywords = f"address={mode!r}, channel_axis={channels}"
    body = f"nt.interp.{name}_adjoint(out, v[at], points[at], {keywords})"
    last = (2,) if channels else ()
    v = random_like(rng, np.zeros((12, *last), complex if mode == "wrap" else float))
    arguments = {"v": v, "points": around(rng, (3, 4)), "out": nt.Output((3, 4, *last), v.dtype)}
    check(function_from(body, "v, points, out"), "v points", 12, **arguments)


def lattice(shape, step=0.5):
    """Every centre, edge and corner of the texels, and those of a margin."""
    axes = [np.arange(-1.5, n + 2, step, dtype=np.float32) for n in shape[::-1]]
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, len(shape))


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("source", "mode"), list(zip(["array", "texture", "hardware"] * 2, itertools.cycle(MODES)))
)
def test_slopes_at_centres_and_edges_are_those_of_linear_and_gradient(source, mode, rng, device):
    a, points = rng.normal(size=(2, 4)).astype(np.float32), lattice((2, 4))
    if source != "array":
        is_normalized = mode in ("wrap", "mirror")
        a = nt.Texture(a, filter="linear", address=mode, normalized_coords=is_normalized)
        points = points / np.float32([4, 2]) if is_normalized else points

    def function(at, a, points):
        if source == "hardware":
            return nt.tex2D(a, points[at])
        return nt.interp.linear(a, points[at], address=mode)

    slopes = nt.shader(lambda at, a, p: nt.interp.linear_and_gradient(a, p[at], address=mode)[1:])
    (expected,) = fetched(slopes(*moved((a, points)), shape=len(points)))
    found = gradient(function, "points", a, points, cotangent=np.ones(len(points), np.float32))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("mode", "padding"), [("border", "zeros"), ("clamp", "border")])
def test_centres_and_edges_against_pytorch(mode, padding, rng):
    torch = pytest.importorskip("torch")
    image, points = torch.tensor(rng.normal(size=(2, 4))), torch.tensor(lattice((2, 4))).double()
    if mode == "clamp":  # PyTorch clips a coordinate, which has no slope at the first centre.
        points = points[(points != 0.5).all(1)]
    cotangent = torch.tensor(rng.normal(size=len(points)))

    def by_pytorch(image, points):
        grid = (points / torch.tensor([2, 1]) - 1)[None, None]
        return torch.nn.functional.grid_sample(image[None, None], grid, "bilinear", padding, False)

    expected = torch.func.vjp(by_pytorch, image, points)[1](cotangent[None, None, None])
    shader = nt.shader(lambda at, image, p: nt.interp.linear(image, p[at], address=mode))
    found = nt.vjp(shader, ("image", "p"))(image, points, cotangent=cotangent)
    torch.testing.assert_close(found, expected)


def reading(read, axes):
    coordinates = ", ".join(f"p[at][{axis}]" for axis in range(axes))
    return function_from(read.format(f"tex, {coordinates}"), "tex, p")


# The read, the shape, the count of coordinates, and the texture's options.
TEXTURES = [
    ("nt.interp.linear({})", (3, 5), 2, {}),
    ("nt.interp.cubic({})", (3, 2, 5), 3, {"sliced": True}),
    ("nt.interp.catmull_rom({}, at[0] % 4 - 1)", (2, 5), 1, {"layered": True}),
    ("nt.interp.cubic_and_gradient({})[1]", (3, 5, 2), 2, {"channel_axis": -1}),
    ("nt.interp.linear({})", (3, 5), 2, {"dtype": np.complex64}),
    ("nt.tex1D({})", (7,), 1, {}),
    ("nt.tex2D({})", (3, 7, 3), 2, {"channel_axis": -1}),
    ("nt.tex3D({})", (3, 5, 7), 3, {}),
    ("nt.tex2DLayered({}, at[0] % 4 - 1)", (2, 3, 7), 2, {"layered": True}),
    ("nt.tex2Dgather({}, 1)", (3, 7, 2), 2, {"channel_axis": -1}),
    ("tex[at[0] % 11 - 4, at[0] % 17 - 6]", (3, 7), 2, {}),
    ("tex[at[0] % 4 - 1, at[0] % 17 - 6]", (2, 7), 1, {"layered": True, "dtype": np.complex64}),
]


SAMPLERS = "clamp", "border", "border normalized", "wrap normalized", "mirror normalized"


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("case", "mode"), list(zip(TEXTURES + TEXTURES[5:11], itertools.cycle(SAMPLERS))), ids=str
)
def test_the_gradient_of_texels_is_the_transpose_of_the_read(case, mode, rng, device):
    read, shape, axes, options = case
    options = {"address": mode.split()[0], "normalized_coords": " " in mode, **options}
    texels = random_like(rng, np.zeros(shape, options.pop("dtype", np.float32)))
    texels = texels.astype(np.complex64 if np.iscomplexobj(texels) else np.float32)
    tex, shader = nt.Texture(texels, **options), nt.shader(reading(read, axes))
    extents = np.float32(tex.shape[: -axes - 1 : -1])
    # On a boundary between texels, only the hardware's own rounding picks the right one.
    points = rng.integers(-8, 2 * extents + 8, (60, axes)) / 2 + rng.choice(
        [0, 0, -1e-3, 0.3], (60, axes)
    )
    points = moved((points / (extents if " " in mode else 1)).astype(np.float32))
    (values,) = fetched(shader(tex, points, shape=60))
    cotangent = random_like(rng, values)
    (found,) = fetched(nt.vjp(shader, "tex")(tex, points, cotangent=moved(cotangent), shape=60))
    assert (found.shape, found.dtype) == (shape, texels.dtype)
    np.testing.assert_allclose(inner(found, texels), inner(cotangent, values), 1e-5, 1e-4)
    changes = nt.jvp(shader, "tex")(tex, points, tangent=moved(texels), shape=60)
    np.testing.assert_allclose(fetched(changes)[1], values, 1e-5, 1e-5)


@pytest.mark.sampled(0)
@pytest.mark.parametrize(
    ("rough", "exact", "shape"),
    [
        ("nt.tex3D", "nt.interp.linear", (3, 2, 4)),
        ("nt.interp.cubic_fast", "nt.interp.cubic", (3, 4)),
    ],
)
def test_the_hardwares_filter_has_the_derivatives_of_the_exact_one(
    rough, exact, shape, rng, device
):
    texels, points = rng.integers(0, 256, shape).astype(np.uint8), around(rng, shape).astype("f4")
    tex, cotangent = nt.Texture(texels, filter="linear", read="normalized"), rng.normal(size=12)
    found, expected = (
        gradient(
            reading(f"{name}({{}})", len(shape)), ("tex", "p"), source, points, cotangent=cotangent
        )
        for name, source in ((rough, tex), (exact, texels / 255))
    )
    for pair in zip(found, expected):
        np.testing.assert_allclose(*pair, 1e-5, 1e-6)


def test_a_fetch_from_linear_memory(device):
    tex = nt.Texture.from_linear(moved(np.ones(3, np.float32)))
    cotangent = np.arange(5, dtype=np.float32) + 1
    found = gradient(lambda at, tex: nt.tex1Dfetch(tex, at[0] - 1), "tex", tex, cotangent=cotangent)
    assert found.tolist() == [2, 3, 4]


@pytest.mark.sampled(0)
def test_a_tuple_of_textures_indexed_at_run_time(device):
    textures = tuple(nt.Texture(np.ones(n, np.float32)) for n in (2, 3))
    cotangent = np.arange(4, dtype=np.float32) + 1
    found = gradient(lambda at, t: t[at[0] % 2][at[0]], "t", textures, cotangent=cotangent)
    assert [one.tolist() for one in found] == [[1, 3], [0, 2, 4]]


def test_the_vjp_of_a_projector_is_its_transpose(rng, device):
    @nt.shader
    def project(at, volume, start, rays):
        total = 0.0
        for i in range(12):
            total += nt.interp.linear(volume, start + rays[at] * (i / 12), address="border")
        return total

    volume, start = rng.random((4, 5, 6), np.float32), moved(np.float32([-1, 2, 2]))
    rays, sinogram = (
        moved(rng.uniform([8, -3, -3], [9, 3, 3], (30, 3)).astype("f4")),
        rng.random(30, "f4"),
    )
    (projected,) = fetched(project(moved(volume), start, rays, shape=30))
    (back,) = fetched(
        nt.vjp(project, "volume")(moved(volume), start, rays, cotangent=moved(sinogram))
    )
    np.testing.assert_allclose(
        inner(back, volume.astype("f8")), inner(projected, sinogram.astype("f8")), 1e-6
    )
