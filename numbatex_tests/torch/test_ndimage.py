"""``nt.ndimage`` and the prefilter as operators of PyTorch, against SciPy.

Compiling takes nearly all the time, so most tests share one rank, order and dtype.
"""

import warnings
from functools import partial

import numpy as np
import pytest
import scipy.ndimage as theirs
import torch
from numpy.testing import assert_allclose
from torch.autograd import forward_ad
from torch.func import grad, hessian, jvp, vmap
from torch.testing import assert_close

import numbatex as nt
from numbatex import ndimage
from numbatex_tests.ndimage.slopes import FUNCTIONS, MODES, differences, random, transposed

pytestmark = [pytest.mark.usefixtures("place"), pytest.mark.filterwarnings("error::UserWarning")]
#: SciPy's prefilter under "reflect" is exact from about this length.
LINE, POINTS, WEIGHTS = random(18), random(1, 40, low=-25, high=45), random(40, low=-1)
PICTURE = random(4, 5)


def leaf(array):
    return torch.tensor(array, requires_grad=True)


def on_host(tensor):
    return tensor.detach().cpu().numpy()


def gradients(result, cotangent, *leaves):
    return map(on_host, torch.autograd.grad(result, leaves, torch.as_tensor(cotangent)))


def loss(line, points):
    return ndimage.map_coordinates(line, points, mode="nearest").square().sum()


@pytest.mark.parametrize(
    "order", [3, *(pytest.param(n, marks=pytest.mark.sampled(0)) for n in (0, 1, 2, 4, 5))]
)
def test_both_gradients_of_map_coordinates_in_every_mode(order):
    """The prefilter's transpose is the same at each order, and the longest compile slowly."""
    line, points = leaf(LINE), leaf(POINTS)
    for mode in MODES:
        options = {"order": order, "mode": mode, "cval": 0.7, "prefilter": order < 4}
        result = ndimage.map_coordinates(line, points, **options)
        expected = partial(theirs.map_coordinates, output=np.float64, **options)
        assert_allclose(on_host(result), expected(LINE, POINTS), atol=1e-5)
        by_line, by_points = gradients(result, WEIGHTS, line, points)
        of_line = partial(expected, coordinates=POINTS)
        assert_allclose(by_line, transposed(of_line, LINE.shape, WEIGHTS), atol=3e-5)
        assert_allclose(by_points, differences(partial(expected, LINE), POINTS, WEIGHTS), atol=3e-5)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_has_scipys_transpose_and_its_own_usual_values(name):
    picture, function = leaf(PICTURE), FUNCTIONS[name]
    for mode in "constant", "grid-constant", "grid-wrap":
        result = function(ndimage, picture, mode=mode)
        assert torch.equal(result, function(ndimage, picture.detach(), mode=mode))
        cotangent = random(*result.shape)
        expected = transposed(partial(function, theirs, mode=mode), PICTURE.shape, cotangent)
        assert_allclose(*gradients(result, cotangent, picture), expected, atol=3e-5)


@pytest.mark.sampled(0)
@pytest.mark.parametrize("length", [1, 2, 3])
def test_the_ends_of_a_short_axis(length):
    for mode in "mirror", "nearest":
        result = ndimage.map_coordinates(
            line := leaf(LINE[:length]), points := leaf(POINTS / 9), mode=mode
        )
        expected = partial(theirs.map_coordinates, coordinates=POINTS / 9, mode=mode)
        found, _ = gradients(result, WEIGHTS, line, points)
        assert_allclose(found, transposed(expected, (length,), WEIGHTS), atol=3e-5)


@pytest.mark.sampled(0)
def test_slopes_on_the_samples_look_inward_and_skip_a_nan():
    line, points = (
        leaf(np.float32([1, 3, 7, np.nan, 2, 5])),
        leaf(np.float32([[0, 1, 5, -1e-9, 9]])),
    )
    result = ndimage.map_coordinates(line, points, order=1)
    by_line, by_points = gradients(result, np.ones(5, np.float32), line, points)
    assert by_line.tolist() == [1, 1, 0, 0, 0, 1]
    assert by_points.tolist() == [[2, 4, 3, 0, 0]]


MAPS = {
    "matrix and offset": ("affine_transform", [[0.93, 0.31], [-0.22, 1.07]], [0.41, -0.13]),
    "homogeneous": ("affine_transform", [[0.93, 0.41], [0, 1]]),
    "diagonal and one offset": ("affine_transform", [0.93], 0.41),
    "shift": ("shift", 0.41),
}


