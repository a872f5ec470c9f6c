"""An nt.Output is left without its zeros only if every element of it is stored to."""

import numpy as np
import pytest

import numbatex as nt
from numbatex.shaders.new_arrays import Making
from numbatex_tests.support import SIMULATED, define, on_host


@pytest.mark.skipif(SIMULATED, reason="the run without the simulator asks the same pass")
@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("body", "extents", "is_filled"),
    [
        ("o[at] = 1", (3, 4), True),
        ("o[x, y] = 1", (4, 3), True),
        ("o[0, y, x] = o[1, y, x] = 1", (2, 3, 4), True),
        ("o[at] = 1", (3, 5), False),
        ("o[at] += 1", (3, 4), False),
        ("o[y, y] = 1", (3, 3), False),
        ("o[y] = 1", (4,), False),
        ("o[0, y, x] = o[0, y, x] = 1", (2, 3, 4), False),
        ("o[1, y, x] = o[-1, y, x] = 1", (2, 3, 4), False),
        ("o[y // 2, y, x] = 1", (2, 3, 4), False),
        ("while True:\n  v = o[:3]\n  x -= 1\n  if x < 0: break\n v[at] = 1", (3, 4), False),
        ("if x: o[at] = 1", (3, 4), False),
        ("if x: return\n o[at] = 1", (3, 4), False),
    ],
)
def test_what_is_not_stored_to_is_zero(body, extents, is_filled, device, monkeypatch):
    seen, results = [], Making.results
    monkeypatch.setattr(Making, "results", lambda it, *a: seen.append(it.filled) or results(it, *a))
    function = define(f"def function(at, o):\n y, x = at\n {body}", "function")
    expected = np.zeros(extents, np.float32)
    for at in np.ndindex(3, 4):
        function(at, expected)
    found = nt.shader(function)(nt.Output(extents), shape=(3, 4))
    np.testing.assert_array_equal(on_host(found), expected)
    assert seen == [(0,) * is_filled]
