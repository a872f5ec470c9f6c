"""The model against recordings of real GPUs."""

from pathlib import Path

import numpy as np
import pytest

from numbatex.model.formats import srgb_to_linear_table
from numbatex_tests.hardware.cases import all_cases
from numbatex_tests.hardware.recording import FOLDER, load_cases

from .exactness import MODE_OF_GROUP, identical, table

PAGE = Path(__file__).parents[2] / "docs" / "exactness.md"


@pytest.mark.parametrize("group", MODE_OF_GROUP)
def test_the_model_returns_the_recorded_bits(group):
    same = {case.name: identical(case) for case in load_cases() if case.group == group}
    misses = {name: np.flatnonzero(~rows).tolist() for name, rows in same.items() if not rows.all()}
    assert same and not misses


def test_every_case_is_recorded_and_in_a_tested_group():
    recorded = [case.options for case in load_cases()]
    assert [options for options in all_cases() if options not in recorded] == []
    assert {options["group"] for options in recorded} == set(MODE_OF_GROUP)


def test_the_srgb_rule_gives_the_recorded_table():
    assert srgb_to_linear_table().tobytes() == np.load(FOLDER / "srgb_table.npy").tobytes()


@pytest.mark.skipif(not PAGE.exists(), reason="the docs are not installed")
def test_the_documented_table_is_current():
    assert table(load_cases()) in PAGE.read_text(encoding="utf-8")
