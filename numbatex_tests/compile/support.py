"""Compiling with no GPU, under the compiler being tested."""

import contextlib
import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from numbatex.compilers.numba_types import DIALECT
from numbatex_tests.support import HAS_GPU, MLIR, cuda

ARCHITECTURES = [(7, 5), (9, 0), (12, 0)]
UNIT_INSTRUCTION = re.compile(r"\b(?:tex|tld4|suld|sust)\.[^;]*;")


def set_type(texture):
    return DIALECT.handle_type(texture.description._replace(role="texture set"))


def pretend_device(cc):
    """Both compilers ask for the current device, even when they are told the architecture."""
    device = SimpleNamespace(compute_capability=cc)
    if HAS_GPU:
        return contextlib.nullcontext()
    if MLIR:
        target = "numba_cuda_mlir.numba_cuda.cudadrv.devices.get_context"
        return mock.patch(target, lambda *_: SimpleNamespace(device=device))
    return mock.patch("numba.cuda.dispatcher.get_current_device", lambda: device)


def compile_ptx(function, signature, cc=(9, 0), **options):
    with pretend_device(cc):
        return cuda.compile_ptx(function, tuple(signature), cc=cc, **options)[0].rstrip("\0")


def toolkit_program(name):
    """The wheel's program, since a system one may be older than the PTX that pip's NVVM writes."""
    spec = importlib.util.find_spec("nvidia")
    for folder in spec.submodule_search_locations if spec else ():
        for program in sorted(Path(folder).glob(f"*/bin/{name}"), reverse=True):
            return str(program)
    pytest.skip(f"needs {name} from one of NVIDIA's wheels, which tox installs")


def _run(folder, program, *arguments):
    command = [toolkit_program(program), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def _assemble_in(folder, ptx):
    Path(folder, "a.ptx").write_text(ptx)
    target = re.search(r"\.target (sm_\w+)", ptx)[1]
    return _run(folder, "ptxas", "-v", "-arch", target, "a.ptx", "-o", "a.cubin")


def assemble(ptx):
    """ptxas's report on the resources used."""
    with tempfile.TemporaryDirectory() as folder:
        return _assemble_in(folder, ptx).stderr


def machine_code(ptx):
    with tempfile.TemporaryDirectory() as folder:
        _assemble_in(folder, ptx)
        return _run(folder, "nvdisasm", "-c", "a.cubin").stdout


def nvcc_ptx(source):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.cu").write_text(source)
        _run(folder, "nvcc", "-ptx", "-arch=sm_90", "a.cu")
        return Path(folder, "a.ptx").read_text()


def returned_type(function, signature):
    with pretend_device((9, 0)):
        return cuda.compile_ptx(function, tuple(signature), device=True, cc=(9, 0))[1]
