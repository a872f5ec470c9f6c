import gc
import weakref

import numba
import numpy as np
import pytest
from numba import cuda

import numbatex as nt
from numbatex_tests.support import each

pytestmark = pytest.mark.backend
DATA = np.array([1, 2, 3], np.float32)
MAKERS = {
    "array": lambda: nt.to_cuda_array(DATA),
    "texture": lambda: nt.Texture(DATA),
    "linear": lambda: nt.Texture.from_linear(cuda.to_device(DATA)),
    "surface": lambda: nt.Surface(DATA),
    "set": lambda: nt.TextureSet([nt.Texture(DATA)]),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_closing(kind):
    with MAKERS[kind]() as thing:
        assert thing and thing.handle and not thing.closed
    thing.close()
    assert thing.closed and thing.device == 0 and "closed" in repr(thing)
    for use in (lambda: thing.handle, thing.__enter__, thing.__reduce__):
        with pytest.raises(nt.ClosedError):
            use()


def test_close_closes_that_object_alone():
    array = nt.to_cuda_array(DATA, levels=2)
    level, tex = array.level(0), nt.Texture(array, normalized_coords=True)
    assert tex.array is array
    array.close()
    nt.free_unused()
    assert each("t[2]", t=tex) == 3
    tex.close()
    nt.free_unused()
    assert level.copy_to_host().tolist() == [1, 2, 3]
    with pytest.raises(nt.ClosedError):
        nt.Texture(array)


def test_a_texture_keeps_a_device_array_and_no_host_array():
    host, device = DATA.copy(), cuda.to_device(DATA)
    alive = weakref.ref(host), weakref.ref(device)
    copied, in_place = nt.Texture(host), nt.Texture.from_linear(device)
    del host, device
    assert [ref() is None for ref in alive] == [True, False]
    assert each("a[1] + b[2]", a=copied, b=in_place) == 5
    in_place.close()
    nt.free_unused()
    gc.collect()
    assert alive[1]() is None


def test_handles_compare_by_identity():
    first = nt.Texture(DATA)
    first.close()
    nt.free_unused()
    second = nt.Texture(DATA)
    assert first != second and len({first, second}) == 2
    assert repr(second) == repr(second) != repr(nt.Texture(DATA))


def test_typeof_agrees_with_the_types_made_without_an_object():
    options = {"filter": "linear", "address": ("border", "clamp")}
    array = nt.CudaArray((2, 3, 4), np.float16, channels=3, layered=True)
    expected = nt.texture_type("2d_layered", "f2", channels=3, **options)
    assert numba.typeof(nt.Texture(array, border_color=1, **options)) is expected
    assert numba.typeof(nt.Surface(array)) is nt.surface_type("2d_layered", "f2", channels=3)
    assert numba.typeof(MAKERS["linear"]()) is nt.texture_type("linear", numba.float32)
    assert expected != nt.texture_type("2d_layered", "f2", channels=3)
