"""In the simulator, a shader that prints or is being debugged runs as the user's own Python."""

import sys
import threading

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.support import on_host, placed

pytestmark = [pytest.mark.simulator, pytest.mark.usefixtures("device")]
BYTES = np.uint8([100, 200])


def shown(value):
    print(f"{value:>5}", [value])
    return value


def test_print_in_a_helper_with_what_no_device_compiles(capsys):
    shader = nt.shader(lambda at, a: (shown(a[at] - 150), 300.5))
    out = shader(placed(BYTES), out=placed(np.zeros((2, 2), "i1")), channel_axis=0)
    assert on_host(out).tolist() == [[-50, 50], [127, 127]]
    assert capsys.readouterr().out == "  -50 [-50]\n   50 [50]\n"


def test_a_breakpoint_sees_the_shaders_variables(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(sys._getframe(1).f_locals["x"]))

    @nt.shader
    def halved(at, a):
        x = a[at] / 2
        breakpoint()
        return x

    result = on_host(halved(placed(BYTES), shape=2))
    assert seen == result.tolist() == [50, 100] and result.dtype == np.float32


def test_a_debugger_steps_through_the_function():
    def doubled(at, a):
        return 2 * a[at]

    entered, before = [], (sys.gettrace(), threading.gettrace())

    def trace(frame, event, argument):
        entered.append(frame.f_code)

    threading.settrace(trace), sys.settrace(trace)
    try:
        result = nt.shader(doubled)(placed(BYTES), shape=2)
    finally:
        sys.settrace(before[0]), threading.settrace(before[1])
    assert entered.count(doubled.__code__) == 2 and on_host(result).tolist() == [200, 400]
