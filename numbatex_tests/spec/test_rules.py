"""The pure rules, which need neither a compiler nor a back end."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numbatex as nt
from numbatex.ir.kinds import Constant
from numbatex.rules.operations import FUNCTIONS
from numbatex.spec import formats
from numbatex.spec.layout import array_layout, slabs
from numbatex.spec.sampler import Sampler


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 16), st.integers(16, 999)
)
def test_slabs_cover_a_box_once_within_their_budget(shape, itemsize, budget):
    visits = np.zeros(shape, int)
    for slab in slabs(tuple(shape), itemsize, budget):
        visits[slab] += 1
        assert visits[slab].size * itemsize <= budget
    assert (visits == 1).all()


def test_a_chain_halves_only_the_spatial_axes_and_counts_padding():
    layout = array_layout((2, 5, 3), np.uint8, 3, True, False, "all")
    assert [layout.level(i).shape for i in range(layout.levels)] == [
        (2, 5, 3),
        (2, 2, 1),
        (2, 1, 1),
    ]
    assert layout.nbytes == 4 * (30 + 4 + 2)


def test_address_modes_reach_the_hardware_in_its_order_with_unused_axes_clamped():
    assert Sampler(address=("wrap", "border")).hardware_address() == ("border", "wrap", "clamp")


@pytest.mark.parametrize(
    ("value", "held"), [(255.9, True), (-0.9, True), (256, False), (-1, False), (np.nan, False)]
)
def test_conversion_refuses_only_what_truncation_cannot_hold(value, held):
    try:
        formats.require_in_range(np.array([value]), np.dtype("u1"))
    except ValueError:
        assert not held
    else:
        assert held


def test_constants_differ_where_numpy_calls_them_equal():
    for a, b in itertools.combinations([None, np.dtype("f8"), "float64"], 2):
        assert Constant(a) != Constant(b)


def test_a_type_is_only_what_changes_the_code():
    def kind(**options):
        return nt.texture_type("2d", "u1", **{"read": "normalized"} | options)

    assert kind() == kind(border_color=1, srgb=True, lod_bias=2, address=("clamp", "clamp"))
    changes = {"channels": 2, "read": "element", "filter": "linear", "address": "border"}
    others = [kind(normalized_coords=True), *(kind(**{k: v}) for k, v in changes.items())]
    assert len({kind(), nt.surface_type("2d", "u1"), *others}) == 7


def test_every_public_name_is_documented_and_every_fetch_has_a_rule():
    for module in (nt, nt.interp):
        for name in set(module.__all__) - {"__version__"}:
            assert getattr(module, name).__doc__, name
    accesses = [getattr(nt, name) for name in nt.__all__ if re.match("(tex|surf)[1-3C]", name)]
    assert len(accesses) == 23 + 14
    assert all(function in FUNCTIONS for function in accesses)
