"""Most benchmarks run only beside CuPy and a GPU, so a moved name could break one unnoticed."""

import ast
import pkgutil
from importlib.util import find_spec
from pathlib import Path

import pytest

BENCHMARKS = sorted(Path(__file__).parent.parent.glob("benchmarks/*.py"))


@pytest.mark.parametrize("path", BENCHMARKS, ids=lambda path: path.stem)
def test_what_a_benchmark_imports_from_the_library_exists(path):
    names = [
        f"{node.module}.{alias.name}"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "numbatex"
        for alias in node.names
    ]
    if any(name.startswith("numbatex.torch") for name in names) and not find_spec("torch"):
        pytest.skip("it needs PyTorch")
    assert [name for name in names if not exists(name)] == []


def exists(name):
    try:
        pkgutil.resolve_name(name)
    except AttributeError:
        return False
    return True
