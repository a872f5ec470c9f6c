"""What a shader's call computes, returns and refuses."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import numbatex as nt
from numbatex_tests.shaders.support import STATEMENTS, function_of
from numbatex_tests.support import SIMULATED, define, on_host, placed, random_texels, run_python

pytestmark = pytest.mark.usefixtures("device")
RGB = random_texels((5, 20, 3), "u1")


@nt.shader
def rotate(at, tex, cos, sin):
    y, x = at
    dx, dy = x + 0.5 - tex.shape[1] / 2, y + 0.5 - tex.shape[0] / 2
    return nt.tex2D(
        tex, tex.shape[1] / 2 + dx * cos - dy * sin, tex.shape[0] / 2 + dx * sin + dy * cos
    )


@nt.shader
def copy(at, source):
    return source[at]


@nt.shader
def constant(at, value):
    return value


@nt.shader
def count(at, visits):
    cuda.atomic.add(visits, at, 1)


def zeros(shape, dtype="f4"):
    return placed(np.zeros(shape, dtype))


def test_a_rotation_against_scipy():
    image, (cos, sin) = np.random.default_rng(0).random((21, 35), "f4"), (0.8, 0.6)
    tex, turn = nt.Texture(image, filter="linear"), np.array([[cos, sin], [-sin, cos]])
    centre = np.array([10, 17])
    expected = ndimage.affine_transform(
        image, turn, centre - turn @ centre, order=1, mode="nearest"
    )
    picture = rotate(tex, cos, sin, shape=image.shape)
    assert picture.dtype == np.float32
    assert_allclose(on_host(picture), expected, atol=0.01)
    assert rotate(tex, cos, sin, out=picture) is picture


@pytest.mark.sampled(12)
@pytest.mark.parametrize(("body", "expected"), STATEMENTS)
def test_arithmetic(body, expected):
    texels = nt.Texture(np.uint8([[100, 200]]), channel_axis=1)
    array = placed(np.float32([3, 5]))
    result = on_host(nt.shader(function_of(body))(0.25, 7, texels, array, shape=(1, 1)))
    assert result.dtype == ("int64" if type(expected) is int else "float32")
    assert result[0, 0] == (
        expected if type(expected) is int else pytest.approx(expected, rel=1e-6)
    )


def test_precision():
    doubles = placed(np.array([1 + 2.0**-40]))
    assert nt.shader(lambda at, a: math.pi * a[0])(doubles, shape=1)[0] == math.pi * (1 + 2.0**-40)
    assert on_host(constant((np.float64(0.1), 1j), shape=1)).dtype == np.complex64
    assert constant(np.float64(0.1), out=zeros(1, "f8"))[0] == 0.1
    exact = nt.shader(lambda at, u: u + (at[0] + 1) / 3, precision=np.float64)
    assert exact(0.1, shape=1)[0] == 0.1 + 1 / 3


def test_sines_of_any_size():
    angles = np.random.default_rng(0).uniform(-1, 1, 300) * np.repeat(
        [1, 30, 9e4, 1e6, 1e20, 3e38], 50
    )
    angles = angles.astype(np.float32)
    waves = nt.shader(lambda at, a: (math.sin(a[at]), math.cos(a[at]), math.tan(a[at])))
    result, exact = on_host(waves(placed(angles), shape=300)), angles.astype(float)
    assert_allclose(result.T, [np.sin(exact), np.cos(exact), np.tan(exact)], rtol=4e-7)


LARGE = [(70000, 3), (65, 100), (3, 70, 33), (70, 9, 17), (2, 33, 9, 17), (70000, 4, 16)]


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    "shape",
    [
        (1,),
        (7, 5),
        (3, 1, 33),
        (2, 3, 4, 5),
        *(pytest.param(s, marks=pytest.mark.compiler) for s in LARGE),
    ],
)
def test_each_element_is_computed_exactly_once(shape):
    @nt.shader
    def index_and_count(at, visits):
        cuda.atomic.add(visits, at, 1)
        return at

    visits = zeros(shape, "i4")
    assert count(visits, shape=shape) is None
    indices = on_host(index_and_count(visits, shape=shape, dtype=np.int32))
    assert_array_equal(indices, np.moveaxis(np.indices(shape), 0, -1))
    assert (on_host(visits) == 2).all()


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("shape", [(2**31 + 1001,), (2**27 + 9, 17)])
def test_over_two_billion_elements(shape):
    if cuda.current_context().get_memory_info().free < 3 * 2**30:
        pytest.skip("needs 3 GiB of device memory")
    out, wrong = cuda.device_array(shape, np.uint8), zeros(1, "i8")
    constant(0, out=out)
    nt.shader(lambda at, a: a[at] + 1 + at[0] % 251)(out, out=out)

    @cuda.jit
    def check(flat, width, wrong):
        for i in range(cuda.grid(1), flat.size, cuda.gridsize(1)):
            if flat[i] != 1 + i // width % 251:
                wrong[0] = 1

    check[1024, 256](out.ravel(), out.size // shape[0], wrong)
    assert not wrong[0]


def test_an_empty_shape_does_nothing():
    assert constant(1.0, shape=(0, 3)).shape == (0, 3)
    count(visits := zeros(1, "i4"), shape=0)
    assert visits[0] == 0


def test_a_result_is_converted_as_a_surface_write_converts_it():
    values = (300.0, -4.0, 7.9, math.nan)
    assert on_host(constant(values, shape=1, dtype=np.uint8)).tolist() == [[255, 0, 7, 0]]
    assert constant(257, shape=1, dtype=np.uint8)[0] == 1
    assert on_host(constant((0.5, 0.0), shape=1, dtype=bool)).tolist() == [[True, False]]


def test_channels():
    tex, surf = nt.Texture(RGB, channel_axis=-1), nt.Surface(RGB * 0, channel_axis=-1)
    assert_array_equal(on_host(copy(tex, shape=(5, 20))), RGB, strict=True)
    planes = copy(tex, out=zeros((3, 5, 20)), channel_axis=0)
    assert_array_equal(on_host(planes), np.moveaxis(RGB, -1, 0))
    assert_array_equal(copy(tex, out=surf).array.copy_to_host(), RGB)


def test_paths_may_mix_texels_and_tuples_and_a_second_output_is_an_argument():
    @nt.shader(per_thread=2)
    def masked(at, tex, depth):
        depth[at] = at[1] * 0.5
        if at[1] > 0:
            return 1, 0.5, 0
        return tex[at]

    depth = zeros((1, 2))
    result = on_host(masked(nt.Texture(RGB, channel_axis=-1), depth, shape=(1, 2)))
    assert result.tolist() == [[RGB[0, 0].tolist(), [1, 0.5, 0]]]
    assert on_host(depth).tolist() == [[0, 0.5]]


def test_an_adjoint_a_closure_and_a_default():
    def splat_by(offset):
        return nt.shader(lambda at, a, value=4: nt.interp.linear_adjoint(a, value, at[0] + offset))

    splat_by(0.75)(array := zeros(3), shape=2)
    splat_by(0.5)(array, 10, shape=1)
    assert on_host(array).tolist() == [13, 4, 1]


def test_out_under_a_texture_is_refused():
    array, pitched = nt.CudaArray((4, 4), "f4", levels=2), nt.pitched_array((4, 4), "f4")
    first, in_place = nt.Texture(array.level(0)), nt.Texture.from_pitched(pitched)
    from_set = nt.shader(lambda at, textures: textures[0][at])
    for call in (
        lambda: copy(first, out=nt.Surface(array)),
        lambda: copy(in_place, out=pitched[1:]),
        lambda: from_set(nt.TextureSet([first]), out=nt.Surface(array)),
    ):
        with pytest.raises(ValueError, match="coherency rule"):
            call()
    assert copy(first, out=nt.Surface(array.level(1))).shape == (2, 2)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("copy(tex)", TypeError, "pass out=array, or shape="),
        ("copy(tex, out=out, shape=(5, 3))", ValueError, r"shape=\(5, 3\) disagrees with out"),
        ("copy(tex, out=out, dtype='f8')", TypeError, "disagrees with out's, float32"),
        ("copy(tex, out=out)", ValueError, "returns 3 channels.*channel_axis="),
        (
            "constant((1, 2), out=out, channel_axis=0)",
            ValueError,
            "returns 2 channels, and out has 4",
        ),
        ("constant(1j, out=out)", TypeError, "imaginary part"),
        ("copy(tex.array, out=out)", TypeError, "cannot take a CudaArray"),
        ("copy(out, out=tex)", TypeError, r"nt\.Surface\(tex\.array\)"),
        ("constant('a', out=out)", TypeError, "cannot take a str"),
        ("copy(tex, out)", TypeError, "takes 1 arguments after `at`.*out="),
        ("copy(source=tex, out=out)", TypeError, "own arguments are positional"),
        ("constant(1, shape=(1,) * 5)", ValueError, "1 to 4 axes"),
        ("constant(1, out=out, device='tpu')", ValueError, "device='tpu'"),
        ("nt.shader(lambda at: None)(out=out)", TypeError, "returns nothing.*shape="),
        ("nt.shader(precision=np.float16)", ValueError, "np.float32 or np.float64"),
        ("nt.shader(per_thread=0)", ValueError, "1 to 64"),
        ("nt.shader(cuda.jit(lambda at: 0))", TypeError, "leave @cuda.jit out"),
        ("tex.close() or copy(tex, out=out)", nt.ClosedError, "Texture is closed"),
    ],
)
def test_a_wrong_call_leaves_out_untouched(call, error, words):
    tex, out = nt.Texture(RGB, channel_axis=-1), zeros((4, 4))
    with pytest.raises(error, match=words):
        eval(call, globals() | {"tex": tex, "out": out})
    assert not on_host(out).any()


@pytest.mark.backend
def test_nothing_is_copied_between_the_devices():
    gpu, cpu = (nt.Texture(np.ones((9, 9), "f4"), device=name) for name in ("cuda", "cpu"))
    on_gpu, in_host = cuda.to_device(np.zeros((9, 9))), np.zeros((9, 9))
    for source, out in ((in_host, on_gpu), (cpu, on_gpu)):
        with pytest.raises(TypeError, match=r"behind your back.*cuda\.to_device|is on the CPU"):
            copy(source, out=out)
    with pytest.raises(ValueError, match="disagrees with the arguments"):
        copy(gpu, shape=(4, 4), device="cpu")
    assert not in_host.any() and not on_host(on_gpu).any()
    assert type(constant(1, shape=1, device="cpu")) is np.ndarray
    assert cuda.devicearray.is_cuda_ndarray(constant(1, shape=1, device=gpu.device))


def test_a_local_array_a_device_function_and_float16():
    twice = cuda.jit(lambda value: 2 * value, device=True)

    @nt.shader
    def through_memory(at, halves):
        pair = cuda.local.array(2, np.float32)
        pair[0], pair[1] = halves[at], 0.25
        return twice(pair[0]) + pair[at[0] // 3 + 1]

    result = through_memory(placed(np.float16([1, -1000, 6e4])), shape=3, dtype=np.float16)
    assert on_host(result).tolist() == [2.25, -2000, math.inf]


@pytest.mark.parametrize(
    "use", ["cuda.syncthreads()", "cuda.threadIdx.x", "nt.shared_array('f4', 1)[0]"]
)
def test_threads_and_shared_memory_are_refused_in_a_function_that_is_called(use):
    inner = define(f"def inner(): return {use}", "inner", cuda=cuda)
    with pytest.raises(TypeError, match=r"^a shader cannot use .*@cuda\.jit"):
        nt.shader(lambda at: inner())(shape=1)


def test_a_shader_pickles():
    assert pickle.loads(pickle.dumps(copy)) is copy


@pytest.mark.sampled(0)
@pytest.mark.compiler
def test_with_no_source_file_and_a_cache(tmp_path, device):
    source = """
    import sys, warnings, numpy as np, numbatex as nt
    from numbatex.shaders.specialisations import Specialisations
    if sys.argv[2] == "cached":
        Specialisations._with_frame = None
    FACTOR = float(sys.argv[1])
    scaled = nt.shader(cache=True)(lambda at, u: np.float64(u * at[0]) * FACTOR)
    with warnings.catch_warnings(record=True) as caught:
        last = scaled(0.5, shape=3, dtype="f4")[2]
    print(last, sum("float64 at" in str(w.message) for w in caught))
    """
    runs = [("3", "fresh"), ("3", "cached"), ("5", "fresh")]
    printed = [run_python(source, *run, NUMBA_CACHE_DIR=str(tmp_path)) for run in runs]
    assert printed == [f"{value} {int(device == 'cuda')}" for value in (3.0, 3.0, 5.0)]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.usefixtures("no_garbage")
def test_beside_pytorch(torch):
    tex, side = nt.Texture(RGB, channel_axis=-1), torch.cuda.Stream()
    planes, graph = torch.zeros(3, 5, 20, device="cuda"), torch.cuda.CUDAGraph()
    assert_array_equal(copy(tex, out=planes, channel_axis=0).cpu(), np.moveaxis(RGB, -1, 0))
    with pytest.raises(ValueError, match="repeats its elements"):
        constant(1, out=planes[0, 0, :1].expand(4))
    copy(planes.fill_(0), shape=planes.shape)
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        made = copy(planes.fill_(2), shape=planes.shape)
    assert made.is_cuda
    torch.cuda.current_stream().wait_stream(side)
    assert (copy(made, out=torch.zeros_like(planes)) == 2).all()
    with torch.cuda.graph(graph):
        nt.shader(lambda at, a: a[at] + 1)(planes, out=planes)
    graph.replay(), graph.replay()
    assert (planes == 4).all()


@pytest.mark.skipif(SIMULATED, reason="the simulator runs one launch at a time")
def test_from_several_threads():
    def fill(value):
        outs = [zeros(64) for _ in range(50)]
        return all((on_host(constant(value, out=out)) == value).all() for out in outs)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(fill, np.arange(8.0)))
