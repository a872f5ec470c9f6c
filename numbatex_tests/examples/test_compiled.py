"""The examples' kernels compile with no GPU, and practise what the manual teaches."""

import inspect

import pytest

import numbatex as nt
from numbatex_tests.support import MLIR, types

pytestmark = [
    pytest.mark.compiler,
    pytest.mark.skipif(MLIR, reason="the examples use numba.cuda"),
]


def texture(geometry, dtype, channels=1, **options):
    options = {"filter": "linear", "normalized_coords": True} | options
    return nt.texture_type(geometry, dtype, channels=channels, **options)


def signatures():
    real, plain = types.float32, {"normalized_coords": False}
    line, table, volume = real[::1], real[:, ::1], real[:, :, ::1]
    rgb, plane = nt.surface_type("2d", "float16", channels=3), real[:, :]
    return {
        "ct.backproject": (texture("2d_layered", "float32", **plain), table, real, real, volume),
        "ct.radon": (texture("2d", "float16", 2, **plain), table, volume),
        "ct.find_residuals": (table, table, table, plane),
        "ct.add_by_adjoint": (plane, table, table),
        "ct.add_by_texture": (texture("2d", "float32", **plain), table, table),
        "smoke.advect": (
            texture("3d", "float16", 2),
            texture("2d", "float16", 3),
            texture("2d", "float16", 3, filter="point", **plain),
            *(real, real, real, rgb),
        ),
        "tiles.blur": (texture("2d_layered", "float32", filter="point", **plain), line, volume),
        "tiles.transpose": (volume, volume),
    }


def test_kernels_compile_without_float64():
    from numbatex_tests.compile.support import compile_ptx

    for name, signature in signatures().items():
        module, kernel = name.split(".")
        launched = getattr(pytest.importorskip(f"examples.{module}"), kernel)
        function = inspect.unwrap(launched)
        assert ".f64" not in compile_ptx(function, signature), name


def test_shaders_compile_without_float64():
    from examples import floor, fourier_slices, mirror_ball, render, resample, rotate
    from numbatex_tests.shaders.test_compiled import compiled

    real, whole = types.float32, types.int64
    colours = texture("2d", "uint8", 3, read="normalized", address="wrap")
    matrix, rotations = real[:, ::1], real[:, :, ::1]
    bytes_ = [texture(g, "uint8", n, read="normalized") for g, n in (("3d", 1), ("1d", 4))]
    spectrum, waves = nt.texture_type("3d", "c8", sliced=True), types.complex64[:, :, ::1]
    cube, turns, pose = (64, 64, 64), (64, 3, 3), (3, 4)
    for shader, rank, arguments, shapes in [
        (floor.look, 2, (colours, whole), None),
        (fourier_slices.extract, 3, (spectrum, rotations), [cube, turns]),
        (fourier_slices.insert, 3, (waves, rotations, waves, rotations), [cube, turns, cube, cube]),
        (mirror_ball.reflect, 2, (texture("cubemap", "float16", 3), whole, whole), None),
        (render.render, 2, (*bytes_, matrix, whole, real, real), [cube, (256,), (5, 3)]),
        (resample.by_hardware, 3, (texture("3d", "float32"), matrix), [cube, pose]),
        (resample.by_spline, 3, (texture("3d", "float32", sliced=True), matrix), [cube, pose]),
        (rotate.warp, 2, (colours, real, real, real), None),
    ]:
        code = compiled(shader._function, arguments, (64,) * rank, shapes=shapes)
        assert ".f64" not in code.ptx, shader
