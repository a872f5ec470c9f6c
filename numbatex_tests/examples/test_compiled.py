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
    line, volume = real[::1], real[:, :, ::1]
    return {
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
    from examples import (
        ct,
        fourier_slices,
        homography,
        mirror_ball,
        registration,
        render,
        resample,
        rotate,
        smoke,
    )
    from numbatex_tests.shaders.test_compiled import compiled

    real, whole = types.float32, types.int64
    colours = texture("2d", "uint8", 3, read="normalized", address="wrap")
    matrix, rotations = real[:, ::1], real[:, :, ::1]
    bytes_ = [texture(g, "uint8", n, read="normalized") for g, n in (("3d", 1), ("1d", 4))]
    spectrum, waves = nt.texture_type("3d", "c8", sliced=True), types.complex64[:, :, ::1]
    views = texture("2d_layered", "float32", normalized_coords=False)
    cube, turns, pose = (64, 64, 64), (64, 3, 3), (3, 4)
    for shader, rank, arguments, shapes in [
        (ct.project, 3, (rotations, matrix, real[::1]), [cube, (2, 3), (64,)]),
        (ct.gather, 3, (views, matrix, matrix), [cube, (2, 3), (64, 2)]),
        (homography.warp, 2, (colours, matrix), [(64, 64), (3, 3)]),
        (registration.field, 2, (rotations, real), [(13, 13, 2)]),
        (resample.by_largest_weight, 3, (types.int32[:, :, ::1], matrix), [cube, pose]),
        (smoke.advect, 2, (texture("3d", "float16", 2), colours, colours, real, real, real), None),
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
