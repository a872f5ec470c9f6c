import copy
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbatex as nt
from numbatex import pickling
from numbatex_tests.support import GEOMETRIES, on_host, placed, random_texels, run_python

pytestmark = pytest.mark.usefixtures("device")
STORED = Path(__file__).parent / "pickles"


def everything():
    """The stored pickles hold this. Those of version 1 lack the last two entries."""
    array = nt.to_cuda_array(
        np.arange(48, dtype=np.float32).reshape(4, 4, 3), channel_axis=2, levels=3
    )
    array.level(2).copy_from(np.full((1, 1, 3), -5, np.float32))
    options = {"address": "border", "border_color": (7, 8, 9), "lod_bias": 1, "lod_range": (0, 2)}
    tex = nt.Texture(array, normalized_coords=True, filter="linear", **options)
    pitched = nt.pitched_array((2, 3), np.uint8)
    fill = partial(np.copyto, pitched) if type(pitched) is np.ndarray else pitched.copy_to_device
    fill(np.array([[0, 51, 102], [153, 204, 255]], np.uint8))
    return {
        "array": array,
        "texture": tex,
        "surface": nt.Surface(array.level(1)),
        "set": nt.TextureSet([tex]),
        "linear": nt.Texture.from_linear(placed(np.array([[1, -2]], np.int16)), channel_axis=1),
        "pitched": nt.Texture.from_pitched(pitched, read="normalized"),
        "same pitched": nt.Texture.from_pitched(pitched),
        "sliced": nt.Texture(np.arange(8, dtype=np.float32).reshape(2, 2, 2), sliced=True),
        "complex": nt.Texture(np.complex64([1 + 2j])),
    }


@nt.shader
def fetch_from_each(at, t, ts, a, b):
    top, in_set = nt.tex2DLod(t, 0.5, 0.5, 1), nt.tex2DLod(ts[0], 0.5, 0.5, 0)
    return top.x, t[-1, 0].z, in_set.y, a[0].y, b[1, 2]


@nt.shader
def fetch_newer(at, sliced, numbers):
    return nt.interp.linear(sliced, 1, 1, 1), numbers[0].imag


def check(loaded):
    assert_array_equal(loaded["array"].copy_to_host().ravel(), np.arange(48))
    assert loaded["texture"].array is loaded["array"]
    assert loaded["pitched"].array is loaded["same pitched"].array
    loaded["surface"].array.copy_from(np.full((2, 2, 3), 100, np.float32))
    handles = (loaded[name] for name in ("texture", "set", "linear", "pitched"))
    assert on_host(fetch_from_each(*handles, shape=1)).tolist() == [[-5, 9, 100, -2, 1]]
    if "sliced" in loaded:
        assert on_host(fetch_newer(loaded["sliced"], loaded["complex"], shape=1)).tolist() == [
            [3.5, 2]
        ]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_clones_are_by_value_and_keep_their_sharing(clone):
    original = everything()
    check(clone(original))
    assert original["array"].level(1).copy_to_host().max() < 100


@pytest.mark.parametrize("origin", ["1-gpu", "1-simulator", "2-cpu", "2-simulator", "3-cpu"])
def test_stored_pickles_load(origin):
    check(pickle.loads((STORED / f"version{origin}.pickle").read_bytes()))


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_texture_pickles_after_its_array_is_closed(geometry):
    shape, storage = GEOMETRIES[geometry]
    data = random_texels(shape, "int16")
    tex = nt.Texture(data, **storage)
    tex.array.close()
    assert_array_equal(copy.copy(tex).array.copy_to_host(), data)


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match=r"version 4.*upgrade"):
        pickling.load(4, "array", {})


@pytest.mark.parametrize(
    ("old", "new"), [(b"float32", b"float16"), (b"geometry", b"geometrY"), (b"view", b"wiev")]
)
def test_a_damaged_pickle_says_so(old, new):
    stored = pickle.dumps(nt.CudaArray(3, np.float32))
    with pytest.raises(pickle.UnpicklingError, match=r"is damaged.*Load an intact copy"):
        pickle.loads(stored.replace(old, new))


@pytest.mark.sampled(0)
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.backend)], indirect=True)
def test_dask_delivers_each_texture_to_its_worker(tmp_path):
    pytest.importorskip("distributed")
    script = tmp_path / "scatter.py"
    script.write_text("""
import numpy as np
from distributed import Client, LocalCluster
import numbatex as nt

def first_texel(tex):
    from numbatex_tests.support import each
    return float(each("t[0, 0]", t=tex)[0])

if __name__ == "__main__":
    options = dict(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        scattered = []
        for value in (1, 2):
            with nt.Texture(np.full((2, 2), value, np.float32)) as tex:
                scattered.append(client.scatter(tex))
        print(client.gather(client.map(first_texel, scattered)))
""")
    assert run_python(script) == "[1.0, 2.0]"


def test_limits_pickle():
    assert pickle.loads(pickle.dumps(nt.limits())) == nt.limits()