@pytest.mark.sampled(0)
@pytest.mark.parametrize("form", MAPS)
def test_gradients_of_a_map(form):
    (name, *parameters), data = MAPS[form], PICTURE if form == "matrix and offset" else LINE
    cotangent = random(*data.shape, seed=1)
    parameters, options = list(map(np.float32, parameters)), {"order": 1, "mode": "mirror"}
    function, leaves = partial(getattr(ndimage, name), data, **options), [*map(leaf, parameters)]

    def expected(place, value):
        given = [np.float64(x) for x in (*parameters[:place], value, *parameters[place + 1 :])]
        if form == "homogeneous":
            given[0] = given[0][:1]
        return getattr(theirs, name)(np.float64(data), *given, **options)

    result = function(*leaves)
    assert_allclose(on_host(result), expected(0, parameters[0]), atol=1e-6)
    for place, found in enumerate(gradients(result, cotangent, *leaves)):
        slopes = differences(partial(expected, place), parameters[place], cotangent)
        assert_allclose(found, slopes, atol=3e-5)
    if form == "homogeneous" and not result.is_cuda:  # A GPU's failure would end the context.
        with pytest.raises(ValueError, match="homogeneous matrix must end"):
            function(leaves[0] * 2)


@pytest.mark.sampled(0)
def test_second_derivatives_forward_mode_and_maps():
    line, points = torch.tensor(LINE), torch.tensor(POINTS[:, :3] / 4 + 8)
    tangents = torch.tensor(random(18, seed=1)), torch.tensor(random(1, 3))

    def their_loss(a, x):
        return np.square(theirs.map_coordinates(np.float64(a), x, mode="nearest")).sum()

    def by_line(x):
        return differences(lambda a: their_loss(a, x), LINE, 1.0, step=1e-2)

    mixed = np.array([differences(by_line, on_host(points), unit, 1e-4) for unit in np.eye(18)])
    assert_allclose(on_host(hessian(loss, (0, 1))(line, points)[0][1]), mixed, atol=1e-4)
    leaves = line.clone().requires_grad_(), points.clone().requires_grad_()
    first = torch.autograd.grad(loss(*leaves), leaves, create_graph=True)
    second = torch.autograd.grad(first[0], leaves, tangents[0])[1]
    assert_allclose(on_host(second), np.tensordot(on_host(tangents[0]), mixed, 1), atol=1e-4)

    rows = torch.autograd.functional.hessian(loss, (line, points), vectorize=True)[0][1]
    assert_allclose(on_host(rows), mixed, atol=1e-4)

    change = sum((a * b).sum() for a, b in zip(first, tangents))
    assert_close(jvp(loss, (line, points), tangents)[1], change)
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, (line, points), tangents)
        assert_close(forward_ad.unpack_dual(loss(*duals)).tangent, change)
    each = vmap(grad(loss, (0, 1)), (1, None))(torch.stack([line, 2 * line], 1), points)[0]
    assert_close(each, torch.stack([first[0], 2 * first[0]]))


def test_compiled_in_one_graph_for_any_length():
    def step(line, points):
        return loss(line, points) + ndimage.spline_filter1d(line, 3, 0, np.float32).square().sum()

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager", dynamic=True)
    for length in 18, 15:
        leaves = leaf(LINE[:length]), leaf(POINTS[:, : 2 * length].copy())
        with torch._dynamo.config.patch(error_on_recompile=True):
            found, expected = compiled(*leaves), step(*leaves)
        assert_close(found, expected)
        assert_close(torch.autograd.grad(found, leaves), torch.autograd.grad(expected, leaves))


@pytest.mark.sampled(0)
def test_a_compiled_call_with_no_derivative_takes_the_usual_path(monkeypatch):
    def step(picture):
        return ndimage.rotate(picture * 2, 25, (1, 0), output=np.float32, mode="grid-wrap")

    compiled, picture = torch.compile(step, fullgraph=True, backend="aot_eager"), leaf(PICTURE)
    with torch.no_grad():
        compiled(picture)
        monkeypatch.setattr("numbatex.ndimage.tracked.TrackedCall", None)
        assert torch.equal(compiled(picture), step(picture))
    monkeypatch.undo()
    assert compiled(picture).requires_grad


@pytest.mark.sampled(0)
def test_a_number_that_the_host_must_read_breaks_the_graph():
    def zoomed(line, factor):
        return ndimage.zoom(line * 2, factor, order=1)

    found = torch.compile(zoomed, backend="eager")(torch.tensor(LINE), torch.tensor(1.5))
    assert_allclose(on_host(found), theirs.zoom(LINE * 2, 1.5, order=1), atol=1e-5)


