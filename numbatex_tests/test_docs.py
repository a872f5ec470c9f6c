"""The manual's code runs, and the manual covers the library."""

import importlib.util
import re
import textwrap
from collections import defaultdict
from pathlib import Path

import pytest

import numbatex as nt
from benchmarks import report
from numbatex.compilers.contracts import WORKING_VERSIONS
from numbatex_tests.support import HAS_GPU, SIMULATED, run_python

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)
PAGES = {
    page: page.read_text("utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}
#: These need neither a GPU nor the simulator.
ON_CPU = (
    "tutorial.md",
    "resampling.md",
    "large_data.md",
    "shaders.md",
    "gradients.md",
    "without_a_gpu.md",
)


def programs():
    """A page's blocks are one program, but a block that imports a framework stands alone."""
    found = defaultdict(str)
    for page, text in PAGES.items():
        for block in BLOCK.findall(text):
            found[" ".join([page.name, *re.findall(r"^import (torch|jax)$", block, re.M)])] += block
    return found


PROGRAMS = programs()


@pytest.mark.sampled(3 if SIMULATED else 1)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_pages_blocks_run_as_one_program(name, tmp_path, monkeypatch):
    page, _, framework = name.partition(" ")
    if framework and not importlib.util.find_spec(framework):
        pytest.skip(f"needs {framework}")
    if framework == "jax" and SIMULATED:
        pytest.skip("JAX does not work with the simulator")
    if page == "streams.md" and not HAS_GPU:
        pytest.skip("needs an NVIDIA GPU")
    if not (HAS_GPU or SIMULATED or page in ON_CPU):
        pytest.skip("needs an NVIDIA GPU or NUMBA_ENABLE_CUDASIM=1")
    if page == "tutorial.md" and not HAS_GPU:
        monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
        monkeypatch.setenv("NUMBATEX_DEVICE", "cpu")
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text(PROGRAMS[name] + "\nprint('ran')", "utf-8")
    assert run_python(script).endswith("ran")


def test_the_reference_has_every_public_name():
    listed = set(re.findall(r"`(\w+)[`(]", PAGES[ROOT / "docs/reference.md"]))
    assert {*nt.__all__, *nt.interp.__all__, *nt.ndimage.__all__, "grid_sample"} <= listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_reads_without_sphinx(page):
    assert "```{" not in PAGES[page]
    prose = re.sub(r"```.*?```|`[^`]*`", "", PAGES[page], flags=re.S)
    for target in re.findall(r"\]\(([^)#]+)[#)]", prose):
        assert (page.parent / target).exists()


def test_the_gallery_quotes_each_example_as_it_is():
    quotes = re.findall(
        r"\(\.\./(examples/\w+\.py)\).*?```py\n(.*?)\n```", PAGES[ROOT / "docs/gallery.md"], re.S
    )
    assert len(quotes) == len(list(ROOT.glob("examples/[a-z]*.py")))
    for path, quote in quotes:
        source = (ROOT / path).read_text("utf-8")
        assert any(textwrap.indent(quote, "    " * depth) in source for depth in range(4)), path


def test_the_kernels_page_has_the_versions_that_errors_name():
    page = PAGES[ROOT / "docs/kernels.md"]
    assert all(f"`{versions}`" in page for versions in WORKING_VERSIONS.values())


def test_the_tables_show_what_was_measured():
    results = report.load(report.FIGURES)
    assert report.headline_tables(results) in PAGES[report.PAGE]
    assert report.tables(results) == (report.FIGURES / "benchmarks.md").read_text("utf-8")


def test_each_finished_group_has_its_chosen_rows():
    results = report.load(report.FIGURES)
    finished = {name for name, result in results.items() if set(result) == {"machine", "rows"}}
    for choices in report.HEADLINES.values():
        for group, start in choices:
            assert group in report.GROUPS
            assert group not in finished or report.headline(results, group, start), start
