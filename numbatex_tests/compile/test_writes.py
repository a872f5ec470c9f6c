"""Finding the arrays that a kernel writes, so that the launcher can tell autograd."""

import pytest

from numbatex.launch.writes import written_parameters
from numbatex_tests.compile.support import compile_ptx
from numbatex_tests.support import MLIR, define, types

pytestmark = pytest.mark.compiler


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for i in range(n): b[int(a[i])] = c[i]", "b"),
        ("if a[0] > n: cuda.atomic.add(c[1:], n, b[0])", "c"),
        ("(a if n else c)[0] = b[0]; b[1] += 1", "abc"),
        ("nt.interp.linear_adjoint(a, nt.interp.cubic(b, c[0]), c[1])", "a"),
        ("s = nt.shared_array(np.float32, 9)\n s[n] = a[n]; cuda.syncthreads(); c[0] = s[0]", "c"),
        ("for i in range(n): cuda.atomic.max(b, i, a[i] ** c[i])", "b"),
        ("print(a[0], b[n])", ""),
    ],
)
def test_only_the_arrays_that_are_written_are_found(body, expected):
    kernel = define(f"def kernel(a, b, c, n):\n {body}")
    ptx = compile_ptx(kernel, (*[types.float32[::1]] * 3, types.int64))
    count, address = (5, 1) if MLIR else (7, 4)
    names = {count * i + address: name for i, name in enumerate("abc")}
    assert {names[i] for i in written_parameters(ptx, names)} == set(expected)
