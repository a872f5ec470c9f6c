import ast
import errno
import io
import os
import shutil
import tokenize
from pathlib import Path

import pytest

import numbatex as nt
from numbatex import disk_cache
from numbatex.disk_cache import files, sources
from numbatex_tests.support import run_python

PACKAGE = Path(nt.__file__).parent
DATA = bytes(range(1, 256)) * 100


@pytest.fixture
def folder(tmp_path, monkeypatch):
    disk_cache.code_version()  # It keeps a file of its own.
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    return files.folder()


def test_a_key_of_any_length_has_a_short_file_name(folder):
    disk_cache.save("é/" * 1000, DATA)
    assert disk_cache.load("é/" * 1000) == DATA
    assert disk_cache.load("é/" * 999) is None
    assert [len(path.name) for path in folder.iterdir()] == [32]


def test_an_object_is_made_once_for_each_version(folder, monkeypatch):
    assert [disk_cache.kept("key", lambda n=n: [n]) for n in (1, 2)] == [[1], [1]]
    monkeypatch.setattr(disk_cache, "code_version", lambda: "other")
    assert disk_cache.kept("key", lambda: [3]) == [3]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:4096] + bytes(4096) + b[8192:], lambda b: b[:-1], lambda b: b""]
)
def test_a_damaged_file_is_made_again(folder, damage):
    disk_cache.kept("key", lambda: DATA)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [disk_cache.kept("key", lambda n=n: n) for n in (1, 2)] == [1, 1]


@pytest.mark.parametrize(
    ("function", "number"),
    [("os.mkdir", errno.EROFS), ("tempfile.mkstemp", errno.ENOSPC), ("os.replace", errno.EACCES)],
)
def test_a_failure_to_write_leaves_nothing(folder, monkeypatch, function, number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(function, fail)
        assert [disk_cache.kept("key", lambda n=n: n) for n in (1, 2)] == [1, 2]
    assert not list(folder.glob("*"))


def test_a_file_that_no_longer_unpickles_is_made_again(folder):
    disk_cache.save("key", b"cno_such_module\nname\n.")
    assert [disk_cache.kept("key", lambda n=n: n) for n in (1, 2)] == [1, 1]


def test_with_no_home_nothing_is_written_to_the_working_folder(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", "")
    monkeypatch.setattr(files, "user_cache_dir", lambda *_, **__: "~/.cache/numbatex")
    monkeypatch.chdir(tmp_path)
    assert [disk_cache.kept("key", lambda n=n: n) for n in (1, 2)] == [1, 2]
    assert not list(tmp_path.iterdir())


SHIFT = """
import numpy as np, numbatex as nt
print(nt.ndimage.shift(np.float32([2, 4, 8]), 0.5, order=1, mode="nearest").tolist())
"""


@pytest.mark.compiler
@pytest.mark.sampled(0)
@pytest.mark.parametrize("trouble", ["no folder", "full disk", "zeroed blocks"])
def test_ndimage_only_compiles_when_the_cache_is_of_no_use(tmp_path, trouble):
    place, prelude = tmp_path / "cache", ""
    settings = {"NUMBA_CACHE_DIR": str(place), "NUMBATEX_DEVICE": "cpu"}
    if trouble == "no folder":
        place.touch()  # Permissions would not stop root.
    elif trouble == "full disk":
        pytest.importorskip("resource")
        prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    else:
        run_python(SHIFT, **settings)
        code = [path for path in place.glob("*/*") if path.stat().st_size > 8192]
        assert code
        for path in code:
            path.write_bytes(path.read_bytes()[:4096] + bytes(4096) + path.read_bytes()[8192:])
    printed = run_python(prelude + SHIFT, **settings, PYTHONDONTWRITEBYTECODE="1")
    assert printed == "[2.0, 3.0, 6.0]"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("exposed", ["folder", "file", "owner"])
def test_nothing_that_another_user_could_write_is_loaded(folder, monkeypatch, exposed):
    disk_cache.save("key", DATA)
    if exposed == "owner":
        monkeypatch.setattr(files, "_USER", os.geteuid() + 1)
        folder.rename(files.folder())
    else:
        (folder if exposed == "folder" else next(folder.iterdir())).chmod(0o770)
    assert disk_cache.load("key") is None


def test_the_files_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", int(3.5 * len(DATA)))
    for age, key in enumerate("abc"):
        files.write(key, DATA)
        os.utime(files._path(key), (age, age))
    files.read("a")
    files.write("d", DATA)
    assert [key for key in "abcd" if files.read(key)] == ["a", "c", "d"]


def docstring_lines(source):
    for node in ast.walk(ast.parse(source)):
        may_have_one = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if may_have_one and ast.get_docstring(node):
            yield from range(node.body[0].lineno, node.body[0].end_lineno + 1)


def tokens(source, skipped_lines=()):
    return [
        token.string.replace("\n", "\\n")
        for token in tokenize.tokenize(io.BytesIO(source).readline)
        if token.string.strip()
        and token.type != tokenize.COMMENT
        and token.start[0] not in skipped_lines
    ]


@pytest.mark.sampled(0)
def test_the_bare_code_of_each_module_is_what_python_reads():
    for path in PACKAGE.rglob("*.py"):
        source = path.read_bytes()
        expected = tokens(source, set(docstring_lines(source)))
        assert tokens(sources.bare_code(source)) == expected, path


@pytest.mark.parametrize(
    ("edited", "is_same"),
    [
        ('"""New."""\n\n\ndef f():  # It\'s "new".\n    # More.\n    return "a#b"\n', True),
        ('def f():\r\n    """Two\r\n\r\n    lines."""\r\n    return "a#b"\r\n', True),
        ('def f():\n    return "a#c"\n', False),
        ('def f():\n    return "a #b"\n', False),
        ('def g():\n    return "a#b"\n', False),
    ],
)
def test_only_an_edit_to_code_changes_the_hash(folder, tmp_path, edited, is_same):
    hashes = []
    for source in ('def f():\n    """Old."""\n    return "a#b"\n', edited):
        (tmp_path / "module.py").write_bytes(source.encode())
        hashes.append(sources.hash_of(tmp_path))
    assert (hashes[0] == hashes[1]) == is_same


@pytest.mark.sampled(0)
@pytest.mark.compiler
def test_the_model_is_kept_until_its_code_changes(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "numbatex")
    source = """
    import sys; sys.path.insert(0, sys.argv[1])
    import numpy as np
    from numbatex.model import entry, state
    if sys.argv[2] == "cached":
        entry.pixel_footprint = None
    unit = np.zeros(1, state.STATE)
    print(entry.gradient_entry().call(unit.ctypes.data, *[(0, 0, 0)] * 3)[0])
    """

    def run_after(addition, state):
        with (copy / "model/gradients.py").open("a") as file:
            file.write(addition)
        return float(run_python(source, tmp_path, state, NUMBA_CACHE_DIR=str(tmp_path)))

    before = run_after("", "fresh")
    assert run_after("# A comment.\n", "cached") == before
    assert run_after("LOG_OF_ZERO *= 2\n", "fresh") == 2 * before
