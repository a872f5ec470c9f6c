"""What the host can read back from a texture."""

import pickle

import numpy as np
import pytest

import numbatex as nt
from numbatex.spec.sampler import OPTIONS
from numbatex_tests.support import each

GIVEN = {
    "filter": "linear",
    "address": ("wrap", "border"),
    "normalized_coords": True,
    "read": "normalized",
    "srgb": True,
    "border_color": (0.5, 0, 1, 0.25),
    "mip_filter": "linear",
    "lod_bias": 1.5,
    "lod_range": (0, 2),
    "max_anisotropy": 4,
    "seamless": False,
    "sliced": False,
}


def test_every_option_reads_back(device):
    texture = nt.Texture(np.zeros((4, 6, 4), np.uint8), channel_axis=2, levels=3, **GIVEN)
    copy = pickle.loads(pickle.dumps(texture))
    texture.close()
    for each_one in (texture, copy):
        assert {name: getattr(each_one, name) for name in OPTIONS} == GIVEN
        assert (each_one.ndim, each_one.size) == (2, 24)
    with pytest.raises(AttributeError, match=r"cannot change.*filter='point'"):
        copy.filter = "point"


def test_the_defaults_make_the_same_texture_again(device):
    texture = nt.Texture(np.zeros((2, 3, 4), np.complex64), sliced=True, border_color=2j)
    again = nt.Texture(texture.array, **{name: getattr(texture, name) for name in OPTIONS})
    assert (again.address, again.border_color, again.sliced) == (("clamp",) * 3, 2j, True)


@pytest.mark.backend
def test_a_kernel_cannot_read_them():
    with pytest.raises(Exception, match="lod_bias"):
        each("tex.lod_bias", tex=nt.Texture(np.zeros(3, np.float32)))
