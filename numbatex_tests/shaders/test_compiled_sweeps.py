"""What reductions and sums compile to on a GPU, which needs no GPU."""

import re
import struct

import numpy as np
import pytest

import numbatex as nt
from numbatex.shaders import reductions, sums, sweeps
from numbatex.shaders.outputs import Options
from numbatex.spec.formats import BFLOAT16
from numbatex_tests.compile.support import ARCHITECTURES, pretend_device
from numbatex_tests.shaders.support import COMPILES_SHADERS, function_from
from numbatex_tests.shaders.test_bfloat16 import BFLOAT16_BODIES
from numbatex_tests.shaders.test_compiled import Compiled, compiled
from numbatex_tests.shaders.test_sums import COUNT, IN_ANY_ORDER, STATEMENTS, VARIANTS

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
        sweep, _ = sweeps.on_gpu(
            shape, sweeps.Load(element.reads), reduction, summed and summed.adding
        )
        if reduction:
            sweep = sweep._replace(combining=sweep.combining._replace(divides=divides))
            outs.append(kernels.array_type(reduction.dtype, 1 + len(reduction.row), "C"))
        if summed:
            outs += [kernels.array_type(np.dtype(code), 1, "C") for code in ("f8", "i4")]
        if summed and summed.carried:
            outs += [outs[-2], *(types[array.place] for array in summed.carried)]
        if element.result and not reduction:
            outs.insert(0, types[0].copy(ndim=len(shape)))
        ptx = kernels.ptx(element, kernels.verdicts(element, shape, shapes), sweep, tuple(outs), cc)
    assert assembled(ptx, cc) and ".local" not in ptx
    return ptx


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("operation", "dtype", "axis", "cc"),
    [
        ("sum", "f4", None, ARCHITECTURES[0]),
        ("mean", "c16", (0,), ARCHITECTURES[1]),
        ("min", "f2", (1, 2), ARCHITECTURES[2]),
        ("max", "u8", (), ARCHITECTURES[0]),
    ],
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
    assert loops.count("sub.rn.f32") == 2 * 3 * 9  # A round makes two elements.
    assert "atom" not in loops and ".f64" not in loops
    assert ptx.count(".shared.add.f64") == 9


@pytest.mark.sampled(1)
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_small_histogram_is_summed_in_shared_memory(deterministic):
    body = "nt.interp.linear_adjoint(c, 1.0, a[at], b[at])"
    arrays = {"a": (CUBE, "f4"), "b": (CUBE, "f4"), "c": ((32, 32), "f4")}
    ptx = assembled_ptx(body, CUBE, arrays, deterministic=deterministic)
    assert set(re.findall(r"atom\.shared\.add\.(\w+)", ptx)) == {"u64" if deterministic else "f64"}
    assert not re.search(r"\b(atom|red)\.\S*f32", ptx)


@pytest.mark.sampled(0)
@pytest.mark.parametrize(
    ("name", "deterministic"), [(n, d) for n, order, d in VARIANTS if order == "C"]
)
def test_every_statement_assembles(name, deterministic):
    body, *forms = STATEMENTS[name]
    arrays = {"v": ((COUNT,), "f4"), "k": ((COUNT,), "i8"), "a": forms[:2], "b": forms[2:]}
    assert assembled_ptx(f"i = at[0]\n {body}", (COUNT,), arrays, deterministic=deterministic)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", ["f4", "f2", "c16", "?", "i1"])
def test_an_array_by_value_takes_no_memory_and_fits_the_launchs_parameters(dtype):
    from numbatex.internals.numba_cuda import assembled
    from numbatex.launch.arguments import ArrayForm, TupleForm, ValueForm
    from numbatex.shaders import gpu_forms
    from numbatex.shaders.kernels import ShaderKernels

    function = function_from("t[1][1, 2] * t[0] + t[1][0, 0] * a[at]", "t, a")
    kernels, cc = ShaderKernels(function, nt.shader(function)._settings), (8, 0)
    array = ArrayForm(None, np.dtype("c16"), (999,), (16,), 0, None, False)
    forms = [TupleForm(tuple, (np.dtype("i4"), ValueForm(np.dtype(dtype), (2, 3)))), array]
    with pretend_device(cc):
        element = kernels.element(1, gpu_forms.types_of(forms), array.dtype, [(2, 3), (999,)])
        verdicts = kernels.verdicts(element, (999,), [(2, 3), (999,)])
        frame, outs = kernels.frame(element, (999,)), gpu_forms.types_of([array])
        ptx = kernels.ptx(element, verdicts, frame, outs, cc, gpu_forms.by_value(forms))
    assert assembled(ptx, cc) and ".local" not in ptx
    bits = re.findall(r"\.param \.\w(\d+) ", ptx[ptx.index(".entry") :].partition(")")[0])
    codes = "q" * 6 + "".join(p.code for p in gpu_forms.parameters_of(element, [array], forms))
    assert list(map(int, bits)) == [8 * struct.calcsize(code) for code in codes]


@pytest.mark.sampled(0)
@pytest.mark.parametrize("body", BFLOAT16_BODIES)
def test_bfloat16_assembles(body):
    arrays = {"a": ((5, 8), BFLOAT16), "b": ((5, 8), BFLOAT16)}
    ptx = assembled_ptx(body, (5,), arrays)
    assert not re.search(r"\b(ld|st|atom|red)\.(?!param)\S*f32", ptx)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("dtype", "atomic"), [("f2", "add.noftz.f16"), ("f4", "add.f32"), ("i8", "add.u64")]
)
def test_with_no_totals_a_shared_addition_is_one_atomic_and_an_owned_one_is_none(dtype, atomic):
    from numbatex.compilers.numba_types import DIALECT

    kind = DIALECT.types.Array(DIALECT.scalar_type(np.dtype(dtype)), 1, "C")
    found = compiled(function_from("a[0] -= at[0]\n b[at] += 3", "a, b"), [kind] * 2, (64,))
    atomics = re.findall(r"\b(?:atom|red)\.\S+", found.ptx)
    assert found.cubin and len(atomics) == 1 and atomics[0].endswith(atomic)


@pytest.mark.sampled(0)
def test_a_views_sum_keeps_its_compensation_and_has_no_float64():
    ptx = assembled_ptx("a[at].sum()", (9,), {"a": ((9, 99), "f4")}, reduce="max")
    assert len(re.findall(r"\bsub\.[\w.]*f32", ptx)) >= 2 and ".f64" not in ptx


@pytest.mark.sampled(0)
def test_swaps_that_the_first_of_two_runs_leaves_out_assemble():
    arrays = {"v": ((9,), "f4"), "a": ((1,), "f4"), "most": ((1,), "f4"), "count": ((1,), "i2")}
    assert ".cas." in assembled_ptx(IN_ANY_ORDER, (9,), arrays, deterministic=True)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", ["f4", "f2", BFLOAT16])
@pytest.mark.parametrize("in_integers", [False, True])
def test_the_last_pass_assembles(dtype, in_integers):
    from numbatex.compilers.numba_types import DIALECT

    forms = [(dtype, 2), ("i8", 2), ("i4", 1)] if in_integers else [(dtype, 2), ("f8", 2)]
    arrays = [DIALECT.types.Array(DIALECT.scalar_type(np.dtype(d)), n, "A") for d, n in forms]
    made = Compiled(*sums.finishing(in_integers), arrays, (64,), ARCHITECTURES[0])
    assert ".cas." in made.ptx and made.cubin
