"""A GPU's frame run as Python, with one of Python's threads for each of a block's."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np

from numbatex.device.evaluate import as_function
from numbatex.ir.program import all_steps
from numbatex.lifting.opcodes import NAMES
from numbatex.shaders import frames
from numbatex.shaders.cpu import type_of
from numbatex.shaders.cpu_kernels import CpuKernels
from numbatex.shaders.frame_code import gpu_frame


class Threads(threading.local):
    """What the Python of a program asks of the GPU."""

    def barrier(self):
        self.block.barrier.wait(60)

    def shuffle(self, value, lane_mask):
        self.block.lanes[self.threadIdx.x] = value
        self.barrier()
        other = self.block.lanes[self.threadIdx.x ^ lane_mask]
        self.barrier()
        return other

    def shared(self, name, shape, dtype):
        # A block finds in its shared memory whatever an earlier one left there.
        return self.block.memory.setdefault(name, np.full(shape, 12345, dtype))


def launch(function, settings, shape, out, *given):
    """Run one of the library's own shaders on NumPy arrays, as a GPU would."""
    kernels, outs = CpuKernels(function, settings), () if out is None else (out,)
    element = kernels.element(len(shape), tuple(map(type_of, given)), None)
    frame = frames.choose(shape, settings.reads, bool(outs), settings.per_thread)
    frame, parts = frame._replace(in_rows=settings.in_rows), kernels.parts(element, None)
    types = map(type_of, (shape, (0,) * 5, (), *outs, *given))
    code = gpu_frame(frame, parts, len(outs))
    program = kernels.lift_own(code, tuple(types))
    kernel = as_function(program, **NAMES, threads=(threads := Threads()))
    has_barriers = any(step.opcode == "barrier" for step in all_steps(element.program.steps))

    def run(block, thread):
        threads.block, threads.blockIdx = block, block.index
        threads.threadIdx = SimpleNamespace(x=thread)
        try:
            kernel(shape, (*block.first, *frames.lead(frame, shape, 1)), (), *outs, *given)
        except BaseException:
            block.barrier.abort()
            raise

    with ThreadPoolExecutor(frames.THREADS) as pool:
        for grid, first in frames.launches(frame, shape):
            for x, y, z in itertools.product(*map(range, grid)):
                block = SimpleNamespace(index=SimpleNamespace(x=x, y=y, z=z), first=first)
                block.barrier, block.lanes, block.memory = threading.Barrier(frames.THREADS), {}, {}
                each = pool.map if has_barriers else map
                list(each(run, itertools.repeat(block), range(frames.THREADS)))
