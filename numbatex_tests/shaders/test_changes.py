"""A call uses what the shader's globals, closures and helpers are now, whatever has been cached."""

import gc
import weakref
from types import ModuleType

import numpy as np
import pytest

import numbatex as nt
from numbatex_tests.support import SIMULATED, define, on_host, placed, run_python

pytestmark = pytest.mark.usefixtures("device")
SOURCE = """
import numba
GAIN, TABLE, LARGE = 2, np.array([1.0, np.nan]), np.ones(1 << 14)
def helper(x, shift=0, *, last=0): return x * GAIN + shift + last
def other(x): return -x
HELPERS, record = (helper,), np.rec.fromrecords([(1,)], names="a")[0]
compiled = numba.njit(lambda x: x * GAIN)
def shader(at, a): return {}
"""


@pytest.mark.parametrize(
    ("expression", "change", "before", "after"),
    [
        ("a[at] * GAIN", "GAIN = 3", 2, 3),
        ("a[at] * GAIN", "GAIN = 0.5", 2, 0.5),
        ("module.GAIN", "module.GAIN = 3", 2, 3),
        ("compiled(a[at])", "GAIN = 3", 2, 3),
        ("record.a", "record.a = 7", 1, 7),
        ("TABLE[0]", "TABLE[0] = 7", 1, 7),
        ("LARGE[at[0] - 1]", "LARGE[-1] = 7", 1, 7),
        ("helper(a[at])", "helper = other", 2, -1),
        ("HELPERS[0](a[at])", "helper.__code__ = other.__code__", 2, -1),
        ("helper(a[at])", "helper.__defaults__ = (5,)", 2, 7),
        ("helper(a[at])", "helper.__kwdefaults__['last'] = 5", 2, 7),
        ("abs(a[at])", "abs = other", 1, -1),
    ],
)
@pytest.mark.sampled(5)
def test_the_next_call_sees_a_change(expression, change, before, after):
    module = ModuleType("settings")
    module.GAIN = 2
    function = define(SOURCE.format(expression), "shader", module=module)
    shader, ones = nt.shader(function), placed(np.ones(4, "f4"))
    assert on_host(shader(ones, shape=1))[0] == before
    exec(change, function.__globals__)
    assert [on_host(shader(a, shape=1))[0] for a in (ones, ones[::2])] == [after, after]


def test_a_function_that_belongs_to_no_module():
    scope = {"GAIN": 2}
    shader = nt.shader(eval("lambda at: GAIN", scope))
    assert on_host(shader(shape=1))[0] == 2
    scope["GAIN"] = 3
    assert on_host(shader(shape=1))[0] == 3


def test_a_closure_variable_and_a_default():
    gain = 2

    def scaled(at, start=1):
        return start * gain

    shader = nt.shader(scaled)
    assert on_host(shader(shape=1))[0] == 2
    gain, scaled.__defaults__ = 3, (5,)
    assert on_host(shader(shape=1))[0] == 15


@pytest.mark.skipif(SIMULATED, reason="the simulator compiles nothing")
def test_a_value_that_comes_back_is_not_compiled_again(monkeypatch):
    function = define(SOURCE.format("a[at] * GAIN"), "shader")
    shader, ones, results = nt.shader(function), placed(np.ones(4, "f4")), []
    for count, function.__globals__["GAIN"] in enumerate([2, 3, 2, 3]):
        if count == 2:
            monkeypatch.setattr(
                "numbatex.shaders.specialisations.Specialisations._with_frame", None
            )
        results.append(on_host(shader(ones, shape=1))[0])
    assert results == [2, 3, 2, 3]


def test_code_keeps_the_large_global_array_that_it_was_made_with(monkeypatch):
    monkeypatch.setattr("numbatex.runtime.plans.Cache.MOST", 5)
    function = define(SOURCE.format("LARGE[at[0] + 5]"), "shader")
    shader, ones, litter = nt.shader(function), placed(np.ones(4, "f4")), []
    for value in [2, 3] * 5:
        function.__globals__["LARGE"][:] = value
        assert on_host(shader(ones, shape=1))[0] == value
        gc.collect()
        litter.append(np.full(1 << 14, -7.0))


def test_a_shader_that_is_dropped_is_freed():
    function = define(SOURCE.format("helper(a[at]) + TABLE[0]"), "shader")
    nt.shader(function)(placed(np.ones(4, "f4")), shape=1)
    kept = [weakref.ref(thing) for thing in (function, function.__globals__["TABLE"])]
    del function
    gc.collect()
    assert [reference() for reference in kept] == [None, None]


@pytest.mark.compiler
@pytest.mark.sampled(0)
def test_the_disk_cache_gives_no_other_codes_result(tmp_path):
    source = """
    import sys, collections, numpy as np, numbatex as nt
    from numba.extending import overload
    from numbatex_tests.support import on_host, placed
    k = int(sys.argv[1])
    exec(f"def helper(x): return x + {k}")
    def unseen(x): ...
    overload(unseen)(eval(f"lambda x: lambda x: x + {k}"))
    HELPERS, GAIN = (helper,), 2
    Pair = collections.namedtuple("Pair", ["a b", "b a"][k])
    def with_default(x, f=helper): return f(x)
    functions = [
        lambda at: HELPERS[0](at[0]), lambda at: with_default(at[0]), lambda at: unseen(at[0]),
    ]
    results = [on_host(nt.shader(cache=True)(f)(shape=1))[0] for f in functions]
    results += [on_host(nt.shader(cache=True)(lambda at, pair: pair.a)(Pair(0, 1), shape=1))[0]]
    scaled = nt.shader(cache=True)(lambda at, a: a[at] * GAIN)
    scaled(placed(np.ones(1, "f4")), shape=1)
    GAIN += k == 0
    print(*results, on_host(scaled(placed(np.ones(1, "i4")), shape=1))[0])
    """
    printed = [run_python(source, k, NUMBA_CACHE_DIR=str(tmp_path)) for k in "01"]
    assert printed == ["0 0 0 0 3", "1 1 1 1 2"]
