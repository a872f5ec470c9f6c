"""A type checker catches common slips in a user's program, and accepts the right one."""

import inspect
import re
from pathlib import Path

import pytest

import numbatex as nt

PROGRAM = """
import numpy as np
import numbatex as nt

image = np.zeros((4, 4), np.float32)
tex = nt.Texture(image, filter="linear", address=("clamp", "border"), levels=1, border_color=0.5)
surf = nt.Surface(image, dtype=np.float16, stream=None)
nt.tex2D(tex, 0.5, 0.5)
nt.tex2D(nt.TextureSet([tex])[0], 0, 0)
nt.surf2Dwrite(1.0, surf, 0, 0, "zero")
surf.array.copy_to(image).sum()
nt.Texture.from_pitched(nt.pitched_array((4, 4), np.float32), filter="linear")
nt.Texture(image, filter="nearest")  # wrong
nt.Texture(image, adress="clamp")  # wrong
nt.Texture.from_pitched(image, adress="clamp")  # wrong
nt.texture_type("2d", np.float32, filter="nearest")  # wrong
nt.Surface(image, layerd=True)  # wrong
nt.tex2D(surf, 0.5, 0.5)  # wrong
nt.surf2Dread(tex, 0, 0)  # wrong
nt.surf2Dread(surf, 0, 0, "zeros")  # wrong
surf.array.copy_to_hots()  # wrong
"""


@pytest.mark.compiler
def test_mypy_flags_each_wrong_line_and_no_other(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(Path(nt.__file__).parent.parent)
    report, _, _ = api.run(["--follow-imports=silent", str(tmp_path / "program.py")])
    flagged = {int(line) for line in re.findall(r"program\.py:(\d+): error", report)}
    wrong = {i for i, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, report


@pytest.mark.parametrize("kind", [nt.Texture, nt.Surface])
def test_the_storage_options_are_in_the_signatures(kind):
    storage = set(inspect.signature(nt.to_cuda_array).parameters) - {"data"}
    assert storage <= set(inspect.signature(kind).parameters)
