"""A machine with no GPU cannot run the PTX, so it checks that the PTX is what last ran on one."""

import pytest

from numbatex.ir.opcodes import OPCODES
from numbatex.ir.program import all_steps
from numbatex.lifting.opcodes.structure import WHOLE_SHADERS_ONLY
from numbatex_tests.compile import snapshots


@pytest.mark.parametrize("group", snapshots.GROUPS, ids=lambda group: group.__name__)
def test_the_ptx_is_unchanged(group):
    stored = snapshots.path_of(group).read_text("utf-8")
    assert snapshots.text_of(group).splitlines() == stored.splitlines(), (
        "If the change is meant, run the tests on a GPU, and then rewrite the snapshots with "
        "`python -m numbatex_tests.compile.snapshots`."
    )


def test_every_opcode_is_in_a_snapshot():
    programs = [program for group in snapshots.GROUPS for program in group()]
    seen = {step.opcode for program in programs for step in all_steps(program.steps)}
    assert seen == set(OPCODES) - WHOLE_SHADERS_ONLY
