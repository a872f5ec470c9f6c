"""NumPy's arrays."""

import numpy as np

from numbatex.runtime.adapters.base import Adapter, Array


class _NumPy(Adapter):
    name = "numpy"

    def owns(self, kind: type) -> bool:
        # Numba's managed and mapped arrays are NumPy's too, and a GPU can use them as they are.
        return issubclass(kind, np.ndarray) and not hasattr(kind, "__cuda_ndarray__")

    def is_on_gpu(self, array: Array) -> bool:
        return False


NUMPY = _NumPy()
