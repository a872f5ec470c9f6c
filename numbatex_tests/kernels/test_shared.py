import math
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex_tests.support import cuda, define, run_rows

pytestmark = pytest.mark.backend
SETTINGS = ModuleType("settings")
SETTINGS.WIDTH = 12
CONSTANTS = {"TILE": 16, "RADIUS": 3, "BLOCK": np.int8(64), "SHAPE": (4, 5), "settings": SETTINGS}
RECORD = np.dtype([("flag", "u1"), ("weight", "f8"), ("index", "i2")], align=True)


def test_each_block_reverses_through_its_own_buffer():
    @cuda.jit
    def reverse(data):
        tile, t = nt.shared_array(np.int32, 64), cuda.threadIdx.x
        tile[t] = data[cuda.blockIdx.x, t]
        cuda.syncthreads()
        data[cuda.blockIdx.x, t] = tile[63 - t]

    data = np.arange(128, dtype=np.int32).reshape(2, 64)
    device = cuda.to_device(data)
    reverse[2, 64](device)
    assert_array_equal(device.copy_to_host(), data[:, ::-1])


@pytest.mark.parametrize(
    ("expression", "shape"),
    [
        ("TILE + 2", (18,)),
        ("(TILE, TILE + 1)", (16, 17)),
        ("2 * RADIUS + BLOCK", (70,)),
        ("np.int64(8)", (8,)),
        ("width * 2", (18,)),
        ("settings.WIDTH", (12,)),
        ("SHAPE", (4, 5)),
        ("(*SHAPE, math.ceil(TILE / 3))", (4, 5, 6)),
        ("(SHAPE[1] // 2, max(RADIUS, 1 << 2), local)", (2, 4, 15)),
    ],
)
def test_constant_expressions_give_static_buffers(expression, shape):
    source = f"""
    def make(width):
        def kernel(out):
            local = TILE - 1
            tile = nt.shared_array(shape={expression}, dtype=np.float32)
            tile[{tuple(n - 1 for n in shape)}] = 7
            for axis in range(tile.ndim):
                out[axis] = tile.shape[axis]
            out[3] = tile[{tuple(n - 1 for n in shape)}]
        return kernel
    """
    out = cuda.to_device(np.zeros(4, np.int64))
    cuda.jit(define(source, "make", math=math, **CONSTANTS)(9))[1, 1](out)
    assert out.copy_to_host().tolist() == [*shape, *[0] * (3 - len(shape)), 7]


def test_two_calls_on_a_line_are_two_buffers():
    both = "a, b = nt.shared_array(np.int32, 1), nt.shared_array(np.int32, 1); a[0] = 1; b[0] = 2"
    assert run_rows(both, ["a[0]", "b[0]"]).tolist() == [[1, 2]]


@pytest.mark.parametrize("inline", ["always", "never"])
def test_a_call_in_a_loop_or_a_device_function_is_one_buffer(inline):
    @cuda.jit(device=True, inline=inline)
    def count(restart):
        cell = nt.shared_array(np.int32, 1)
        cell[0] = 1 if restart else cell[0] + 1
        return cell[0]

    @cuda.jit
    def kernel(out):
        for turn in range(3):
            cell = nt.shared_array(np.int32, 1)
            cell[0] = 10 if turn == 0 else cell[0] + 10
            out[0], out[1] = cell[0], count(turn == 0)

    out = cuda.device_array(2)
    kernel[1, 1](out)
    assert out.copy_to_host().tolist() == [30, 3]


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u8", "f2", "f8", "c8", "c16", "M8[s]", "m8[ns]", RECORD]
)
@pytest.mark.parametrize("maker", ["shared_array", "dynamic_shared_array"])
def test_any_dtype(dtype, maker):
    source = f"""
    def kernel(data):
        tile, t = nt.{maker}(DTYPE, 4), cuda.threadIdx.x
        tile[t] = data[t]
        cuda.syncthreads()
        data[t] = tile[3 - t]
    """
    data = np.array([0, 1, 2, 3]).astype(dtype)
    device = cuda.to_device(data)
    cuda.jit(define(source, DTYPE=np.dtype(dtype)))[1, 4, 0, 128](device)
    assert_array_equal(device.copy_to_host(), data[::-1])


