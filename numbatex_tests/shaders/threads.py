"""A GPU's frame run as Python. Each thread is a generator, which yields at each barrier."""

import itertools
import random
import re
from types import SimpleNamespace

import numpy as np

from numbatex.device.evaluate import _PythonFunction
from numbatex.lifting.opcodes import NAMES
from numbatex.shaders import frames
from numbatex.shaders.cpu import type_of
from numbatex.shaders.cpu_kernels import CpuKernels
from numbatex.shaders.frame_code import gpu_frame


class Block:
    """What the Python of a program asks of the GPU."""

    def __init__(self, x, y, z):
        self.blockIdx, self.threadIdx = SimpleNamespace(x=x, y=y, z=z), SimpleNamespace(x=0)
        self._lanes, self._memory = {}, {}

    def barrier(self):
        yield "barrier"

    def shuffle(self, value, lane_mask):
        self._lanes[self.threadIdx.x] = value
        yield "shuffle"
        other = self._lanes[self.threadIdx.x ^ lane_mask]
        yield "shuffle"
        return other

    def shared(self, name, shape, dtype):
        if name not in self._memory:  # A block finds there whatever an earlier one left.
            self._memory[name] = np.full(shape, 12345, dtype)
        return self._memory[name]


def launch(function, settings, shape, out, *given):
    """Run one of the library's own shaders on NumPy arrays, as a GPU would."""
    kernels, outs = CpuKernels(function, settings), () if out is None else (out,)
    element = kernels.element(len(shape), tuple(map(type_of, given)), None)
    frame = frames.choose(
        shape, settings.reads, bool(outs), settings.per_thread, tile=settings.tile
    )
    parts = kernels.parts(element, None)
    types = map(type_of, (shape, (0,) * 5, (), *outs, *given))
    code = gpu_frame(frame, parts, len(outs))
    program = kernels.lift_own(code, tuple(types))
    for grid, first in frames.launches(frame, shape):
        run_grid(program, grid, (shape, (*first, *frames.lead(frame, shape, 1)), (), *outs, *given))


def _as_generators(text):
    text = re.sub(r"^def .*:$", r"\g<0>\n    yield from ()", text, flags=re.M)
    return re.sub(
        r"(?<!def )\b(program\d+|threads\.barrier|threads\.shuffle)\(", r"yield from \g<0>", text
    )


def run_grid(program, grid, arguments):
    """Between barriers the threads run one by one, in an order that keeps changing."""
    source, order, rng = _PythonFunction(program), list(range(frames.THREADS)), random.Random(0)
    scope = source.scope | NAMES
    exec(_as_generators(source.text), scope)
    for index in itertools.product(*map(range, grid)):
        block = scope["threads"] = Block(*index)
        threads, waiting = [scope["run"](*arguments) for _ in order], set()
        while waiting != {None}:
            rng.shuffle(order)
            waiting = set()
            for block.threadIdx.x in order:
                waiting.add(next(threads[block.threadIdx.x], None))
            assert "barrier" not in waiting or len(waiting) == 1, "some threads missed a barrier"
