"""What reductions and sums compile to on a GPU, which needs no GPU."""

import re

import numpy as np
import pytest

import numbatex as nt
from numbatex.shaders import reductions, sums, sweeps
from numbatex.shaders.outputs import Options
from numbatex_tests.compile.support import ARCHITECTURES, pretend_device
from numbatex_tests.shaders.support import COMPILES_SHADERS, function_from
from numbatex_tests.shaders.test_sums import COUNT, STATEMENTS

pytestmark = COMPILES_SHADERS
CUBE = (512, 512, 512)


def assembled_ptx(body, shape, arrays, cc=(9, 0), divides=False, **options):
    """``arrays`` has the shape and the dtype of each argument, by its name."""
    from numbatex.internals.numba_cuda import assembled
    from numbatex.shaders.kernels import ShaderKernels

    function, options = (
        function_from(body, ", ".join(arrays)),
        Options(shape, None, None, **options),
    )
    kernels = ShaderKernels(function, nt.shader(function, fastmath=True)._settings)
    given = [sums.Summed(i, s, np.dtype(d), False) for i, (s, d) in enumerate(arrays.values())]
    types = tuple(kernels.array_type(a.dtype, len(a.shape), "C") for a in given)
    shapes, outs = [a.shape for a in given], []
    with pretend_device(cc):
        element = kernels.element(len(shape), types, None, shapes)
        reduction = options.reduce and reductions.reduction(options, shape, element.result, None)
        summed = sums.chosen(element, shape, given, options, on_gpu=True)
        sweep, _ = sweeps.on_gpu(shape, element.reads, reduction, summed and summed.adding)
        if reduction:
            sweep = sweep._replace(combining=sweep.combining._replace(divides=divides))
            outs.append(kernels.array_type(reduction.dtype, 1 + len(reduction.row), "C"))
        if summed:
            outs += [kernels.array_type(np.dtype(code), 1, "C") for code in ("f8", "i4")]
        ptx = kernels.ptx(element, kernels.verdicts(element, shape, shapes), sweep, tuple(outs), cc)
    assert assembled(ptx, cc) and ".local" not in ptx
    return ptx


@pytest.mark.sampled(1)
@pytest.mark.parametrize("cc", ARCHITECTURES)
@pytest.mark.parametrize(
    ("operation", "dtype", "axis"),
    [("sum", "f4", None), ("mean", "c16", (0,)), ("min", "f2", (1, 2)), ("max", "u8", ())],
)
def test_a_reduction_has_no_atomics(cc, operation, dtype, axis):
    options = {"reduce": operation, "axis": axis, "divides": operation == "mean"}
    ptx = assembled_ptx("a[at]", CUBE, {"a": (CUBE, dtype)}, cc, **options)
    assert not re.search(r"\b(atom|red)\.", ptx)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("cc", ARCHITECTURES)
def test_a_fixed_index_is_summed_in_registers_with_no_float64(cc):
    body = "for i in (0, 1, 2):\n  for j in (0, 1, 2): g[i, j] += a[at] * (at[j] + i)"
    ptx = assembled_ptx(body, CUBE, {"a": (CUBE, "f4"), "g": ((3, 4), "f4")}, cc)
    start = ptx.index("ld.global")
    loops = ptx[start : ptx.index("bra", start)]
    assert loops.count("sub.rn.f32") == 3 * 9 and "atom" not in loops and ".f64" not in loops
    assert ptx.count(".shared.add.f64") == 9


@pytest.mark.sampled(1)
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_small_histogram_is_summed_in_shared_memory(deterministic):
    body = "nt.interp.linear_adjoint(c, 1.0, a[at], b[at])"
    arrays = {"a": (CUBE, "f4"), "b": (CUBE, "f4"), "c": ((32, 32), "f4")}
    ptx = assembled_ptx(body, CUBE, arrays, deterministic=deterministic)
    assert set(re.findall(r"atom\.shared\.add\.(\w+)", ptx)) == {"u64" if deterministic else "f64"}
    assert not re.search(r"\b(atom|red)\.\S*f32", ptx)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("name", STATEMENTS)
@pytest.mark.parametrize("deterministic", [False, True])
def test_every_statement_assembles(name, deterministic):
    body, *forms = STATEMENTS[name]
    arrays = {"v": ((COUNT,), "f4"), "k": ((COUNT,), "i8"), "a": forms[:2], "b": forms[2:]}
    assert assembled_ptx(f"i = at[0]\n {body}", (COUNT,), arrays, deterministic=deterministic)