def test_slices_rows_and_atomics():
    statement = (
        "a = nt.shared_array(np.int32, (2, 3)); b = nt.dynamic_shared_array(np.int32, (2, 3), 4); "
        "a[1][2] = 5; b[:, 1:][1, 1] = 6; "
        "cuda.atomic.add(a, (1, 2), 2); cuda.atomic.add(b[1], 2, 2)"
    )
    kernel = cuda.jit(define(f"def kernel(out): {statement}; out[0], out[1] = a[1, 2], b[1, 2]"))
    out = cuda.device_array(2)
    kernel[1, 1, 0, 28](out)
    assert out.copy_to_host().tolist() == [7, 8]


def test_record_fields():
    @cuda.jit
    def kernel(out):
        tile = nt.shared_array(RECORD, 2)
        tile[1].weight = 2.5
        tile[1]["index"] = 4
        out[0] = tile[1]["weight"] * tile[1].index

    out = cuda.device_array(1)
    kernel[1, 1](out)
    assert out.copy_to_host()[0] == 10


def two_views(rows, out):
    image = nt.dynamic_shared_array(np.float32, (rows, 100))
    labels = nt.dynamic_shared_array(np.int16, 200, offset=rows * 400)
    for row in range(rows):
        image[row, 99] = row
    for i in range(200):
        labels[i] = -i
    out[0], out[1], out[2] = image[rows - 1, 99], labels[0], labels[199]


@pytest.mark.parametrize("rows", [3, 255])
@pytest.mark.parametrize("how", ["before", "after", "forall"])
def test_dynamic_views_do_not_overlap_and_can_pass_48_kib(rows, how):
    kernel, out, nbytes = cuda.jit(two_views), cuda.device_array(3), rows * 400 + 400
    if how == "after":
        kernel[1, 1, 0, 800](1, out)
    nt.allow_dynamic_shared(kernel, 100 * 1024)
    (kernel.forall(1, 1, 0, nbytes) if how == "forall" else kernel[1, 1, 0, nbytes])(rows, out)
    assert out.copy_to_host().tolist() == [rows - 1, 0, -199]


@pytest.mark.parametrize("first", ["launcher", "allow_dynamic_shared"])
def test_a_launcher_and_allow_dynamic_shared_each_raise_the_others_limit(first):
    kernel, out = cuda.jit(two_views), cuda.device_array(3)

    def launch(how, rows):
        if how == "launcher":
            nt.launcher(kernel)[1, 1, 0, rows * 400 + 400](rows, out)
        else:
            nt.allow_dynamic_shared(kernel, rows * 400 + 400)
            kernel[1, 1, 0, rows * 400 + 400](rows, out)
        assert out.copy_to_host()[0] == rows - 1

    launch(first, 160)
    launch("allow_dynamic_shared" if first == "launcher" else "launcher", 240)
    launch(first, 160)
    launch(first, 240)


def test_dynamic_memory_is_numbas_own():
    @cuda.jit
    def kernel(out):
        cuda.shared.array(0, np.int32)[3] = 7
        out[0] = nt.dynamic_shared_array(np.int32, 2, 8)[1]

    out = cuda.device_array(1)
    kernel[1, 1, 0, 16](out)
    assert out.copy_to_host()[0] == 7


@pytest.mark.simulator
def test_static_and_dynamic_bytes_share_the_default_limit():
    kernel = cuda.jit(define("def kernel(): nt.shared_array(np.uint8, 32768)"))
    with pytest.raises(TypeError, match=r"gives this kernel 16384.*allow_dynamic_shared"):
        kernel[1, 1, 0, 32768]()


def test_allow_dynamic_shared_checks_its_arguments():
    kernel = cuda.jit(two_views)
    with pytest.raises(ValueError, match=f"nbytes=9999999 .* {nt.limits().dynamic_shared_bytes}"):
        nt.allow_dynamic_shared(kernel, 9999999)
    with pytest.raises(TypeError, match="function itself"):
        nt.allow_dynamic_shared(two_views, 1)
