"""The results as JSON, as the docs' table and as a plot."""

import json
import textwrap
from pathlib import Path

from benchmarks.harness import Row

#: Each group's module, and the heading that its rows go under.
GROUPS = {
    "rotation": "Against CuPy and PyTorch",
    "interp": "Against CuPy and PyTorch",
    "adjoint": "Adjoints",
    "calls": "Small calls",
    "radon": "Against the hardware's peak and kernels without textures",
    "fdk": "Against the hardware's peak and kernels without textures",
    "rendering": "Against the hardware's peak and kernels without textures",
    "stencil": "Where a texture does not pay",
    "cpp": "Against the same kernel in CUDA C++",
    "mlir": "The same under numba-cuda-mlir",
    "accuracy": "Accuracy: the largest difference from SciPy in float64, on noise from 0 to 1",
    "host": "Host calls",
    "conversions": "Host calls",
    "host_memory": "Memory",
    "overheads": "Overheads",
}
VERDICTS = {True: "met", False: "missed", None: ""}
COLOURS = {"numbatex": "#1b7f5c", "numbatex, with the copy": "#9ad1bb"}
PEER_COLOUR = "#8a8f98"


def plain(row: Row) -> str:
    verdict = " ".join(filter(None, (row.target, VERDICTS[row.met])))
    text = f"{row.work}: {row.figure}" + (f" [{verdict}]" if verdict else "")
    return text.replace("**", "").replace("`", "")


def load(folder: Path) -> dict:
    path = folder / "benchmarks.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def _ordered(results: dict) -> dict:
    return {name: results[name] for name in GROUPS if name in results}


def _gpus(results: dict) -> list[str]:
    return sorted({result["gpu"] for result in results.values()})


def table(results: dict) -> str:
    results, heading = _ordered(results), None
    gpus = _gpus(results)
    lines = [
        "% Written by `python -m benchmarks`. Do not edit.",
        "",
        f"Measured on: {'; '.join(gpus)}.",
    ]
    for name, result in results.items():
        if GROUPS[name] != heading:
            heading = GROUPS[name]
            lines += ["", f"**{heading}**", "", "| Work | Figure | Target | |", "|---|---|---|---|"]
        rows = [Row(**row) for row in result["rows"]]
        rows += [
            Row(f"`{name}`", f"{outcome.capitalize()}: {result[outcome]}")
            for outcome in ("skipped", "failed")
            if outcome in result
        ]
        where = f" ({result['gpu']})" if len(gpus) > 1 else ""
        for row in rows:
            cells = row.work + where, row.figure, row.target, VERDICTS[row.met]
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def save(results: dict, folder: Path) -> None:
    # A comparison of NumPy numbers gives NumPy's own bool.
    text = json.dumps(_ordered(results), indent=1, ensure_ascii=False, default=lambda v: v.item())
    (folder / "benchmarks.json").write_text(text + "\n", "utf-8")
    (folder / "benchmarks.md").write_text(table(json.loads(text)), "utf-8")


def plot(results: dict, folder: Path) -> None:
    """One panel for each piece of work that has bars."""
    from matplotlib.figure import Figure

    panels: dict[str, dict[str, float]] = {}
    for result in _ordered(results).values():
        for row in result["rows"]:
            for name, milliseconds in row["bars"].items():
                panels.setdefault(row["work"].replace("`", ""), {}).setdefault(name, milliseconds)
    if not panels:
        return
    lines = -(-len(panels) // 2)
    figure = Figure(figsize=(11, 0.5 + 1.5 * lines), layout="constrained")
    figure.suptitle(f"Milliseconds on {'; '.join(_gpus(results))}. Shorter is faster.", fontsize=11)
    for number, (work, bars) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, 2, number)
        colours = [COLOURS.get(name, PEER_COLOUR) for name in bars]
        drawn = axes.barh(list(bars), list(bars.values()), color=colours)
        axes.bar_label(drawn, fmt="%.3g", padding=3, fontsize=9)
        axes.set_title(textwrap.fill(work, 48), loc="left", fontsize=9, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.15 * max(bars.values())), ylim=(3.5, -0.5))
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    figure.savefig(folder / "benchmarks.png", dpi=130)
