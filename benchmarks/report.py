"""The results as JSON, as the tables of the performance page and as a plot."""

import json
import textwrap
from pathlib import Path

from benchmarks.harness import Row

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
START, END = "<!-- The benchmarks write what follows. -->", "<!-- The benchmarks end here. -->"
OUR_COLOUR, PEER_COLOUR = "#1b7f5c", "#8a8f98"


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


def tables(results: dict) -> str:
    lines, heading, machine = [], None, None
    for name, result in _ordered(results).items():
        if (GROUPS[name], result["machine"]) != (heading, machine):
            lines += ["", f"### {GROUPS[name]}", ""]
            lines += [f"Measured on: {result['machine']}.", ""] * (result["machine"] != machine)
            lines += ["| Work | numbatex | Peer | Peer's figure | Ratio |", "|---|--:|---|--:|--:|"]
            heading, machine = GROUPS[name], result["machine"]
        rows = [cells(Row(**row)) for row in result["rows"]]
        rows += [
            [f"`{name}` {outcome}: {result[outcome]}", "", "", "", ""]
            for outcome in ("skipped", "failed")
            if outcome in result
        ]
        lines += [
            "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows
        ]
    return "\n".join(lines).strip() + "\n"


def save(results: dict, folder: Path) -> Path:
    """Returns the file with the tables. In the docs' own folder that is the performance page."""
    text = json.dumps(_ordered(results), indent=1, ensure_ascii=False, default=lambda v: v.item())
    (folder / "benchmarks.json").write_text(text + "\n", "utf-8")
    if folder.resolve().parent != PAGE.resolve().parent:
        (folder / "benchmarks.md").write_text(tables(json.loads(text)), "utf-8")
        return folder / "benchmarks.md"
    page = PAGE.read_text("utf-8")
    before, after = page.partition(START)[0], page.partition(END)[2]
    PAGE.write_text(f"{before}{START}\n\n{tables(json.loads(text))}\n{END}{after}", "utf-8")
    return PAGE


def plot(results: dict, folder: Path) -> None:
    """One panel for each row that asks for it."""
    from matplotlib.figure import Figure

    groups = [
        result for result in _ordered(results).values() if any(r["plotted"] for r in result["rows"])
    ]
    rows = [Row(**row) for result in groups for row in result["rows"] if row["plotted"]]
    if not rows:
        return
    lines = -(-len(rows) // 2)
    machines = "; ".join(sorted({result["machine"] for result in groups}))
    figure = Figure(figsize=(11, 0.5 + 0.95 * lines), layout="constrained")
    figure.suptitle(f"Milliseconds per call on {machines}. Shorter is faster.", fontsize=11)
    for number, row in enumerate(rows, 1):
        axes, times = figure.add_subplot(lines, 2, number), [row.ours, row.theirs or 0]
        names = ["numbatex", row.peer.replace("`", "")]
        axes.bar_label(
            axes.barh(names, times, color=[OUR_COLOUR, PEER_COLOUR]),
            fmt="%.3g",
            padding=3,
            fontsize=9,
        )
        title = textwrap.fill(row.work.replace("`", ""), 60)
        axes.set_title(title, loc="left", fontsize=9, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.15 * max(times)), ylim=(1.6, -0.6))
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    figure.savefig(folder / "benchmarks.png", dpi=130)
