"""A fetched value keeps its value on its way into any array."""

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.support import DTYPES, SIMULATED, cuda, define

pytestmark = pytest.mark.backend
TARGETS = [*DTYPES, "int64", "uint64", "float64", "complex64", "bool"]
#: Each writes the last element of its own row.
STORES = [
    "flat[1] = v",
    "flat[i + 2] = v",
    "flat[5:6] = v",
    "out[3, 1] = v",
    "out[i + 3, i] = v",
    "out[5][i] = v",
    "out[np.uint8(6), np.int16(-1)] = v",
    "index = (7, i); out[index] = v",
    "out[8] = v",
    "out[9:10] = v",
    "store(out, 10, v)",
    "out[11, 1] = int(v)",
]


@cuda.jit(device=True)
def store(out, row, value):
    out[row, 1] = value


def extreme_texel(source, target):
    """A value that both types hold, with the source's top bit set wherever that is possible."""
    source, target = np.dtype(source), np.dtype(target)
    low, high = -(2**15), 3e9 if source == "float32" else 2**32 - 256
    for dtype in (source, target):
        if dtype.kind in "iu":
            low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
        elif dtype == "float16":
            high = min(high, 2047)
    return low or high


@pytest.mark.parametrize("source", DTYPES)
def test_every_texel_dtype_into_every_array_dtype_by_each_form_of_index(source):
    body = "\n ".join(["v = nt.tex1D(t, 0.5)", *STORES])
    kernel = cuda.jit(define(f"def kernel(t, i, flat, out):\n {body}", store=store))
    for target in TARGETS:
        value = extreme_texel(source, target)
        flat, out = (cuda.to_device(np.zeros(shape, target)) for shape in (6, (len(STORES), 2)))
        kernel[1, 1](nt.Texture(np.array([value], source)), 1, flat, out)
        stored = [*flat.copy_to_host()[1::2], *out.copy_to_host()[3:, 1]]
        expected = np.array(value).astype(target)
        assert [text for text, got in zip(STORES, stored) if got != expected] == [], target


@pytest.mark.parametrize(("source", "value"), [("int8", -100), ("int16", -1000), ("uint8", 200)])
def test_atomics_records_and_local_arrays(source, value):
    @cuda.jit
    def kernel(tex, out, records):
        v, local = tex[0], cuda.local.array((1, 1), np.int64)
        cuda.atomic.add(out, (0, 0), v)
        local[0, 0] = v
        out[0, 1] = local[0, 0]
        records[0]["a"] = v
        records[0].b = v

    out = cuda.to_device(np.zeros((1, 2), np.int32))
    records = cuda.to_device(np.zeros(1, np.dtype([("a", "i4"), ("b", "f4")], align=True)))
    kernel[1, 1](nt.Texture(np.array([value], source)), out, records)
    assert [*out.copy_to_host()[0], *records.copy_to_host()[0]] == [value] * 4


def test_a_kernel_with_no_handle_keeps_signs_and_lengths():
    @cuda.jit
    def kernel(a, out):
        out[0, 0] = a[0, 0]
        out[0, 1] = len(a)
        out[0, 2] = len(a[0])

    out = cuda.to_device(np.zeros((1, 3), np.int64))
    kernel[1, 1](cuda.to_device(np.full((2, 5), -3, np.int8)), out)
    assert out.copy_to_host().tolist() == [[-3, 2, 5]]


@pytest.mark.parametrize("use", ["h * 2", "1 + h", "-h", "h", "int(h)", "np.float32(h)", "h < 3"])
def test_a_handle_is_no_number_in_a_kernel(use):
    kernel, out = cuda.jit(define(f"def kernel(h, out): out[0] = {use}")), np.zeros(1, np.int64)
    with pytest.raises(Exception, match=r"subscript, such as tex\[" if SIMULATED else "texture"):
        kernel[1, 1](nt.Texture(np.ones(1, np.float32)), cuda.to_device(out))


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: (array,)])
def test_a_kernel_that_is_passed_a_cuda_array_says_what_to_pass(wrap):
    with pytest.raises(TypeError, match=r"cannot take a CudaArray.*nt\.Texture\(array\)"):
        cuda.jit(lambda array: None)[1, 1](wrap(nt.CudaArray(1, np.float32)))
