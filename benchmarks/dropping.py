"""The memory that a process keeps after it has made and dropped many shaders."""

from collections.abc import Iterator

from benchmarks.harness import Row
from benchmarks.host_timing import printed_numbers

COUNT = 1000
PROGRAM = """
import gc, os, numpy as np, numbatex as nt
from numba import cuda
data = np.ones(64, np.float32)
data = cuda.to_device(data) if {on_gpu} else data
for k in range({count} + 51):
    if k in (50, {count} + 50):
        gc.collect()
        print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20)
    nt.shader(eval(f"lambda at, a: a[at] * {{k}}.5"))(data, out=data)
"""


def run() -> Iterator[Row]:
    for name, on_gpu in (("a GPU", True), ("the CPU", False)):
        before, after = printed_numbers(PROGRAM.format(on_gpu=on_gpu, count=COUNT))
        work = f"Host memory kept after {COUNT:,} shaders for {name} were made and dropped"
        yield Row(work, after - before, unit="MiB")
