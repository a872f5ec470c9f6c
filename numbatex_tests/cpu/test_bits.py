"""The CPU gives the GPU's bits: those of the recordings, and those of ``nt.interp``."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.hardware.recording import load_cases
from numbatex_tests.kernels.test_recording import (
    call_text,
    identical,
    lacks_gather_flag,
    make_texture,
)
from numbatex_tests.support import MODES, define, on_host, placed

pytestmark = pytest.mark.compiler


@functools.cache
def shader_of(expression):
    return nt.shader(define(f"def f(at, t, rows):\n p = rows[at[0]]\n return {expression}", "f"))


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    "geometry",
    [
        pytest.param(name, marks=() if name == "2d_layered" else pytest.mark.sampled(0))
        for name in sorted({case.options["geometry"] for case in load_cases()})
    ],
)
def test_every_recording_on_two_threads_at_once(geometry, device, monkeypatch):
    misses = []
    for case in load_cases():
        if case.options["geometry"] != geometry:
            continue
        with monkeypatch.context() as patch:
            if lacks_gather_flag(case):
                patch.setattr("numbatex.model.memory.can_gather", lambda *given: False)
            tex = make_texture(case.options, case.levels)
        sample = functools.partial(shader_of(call_text(case.options)), tex, shape=len(case.rows))
        with ThreadPoolExecutor(2) as pool:
            forward, backward = pool.map(sample, [case.rows, case.rows[::-1].copy()])
        for result in (forward, backward[::-1]):
            found = result.reshape(case.result.shape).astype(np.float64)
            misses += [case.name] * (not identical(found, case.result).all())
    assert not misses


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", ["array", "texture", "sliced"])
@pytest.mark.parametrize("name", ["linear_and_gradient", "cubic_and_gradient", "catmull_rom"])
def test_interp_on_both_devices(name, source, mode, monkeypatch):
    rng = np.random.default_rng(0)
    data = rng.standard_normal((5, 6, 7)).astype(np.float32)
    points = rng.uniform(-3, 10, (20_000, 3)).astype(np.float32)
    points[:300] = rng.choice([np.nan, np.inf, -1e30, 2.0**25, 0.5, 1e-20, 3], (300, 3))
    normalized = source != "array" and mode in ("wrap", "mirror")
    keywords = f", address={mode!r}" * (source == "array")
    sample, results = shader_of(f"nt.interp.{name}(t, p[0], p[1], p[2]{keywords})"), []
    for device in ("cuda", "cpu"):
        monkeypatch.setenv("NUMBATEX_DEVICE", device)
        options = {"address": mode, "normalized_coords": normalized, "sliced": source == "sliced"}
        texels = placed(data) if source == "array" else nt.Texture(data, **options)
        results.append(on_host(sample(texels, placed(points), shape=len(points))))
    assert identical(results[0].astype(np.float64), results[1]).all()
