"""``python -m pytest -p numbatex_tests.simulated`` sets the simulator's variable, in any shell."""

import os

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
