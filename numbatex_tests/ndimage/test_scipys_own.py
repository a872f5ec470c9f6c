"""SciPy's own tests, run from where SciPy has installed them."""

import re

import pytest

from numbatex_tests.support import SIMULATED, run_python


@pytest.mark.sampled(0)
@pytest.mark.skipif(SIMULATED, reason="the simulator would run the CPU's code a second time")
@pytest.mark.parametrize(
    ("module", "selection"),
    [
        ("test_splines", ""),
        ("test_interpolation", "TestAffineTransform"),
        ("test_interpolation", "TestShift or TestZoom"),
        ("test_interpolation", "not (TestAffineTransform or TestShift or TestZoom)"),
    ],
)
def test_they_pass(module, selection, device, tmp_path):
    arguments = ["--pyargs", f"scipy.ndimage.tests.{module}", "-k", selection, "-q", "--tb=short"]
    arguments += ["-p", "numbatex_tests.ndimage.scipy_plugin", "-p", "no:cacheprovider"]
    source = "import os, sys, pytest; os.chdir(sys.argv[1]); sys.exit(pytest.main(sys.argv[2:]))"
    assert int(re.findall(r"(\d+) passed", run_python(source, str(tmp_path), *arguments))[-1]) >= 18
