"""``python -m numbatex``: print the versions and the GPU's limits, and check one fetch."""

import platform
import sys
import warnings
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import numpy as np
from numba import cuda

import numbatex as nt
from numbatex import installation
from numbatex.handle import SIMULATED
from numbatex.host import contexts

_PACKAGES = ("numba", "numba-cuda", "numba-cuda-mlir", "llvmlite", "numpy", "cuda-bindings")


def _midpoint(tex: nt.Texture, out: Any) -> None:
    out[0] = nt.tex1D(tex, 1.0)


def _print_versions() -> None:
    print(f"numbatex {nt.__version__} on Python {platform.python_version()}")
    for package in _PACKAGES:
        try:
            print(f"  {package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            print(f"  {package} is not installed")


def _check_fetch() -> bool:
    limits = dict(vars(contexts.gpu_context().limits))
    print(f"GPU: {limits.pop('name')}{' (simulated)' if SIMULATED else ''}")
    for name, value in limits.items():
        rows = value.items() if isinstance(value, Mapping) else [("", value)]
        for geometry, limit in rows:
            print(f"  {f'{name} {geometry}':28}{limit}")
    out = cuda.to_device(np.zeros(1, np.float32))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")
        cuda.jit(_midpoint)[1, 1](
            nt.Texture(np.array([10, 20], np.float32), filter="linear", device="cuda"), out
        )
    (value,) = out.copy_to_host()
    print(f"A fetch halfway from 10 to 20 gave {value}: {'OK' if value == 15 else 'WRONG'}")
    return bool(value == 15)


def _check_compile() -> bool:
    signature = nt.texture_type("1d", np.float32, filter="linear"), cuda.float32[::1]
    ptx, _ = cuda.compile_ptx(_midpoint, signature, cc=(7, 5))
    found = "tex.1d" in ptx
    print(f"Compiled one kernel to PTX instead: {'OK' if found else 'its fetch is MISSING'}")
    return found


def _check() -> bool:
    try:
        contexts.gpu_context()
    except nt.DriverError:
        print("No GPU found. Shaders and numba.njit functions can run on the CPU.")
        print("Set NUMBA_ENABLE_CUDASIM=1 to run @cuda.jit kernels on the simulator.")
        return _check_compile()
    return _check_fetch()


def main() -> int:
    _print_versions()
    try:
        return 0 if _check() else 1
    except Exception as error:
        if not installation.is_missing_library(error):
            raise
        print(f"CUDA's compiler libraries are missing. {installation.ADVICE}")
        return 1


if __name__ == "__main__":
    sys.exit(main())
