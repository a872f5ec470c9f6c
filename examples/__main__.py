"""Run every example, and write one page of their pictures, times and checks."""

import sys
import time
from pathlib import Path

from examples.support import cli, files, page
from examples.support.result import UnavailableError
from examples.support.running import run_example

NAMES = ["render", "mirror_ball", "smoke", "homography", "rotate", "ct", "resample", "tiles"]
NAMES += ["registration", "fourier_slices", "deskew"]


def main() -> None:
    parser = cli.parser(__doc__, "gallery")
    parser.prog = "python -m examples"
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these: {', '.join(NAMES)}")
    parser.add_argument("--picture", help=f"for those that take one: {cli.PICTURE_HELP}")
    parser.add_argument("--volume", help=f"for those that take one: {cli.VOLUME_HELP}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no example {min(unknown)}: choose from {', '.join(NAMES)}")
    names, folder = list(dict.fromkeys(options.names or NAMES)), options.output

    index = folder / "index.html"
    pictures = {name: folder / f"{name}.{'webp' if name == 'smoke' else 'png'}" for name in names}
    listings = {name: folder / f"{name}.py.html" for name in names}
    inputs = cli.load_inputs(vars(options), [index, *pictures.values(), *listings.values()])
    cli.announce()
    entries = {}
    for number, name in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {name}: ", end="", flush=True)
        start = time.perf_counter()
        try:
            run = run_example(name, inputs)
        except UnavailableError as reason:
            print(f"skipped, as {reason}")
            continue
        cli.report(run.result, pictures[name])
        source = Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
        files.write(listings[name], page.listing(f"examples/{name}.py", source))
        command = ["python", "-m", f"examples.{name}", *(getattr(options, k) for k in run.taken)]
        links, seconds = (pictures[name].name, listings[name].name), time.perf_counter() - start
        entries[name] = page.Entry(command, *links, source, run, seconds)
    files.write(index, page.index(list(entries.values())))
    print(f"Open {index.resolve().as_uri()}")
    if failed := [name for name, entry in entries.items() if not entry.run.result.passed]:
        sys.exit(f"error: these failed their checks: {', '.join(failed)}.")


if __name__ == "__main__":
    with cli.plain_errors():
        main()
