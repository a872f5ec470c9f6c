"""Results have one type, whether they are compiled or simulated."""

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.compile.support import returned_type
from numbatex_tests.support import SIMULATED, cuda, define


@pytest.mark.parametrize(
    ("expression", "dtype", "options", "expected"),
    [
        ("nt.tex2D(h, 0.5, 0.5)", "float16", {}, "float32"),
        ("nt.tex2D(h, 0, 0)", "int8", {}, "int8"),
        ("nt.tex2Dgather(h, 1, 1).x", "uint16", {}, "uint16"),
        ("h[0, 0]", "uint32", {}, "uint32"),
        ("h[0, 0]", "uint8", {"read": "normalized"}, "float32"),
        ("(h[0, 0] * 0.5).y", "float32", {"channels": 2}, "float32"),
        ("(h[0, 0] + h[0, 0]).y", "uint8", {"channels": 2}, "int64"),
        ("nt.interp.linear(h, 0.5, 0.5)", "int16", {}, "float32"),
        ("h[0, 0]", "complex64", {}, "complex64"),
        ("nt.interp.cubic(h, 0.5, 0.5)", "complex64", {}, "complex64"),
        ("h[0, 0]", "float16", None, "float16"),
        ("nt.surf2Dread(h, 0, 0)", "uint8", None, "uint8"),
        ("nt.surf2Dread(h, 0, 0, dtype=np.float64)", "float32", None, "float64"),
        ("h.shape[0]", "float32", None, "int64"),
    ],
)
def test_result_type(expression, dtype, options, expected):
    """``options`` is None for a surface."""
    function = define(f"def kernel(h): return {expression}")
    if SIMULATED:
        sampling, found = dict(options or {}), []
        array = nt.CudaArray((2, 2), dtype, channels=sampling.pop("channels", 1))
        handle = nt.Surface(array) if options is None else nt.Texture(array, **sampling)
        cuda.jit(lambda h: found.append(function(h)))[1, 1](handle)
        assert np.dtype(type(found[0])) == expected
        return
    kind = (
        nt.surface_type("2d", dtype) if options is None else nt.texture_type("2d", dtype, **options)
    )
    assert str(returned_type(function, [kind])) == expected
