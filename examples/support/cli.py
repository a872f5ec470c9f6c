"""The command line that every example has."""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from examples import FELL_BACK
from examples.support import files
from examples.support.inputs import load_image, load_labels, load_picture, load_volume
from examples.support.launch import SIMULATED, device_name
from examples.support.result import Result, UnavailableError

LOADERS = {"picture": load_picture, "volume": load_volume, "labels": load_labels}
LOADERS |= {"moving": load_image, "fixed": load_image}
PICTURE_HELP = "a TIFF, or any picture that Pillow reads"
VOLUME_HELP = "a 3D .npy array or a TIFF stack, of any real dtype"


def parser(description: str | None, output: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument("-o", "--output", type=Path, default=output, help="default: %(default)s")
    return made


def between(low: float, high: float, kind: type = float) -> Callable[[str], float]:
    """An argparse type for a number within bounds."""

    def number(text: str) -> float:
        value = kind(text)
        if math.isnan(value) or not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return value

    return number


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except files.UserError as error:
        sys.exit(f"error: {error}")
    except UnavailableError as reason:
        print(f"Skipped: {reason}")
        sys.exit()


def load_inputs(options: dict[str, Any], outputs: list[Path]) -> dict[str, Any]:
    """The pictures and volumes that the options name, once no output is found to be one."""
    paths = {name: Path(options[name]) for name in LOADERS if options.get(name) is not None}
    inputs = {name: LOADERS[name](path) for name, path in paths.items()}
    files.protect(paths.values(), outputs)
    return inputs


def announce() -> None:
    where = "a small size on the simulator" if SIMULATED else f"on {device_name()}"
    print(f"No GPU found: running {where}." if FELL_BACK else f"Running {where}.")
    print("Compiling takes some seconds the first time, and later runs reuse it.", flush=True)


def report(result: Result, output: Path) -> None:
    print(f"{result.work}: {result.time}", *result.checks, sep="\n  ")
    files.save(result.frames, output)
    print(f"  saved {output}", flush=True)


def main(run: Callable[..., Result], arguments: argparse.ArgumentParser) -> None:
    """Call ``run`` with the command line's options, then report and save its result."""
    options = vars(arguments.parse_args())
    output = options.pop("output")
    with plain_errors():
        files.picture_format(output)
        options |= load_inputs(options, [output])
        announce()
        result = run(**{name: value for name, value in options.items() if value is not None})
        report(result, output)
    if not result.passed:
        sys.exit("error: the result failed its check.")
