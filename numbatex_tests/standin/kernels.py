"""The library's kernels on the stand-in: the strided copy runs in NumPy, and others are noted."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from numbatex.host.gpu.launch import Kernels
from numbatex.kernels import copies


def install(driver, monkeypatch):
    def strided(address, element, shape, strides):
        return as_strided(
            driver.bytes_at(address, element.dtype.itemsize).view(element.dtype), shape, strides
        )

    def run(key, values):
        driver.launches.append((key[0].__name__, *key[1:]))
        if key[0] is copies.strided:
            shape, reads, writes = np.reshape(values[3:], (3, -1))
            source = strided(values[0], key[1], shape, reads)
            target = strided(values[1], key[2], shape, writes)
            info = key[3] and np.iinfo(key[3])
            wanted = (source < info.min) | (source > info.max) if info else True
            np.copyto(target, source, "unsafe", wanted)

    def launch(self, key, size, stream, *values, block=None):
        driver.streams[stream].add(lambda: run(key, values))

    monkeypatch.setattr(Kernels, "launch", launch)
