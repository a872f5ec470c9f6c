"""Running under ``NUMBA_ENABLE_CUDASIM=1``: shared memory, and every patch to the simulator."""
