"""The results as JSON, as the full tables, as the performance page's chosen rows and as a plot.

``python -m benchmarks.report`` measures nothing, and writes the last three from the docs' JSON.
"""

import json
import re
import textwrap
from pathlib import Path

from benchmarks.harness import Row
from benchmarks.headlines import HEADLINES

#: Each group's module, and the heading that its rows go under.
GROUPS = {
    "ndimage": "`nt.ndimage`",
    "large": "`nt.ndimage` on host arrays and files",
    "grid_sample": "`numbatex.torch.grid_sample`",
    "ndimage_sweep": "The drop-ins, on calls that are drawn at random",
    "grid_sweep": "The drop-ins, on calls that are drawn at random",
    "rotation": "Shaders with the hardware's filter",
    "interp": "Shaders with exact interpolation",
    "adjoint": "Shaders with exact interpolation",
    "vectors": "Small arrays and random numbers in shaders",
    "results": "Reductions, sums and new arrays",
    "derivatives": "Derivatives",
    "training": "Training steps in PyTorch",
    "jax_steps": "Shaders in JAX",
    "checks": "What a shader's checks cost",
    "calls": "Small calls",
    "host": "Copies, mipmaps and the prefilter",
    "conversions": "Copies, mipmaps and the prefilter",
    "radon": "Hand-tuned kernels",
    "fdk": "Hand-tuned kernels",
    "rendering": "Hand-tuned kernels",
    "stencil": "Hand-tuned kernels",
    "cpp": "The same kernels in CUDA C++",
    "mlir": "The same under numba-cuda-mlir",
    "accuracy": "The largest difference from SciPy in float64, on noise from 0 to 1",
    "host_memory": "Memory",
    "dropping": "Memory that dropped shaders keep",
    "overheads": "Imports, compiles and the compilers' own launches",
    "cpu": "On the CPU",
    "large_cpu": "`nt.ndimage` on pictures, files and dask arrays, on the CPU",
    "grid_sweep_cpu": "`grid_sample` on the CPU, on calls that are drawn at random",
    "long_loop": "A long loop's gradient, on the CPU",
}
#: These run on a machine with no GPU.
CPU_GROUPS = "cpu", "large_cpu", "grid_sweep_cpu", "long_loop"
PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
FIGURES = PAGE.parent / "figures"
PREFACE = """\
# Every benchmark

`python -m benchmarks` writes this file. The ratio is the peer's figure over ours. The performance
page has the method, and these rows also use a few terms of their own:

- *With the copy* includes copying a device array into the texture.
- *Gentle* is a rotation by 0.3 to 0.5 radians about each axis, which suits ordinary loads.
- Under *a steep rotation*, a row of the result crosses many rows of the input.
- A kernel by *loads* has its own tuning, and padded data that needs no bounds checks.
- In *pairs*, each texel holds a voxel and the one behind it. Both sides get those ready-made.
- The texture units' *peak* is four bilinear fetches per multiprocessor per cycle, at the top clock.
"""
HEADER = "| Work | numbatex | Peer | Peer's figure | Ratio |", "|---|--:|---|--:|--:|"
START, END = "<!-- The benchmarks write what follows. -->", "<!-- The benchmarks end here. -->"
FASTER_COLOUR, SLOWER_COLOUR = "#1b7f5c", "#b5532f"


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    number = f"{value:,.0f}" if value >= 100 or unit == "MiB" else f"{value:.3g}"
    return f"{number} {unit}".strip()


def cells(row: Row) -> list[str]:
    ratio = f"{row.theirs / row.ours:.2f}" if row.theirs and row.ours else ""
    return [row.work, _figure(row.ours, row.unit), row.peer, _figure(row.theirs, row.unit), ratio]


def load(folder: Path) -> dict:
    path = folder / "benchmarks.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def _ordered(results: dict) -> dict:
    return {name: results[name] for name in GROUPS if name in results}


def _line(row: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"


def tables(results: dict) -> str:
    lines, heading, machine = [], None, None
    for name, result in _ordered(results).items():
        if (GROUPS[name], result["machine"]) != (heading, machine):
            lines += ["", f"## {GROUPS[name]}", ""]
            lines += [f"Measured on: {result['machine']}.", ""] * (result["machine"] != machine)
            lines += HEADER
            heading, machine = GROUPS[name], result["machine"]
        rows = [cells(Row(**row)) for row in result["rows"]]
        rows += [
            [f"`{name}` {outcome}: {result[outcome]}", "", "", "", ""]
            for outcome in ("skipped", "failed")
            if outcome in result
        ]
        lines += map(_line, rows)
    return "\n".join([PREFACE.strip(), *lines]) + "\n"


def headline(results: dict, group: str, start: str) -> Row | None:
    rows = (Row(**row) for row in results.get(group, {}).get("rows", ()))
    return next((row for row in rows if f"{row.work}, against {row.peer}".startswith(start)), None)


def headline_tables(results: dict) -> str:
    lines = []
    for heading, choices in HEADLINES.items():
        rows = [
            _line([*cells(row), results[group]["machine"].removeprefix("NVIDIA ")])
            for group, start in choices
            if (row := headline(results, group, start))
        ]
        if rows:
            lines += [f"## {heading}", "", f"{HEADER[0]} On |", f"{HEADER[1]}---|", *rows, ""]
    return "\n".join(lines)


def save(results: dict, folder: Path) -> Path:
    """Returns the file with the full tables. The docs' own folder also updates their page."""
    text = json.dumps(_ordered(results), indent=1, ensure_ascii=False, default=lambda v: v.item())
    results, full = json.loads(text), folder / "benchmarks.md"
    (folder / "benchmarks.json").write_text(text + "\n", "utf-8")
    full.write_text(tables(results), "utf-8")
    if folder.resolve() == FIGURES.resolve():
        page = PAGE.read_text("utf-8")
        before, after = page.partition(START)[0], page.partition(END)[2]
        PAGE.write_text(f"{before}{START}\n\n{headline_tables(results)}\n{END}{after}", "utf-8")
    return full


def plot(results: dict, folder: Path) -> None:
    """A bar for the ratio of each chosen row that times a peer."""
    from matplotlib.figure import Figure

    chosen = (headline(results, *choice) for choices in HEADLINES.values() for choice in choices)
    rows = [row for row in chosen if row and row.theirs and row.unit != "MiB"]
    if not rows:
        return
    ratios = [row.theirs / row.ours for row in rows]
    names = [f"{_short(row.work)}, against {row.peer}".replace("`", "") for row in rows]
    figure = Figure(figsize=(11, 0.8 + 0.33 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    colours = [FASTER_COLOUR if ratio >= 1 else SLOWER_COLOUR for ratio in ratios]
    bars = axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=3, fontsize=9)
    axes.set_yticks(range(len(rows)), [textwrap.fill(name, 75) for name in names])
    axes.set_xticks([], minor=True)
    axes.set(xticks=[], xlim=(min(*ratios, 1) / 1.6, max(*ratios, 1) * 1.6), ylim=(len(rows), -1))
    axes.axvline(1, color="black", linewidth=0.8)
    figure.suptitle("The peer's time over ours. Above 1, numbatex is faster.", fontsize=11)
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    figure.savefig(folder / "benchmarks.png", dpi=120)


def _short(work: str) -> str:
    """Without the description of a sweep's worst call, or the count of its losses."""
    return re.sub(r": .*| \(\d+ .*", "", work)


if __name__ == "__main__":
    measured = load(FIGURES)
    plot(measured, FIGURES)
    print(f"Wrote {save(measured, FIGURES)} and {PAGE}")
