"""Running one example for the gallery."""

import importlib
import inspect
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from examples.support.fallback import KERNEL_EXAMPLES, SIMULATING
from examples.support.launch import ON_CPU, device_name
from examples.support.result import Result


class Run(NamedTuple):
    result: Result
    device: str
    #: The names of the user's inputs that the example took.
    taken: list[str]


def run_example(name: str, inputs: dict[str, Any]) -> Run:
    if ON_CPU and name in KERNEL_EXAMPLES:
        return _simulated(name, inputs)
    module = importlib.import_module(f"examples.{name}")
    taken = [key for key in inputs if key in inspect.signature(module.run).parameters]
    return Run(module.run(**{key: inputs[key] for key in taken}), device_name(), taken)


def _simulated(name: str, inputs: dict[str, Any]) -> Run:
    """The simulator can be switched on only before Numba is imported, so it needs a new process."""
    before = dict(os.environ)
    os.environ.update(SIMULATING)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(run_example, name, inputs).result()
    finally:
        os.environ.clear()
        os.environ.update(before)
