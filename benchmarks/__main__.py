"""Run the benchmarks, and write the table and the plot that the docs show."""

import argparse
import gc
import importlib
import platform
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

from llvmlite import binding
from numba import config, cuda

import numbatex as nt
from benchmarks import report
from benchmarks.harness import Skipped


def release_memory() -> None:
    """Each library keeps what the last group dropped, and the next may need it."""
    gc.collect()
    nt.free_unused()
    if "cupy" in sys.modules:
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


def processor() -> str:
    model = f"{platform.machine()} CPU ({binding.get_host_cpu_name()})"
    count = config.NUMBA_NUM_THREADS
    return f"{model}, {count} threads" if count > 1 else f"{model}, one thread"


def run_group(name: str) -> dict:
    """A group's rows. `skipped` or `failed` says why there are not more."""
    result: dict = {
        "machine": processor() if name in report.CPU_GROUPS else nt.limits().name,
        "rows": [],
    }
    try:
        for row in importlib.import_module(f"benchmarks.{name}").run():
            print(f"  {' | '.join(report.cells(row))}", flush=True)
            result["rows"].append(asdict(row))
    except Skipped as reason:
        result["skipped"] = str(reason)
    except Exception as error:
        if type(error).__name__ == "OutOfMemoryError":  # CuPy, PyTorch and numbatex each have one.
            result["skipped"] = "this GPU has too little free memory"
        else:
            traceback.print_exc()
            result["failed"] = type(error).__name__
    for outcome in ("skipped", "failed"):
        if outcome in result:
            print(f"  {outcome.capitalize()}: {result[outcome]}", flush=True)
    return result


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(report.GROUPS))
    parser.add_argument(
        "--output",
        type=Path,
        default=report.FIGURES,
        metavar="DIR",
        help="default: the docs' figures",
    )
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.groups if name not in report.GROUPS]:
        parser.error(f"no group is named {unknown[0]!r}: choose from {', '.join(report.GROUPS)}")
    needs_gpu = set(options.groups or report.GROUPS) - set(report.CPU_GROUPS)
    if config.ENABLE_CUDASIM:
        sys.exit("The benchmarks need NUMBA_ENABLE_CUDASIM unset.")
    if needs_gpu and not cuda.is_available():
        sys.exit("These benchmarks need an NVIDIA GPU. Without one, run: python -m benchmarks cpu")

    options.output.mkdir(parents=True, exist_ok=True)
    results, failed = report.load(options.output), []
    for name in options.groups or report.GROUPS:
        print(f"{name}:", flush=True)
        results[name] = run_group(name)
        written = report.save(results, options.output)
        if "failed" in results[name]:
            failed.append(name)
        try:
            if needs_gpu:
                release_memory()
        except Exception:  # A kernel's fault lasts as long as the process.
            traceback.print_exc()
    report.plot(results, options.output)
    print(f"Wrote {written}")
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
