"""Arrays that can only be sliced, for the tests of tiles."""

import math

import numpy as np


class Sliced:
    """It notes each box that is read or written. ``hook`` is called before each of those."""

    def __init__(self, data, chunks=None, hook=lambda: None):
        self.data, self.shape, self.dtype, self.chunks = data, data.shape, data.dtype, chunks
        self.reads, self.writes, self.hook = [], [], hook

    def __getitem__(self, box):
        self.hook()
        self.reads.append(box)
        return self.data[box].copy()

    def __setitem__(self, box, tile):
        self.hook()
        self.writes.append(box)
        self.data[box] = tile

    @property
    def elements_read(self):
        return sum(math.prod(part.stop - part.start for part in box) for box in self.reads)


class Ramp(Sliced):
    """An array of any size, in which each element is its indices' sum, with those weights."""

    def __init__(self, shape, weights):
        self.shape, self.dtype, self.weights, self.reads = shape, np.dtype("f4"), weights, []

    def __getitem__(self, box):
        self.reads.append(box)
        assert self.elements_read < 1 << 26, "far too much was read"
        return sum(w * index for w, index in zip(self.weights, np.ogrid[box])).astype(self.dtype)


def opaque(data):
    """Nothing shows which memory it reads and writes."""
    methods = {
        "__getitem__": lambda self, box: data[box].copy(),
        "__setitem__": lambda self, box, tile: data.__setitem__(box, tile),
    }
    return type("Opaque", (), {"shape": data.shape, "dtype": data.dtype, **methods})()


def least_memory(call):
    """What the error for too small a bound says that one tile takes."""
    try:
        call(max_memory=1)
    except ValueError as error:
        return int(str(error).split(" takes ")[1].split()[0])
    raise AssertionError("one byte was enough")


def assert_same(found, whole, order, label=""):
    """As closely as the manual promises that a tiled result equals the whole one."""
    assert (found.shape, found.dtype) == (whole.shape, whole.dtype), label
    if order == 0:
        return np.testing.assert_array_equal(found, whole, label)
    if found.dtype.kind in "iub":
        return np.testing.assert_allclose(found * 1.0, whole * 1.0, 0, 1, err_msg=label)
    error = 1e-12 if found.dtype in ("f8", "c16") else 1e-6
    largest = abs(whole[np.isfinite(whole)]).max(initial=0)
    np.testing.assert_allclose(found, whole, 0, error * largest, err_msg=label)