@pytest.mark.sampled(0)
def test_deterministic_gradients():
    leaves = leaf(LINE), leaf(random(1, 20_000, high=17))
    usual = torch.autograd.grad(loss(*leaves), leaves)
    torch.use_deterministic_algorithms(True)
    first, second = (torch.autograd.grad(loss(*leaves), leaves) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert_close(first, usual, rtol=1e-4, atol=1e-4)


@pytest.mark.sampled(0)
def test_other_kinds_of_input_and_of_coordinates():
    line, points = leaf(LINE), leaf(POINTS)
    by_line, by_points = torch.autograd.grad(loss(line, points), (line, points))
    turned = leaf(LINE * np.complex64(0.6 + 0.8j))
    result = ndimage.map_coordinates(turned, points, mode="nearest")
    found = torch.autograd.grad(result.abs().square().sum(), (turned, points))
    assert_close(found, (by_line * (0.6 + 0.8j), by_points), rtol=1e-4, atol=1e-4)
    assert_close(torch.autograd.grad(loss(line, [[*points[0]]]), points)[0], by_points)
    assert ndimage.map_coordinates(line.bfloat16(), points).dtype == torch.bfloat16
    with ndimage.prepare(line.detach(), mode="nearest") as prepared:
        assert_close(torch.autograd.grad(loss(prepared, points), points)[0], by_points)


@pytest.mark.sampled(0)
def test_five_axes_of_which_three_stay():
    data, amounts = leaf(random(2, 3, 2, 1, 3)), (0, 0.5, 0, 0, -0.25)
    result, cotangent = ndimage.shift(data, amounts, order=1), random(*data.shape, seed=1)
    expected = partial(theirs.shift, shift=amounts, order=1)
    assert_allclose(on_host(result), expected(on_host(data)), atol=1e-6)
    assert_allclose(
        *gradients(result, cotangent, data), transposed(expected, data.shape, cotangent), atol=1e-6
    )


@pytest.mark.sampled(1)
@pytest.mark.parametrize("address", ["clamp", "mirror", "wrap", "border"])
def test_interp_prefilter_solves_the_cubics_equations(address):
    equations = (4 * np.eye(18) + np.eye(18, k=1) + np.eye(18, k=-1)) / 6
    if address != "border":
        equations[[0, -1], [-1, 0] if address == "wrap" else [0, -1]] += 1 / 6
    function = partial(nt.interp.prefilter, address=address, border_color=0.5)
    result, cotangent = function(line := leaf(LINE)), random(18, seed=1)
    assert torch.equal(result, function(line.detach()))
    expected = np.linalg.solve(equations.T, cotangent)
    assert_allclose(*gradients(result, cotangent, line), expected, atol=1e-5)
    change = jvp(function, (line.detach(),), (torch.tensor(cotangent),))[1]
    assert_allclose(on_host(change), np.linalg.solve(equations, cotangent), atol=1e-5)
    assert torch.equal(vmap(function)(line[None])[0], result)


def test_no_gradient_is_dropped_silently():
    line, points, plain = leaf(LINE), leaf(POINTS), torch.zeros(40)
    calls = [
        lambda: ndimage.map_coordinates(line, POINTS, plain),
        lambda: ndimage.map_coordinates(LINE, points, np.empty(40)),
        lambda: ndimage.shift(LINE, 1, line),
        lambda: ndimage.shift(line, 1, max_memory=2**20),
        lambda: ndimage.shift(line, 1, cval=line[0]),
        lambda: ndimage.zoom(line, line[0]),
        lambda: ndimage.rotate(PICTURE, line[0]),
        lambda: ndimage.prepare(line),
        lambda: nt.interp.prefilter(line, out=plain[:18]),
        lambda: nt.interp.prefilter(plain, border_color=[line[0]]),
        lambda: jvp(partial(ndimage.rotate, PICTURE), (plain[0],), (plain[0],)),
    ]
    for call in calls:
        with pytest.raises((RuntimeError, TypeError, ValueError), match=r"\.detach\(\)"):
            call()
    with torch.no_grad():
        assert ndimage.map_coordinates(line, points, plain) is plain
    assert_allclose(on_host(plain), theirs.map_coordinates(LINE, POINTS), atol=1e-5)


@pytest.mark.gpu
def test_a_step_on_a_gpu_never_waits_and_can_be_captured(place):
    if place == "cpu":
        pytest.skip("only a GPU can be waited for")
    volume, pose = leaf(random(20, 34, 36)), leaf(np.float32(np.eye(4)[:3]) + random(3, 4) / 9)
    cotangent = random(*volume.shape, seed=1)
    weights = torch.tensor(cotangent)

    def step(input=volume):
        result = ndimage.affine_transform(input, pose, mode="mirror")
        return torch.autograd.grad(result, (pose, volume) if input is volume else pose, weights)

    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        expected = step()
        with warnings.catch_warnings(action="ignore"):  # PyTorch calls this mode a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            with warnings.catch_warnings(action="ignore"):
                torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        found = step()
    graph.replay()
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
    resampled = partial(theirs.affine_transform, np.float64(on_host(volume)), mode="mirror")
    slopes = differences(resampled, on_host(pose), cotangent)
    assert_allclose(on_host(found[0]), slopes, rtol=1e-3, atol=0.02)
    with ndimage.prepare(volume.detach(), mode="mirror") as prepared:  # This one is a texture.
        assert_allclose(on_host(step(prepared)[0]), slopes, rtol=1e-3, atol=0.02)
