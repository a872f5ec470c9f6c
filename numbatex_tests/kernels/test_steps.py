"""Steps mean the same as PTX and as Python, where no public function shows it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from numbatex.device.evaluate import as_function, simulate
from numbatex.ir.opcodes import OPCODES
from numbatex.ir.program import F32, I32, I64, U32, all_steps
from numbatex.ir.python import PythonWriter
from numbatex.kernels import memory
from numbatex.lifting.opcodes.structure import WHOLE_SHADERS_ONLY
from numbatex.rules import trigonometry
from numbatex.rules.operations import intrinsic
from numbatex_tests.compile import snapshots
from numbatex_tests.support import HAS_GPU, cuda, define


def as_intrinsic(rule, *parameters):
    names = ", ".join(parameters)
    function = define(
        f"def step({names}): return simulate(step, {names})", "step", simulate=simulate
    )
    return intrinsic(lambda p, **given: rule(p, *given.values()))(function)


def evaluated(rule, *numbers):
    step, out = as_intrinsic(rule, *"ab"[: len(numbers)]), cuda.device_array(1)
    columns = [cuda.to_device(np.array([number])) for number in numbers]
    reads = ", ".join(f"{name}[0]" for name in "ab"[: len(numbers)])
    source = f"def kernel(out, {reads.replace('[0]', '')}): out[0] = step({reads})"
    cuda.jit(define(source, step=step))[1, 1](out, *columns)
    return out.copy_to_host()[0]


@pytest.mark.backend
@pytest.mark.parametrize(
    ("rule", "numbers", "expected"),
    [
        (lambda p, a: a.bits_as(U32), [np.float32(1)], 0x3F800000),
        (lambda p, a: a.bits_as(F32), [np.int32(-0x40000000)], -2.0),
        (lambda p, a: p.compute("shl", a, 31), [np.int32(3)], -(2**31)),
        (lambda p, a: p.compute("shr", a, 28), [np.int32(-1)], 15),
        (lambda p, a, b: p.compute("or", a, b), [np.uint32(9), np.uint32(3)], 11),
        (lambda p, a: p.compute("floor_fma", a, 1, -0.5), [np.float32(2**24)], 2**24 - 1),
        (
            lambda p, a: p.compute("floor_fma", a, 1, -0.5),
            [np.float32(-(2**70))],
            -(2.0**70 + 2**47),
        ),
        (lambda p, a: p.compute("floor_fma", a, 1, -0.5), [np.float64(2**70)], 2.0**70 - 2**17),
        (lambda p, a: p.all_hold([(a, "ne", a), (1, "ne", a)]), [np.float32("nan")], 1),
        (lambda p, a: p.all_hold([(a, "lt", 1), (a, "below", 9)]), [np.int32(-1)], 0),
    ],
)
def test_by_hand(rule, numbers, expected):
    assert evaluated(rule, *numbers) == expected


@pytest.mark.backend
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_array_steps_within_a_branch(dtype):
    step = as_intrinsic(snapshots.move_or_add, "array", "i", "j")

    @cuda.jit
    def kernel(array, sides):
        sides[0] = step(array, np.int32(2), np.int32(1))  # It copies [2, 1] from [2, 1].
        sides[1] = step(array, np.int32(1), np.int32(1))  # It copies [1, 1] from [2, 0].
        sides[2] = step(array, np.int32(2), np.int32(0))  # It adds [0, 0] to [2, 0].
        sides[3] = step(array, np.int32(0), np.int32(0))  # The flag is not set.

    data = (np.arange(1, 10).reshape(3, 3) * (1 + 2j if "complex" in dtype else 1)).astype(dtype)
    array, sides = cuda.to_device(data), cuda.device_array(4)
    kernel[1, 1](array, sides)
    data[1, 1] = data[2, 0]
    data[2, 0] += data[0, 0]
    assert_array_equal(array.copy_to_host(), data)
    assert sides.copy_to_host().tolist() == [2, 1, 0, 0]


@pytest.mark.backend
@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
def test_a_load_that_is_skipped_gives_zero(dtype):
    step = as_intrinsic(snapshots.next_or_zero, "array", "i")

    @cuda.jit
    def kernel(array, out):
        out[cuda.threadIdx.x] = step(array, np.int32(cuda.threadIdx.x - 2))

    out = cuda.device_array(5)
    kernel[1, 5](cuda.to_device(np.arange(5, 10, dtype=dtype))[1:4], out)
    assert out.copy_to_host().tolist() == [0, 6, 7, 8, 0]


@pytest.mark.backend
def test_four_additions_at_once_return_what_was_there():
    if HAS_GPU and cuda.get_current_device().compute_capability < (9, 0):
        pytest.skip("vector atomics need compute capability 9.0")
    step = as_intrinsic(snapshots.prefetch_and_add_four, "array", "i")

    @cuda.jit
    def kernel(array, out):
        out[0], out[1], out[2], out[3] = step(array, np.int32(4))

    array, out = cuda.to_device(np.arange(0, 90, 10, dtype=np.float32)), cuda.device_array(4)
    kernel[1, 1](array, out)
    assert out.copy_to_host().tolist() == [40, 50, 60, 70]
    assert array.copy_to_host().tolist() == [0, 10, 20, 30, 41, 52, 63, 74, 80]


def test_loads_and_stores_by_address_in_python():
    swapped, data = memory.Element(np.dtype(">i2"), aligned=False), np.array([-2, 0], ">i2")

    def copy(p, address):
        memory.store(swapped, p, address + 2, memory.load(swapped, p, address).to(I32) * 300)

    as_function(snapshots.rule("copy", copy, I64))(data.ctypes.data)
    assert data.tolist() == [-2, -600]


def test_every_opcode_has_python():
    seen = set()
    for program in (program for group in snapshots.GROUPS for program in group()):
        compile("\n".join(PythonWriter().body(program.steps)), program.name, "exec")
        seen |= {step.opcode for step in all_steps(program.steps)}
    # The simulator's tests of shaders run the Python of those that only a whole shader has.
    assert seen == set(OPCODES) - WHOLE_SHADERS_ONLY


def test_the_steps_of_a_shaders_sine_and_cosine():
    sine, cosine = (
        as_function(snapshots.rule("", f, F32)) for f in (trigonometry.sine, trigonometry.cosine)
    )
    for angle in np.float32([0, 0.3, -2, 3.1415927, 99999, 1e5, -7e11, 3e38]):
        assert (sine(angle), cosine(angle)) == pytest.approx(
            (np.sin(float(angle)), np.cos(float(angle))), rel=3e-7
        )
