"""Bar charts of speed, op by op. Every bar is a ratio of two times from one run."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .perf_results import Case, Results

CONTENDERS = {
    "ours": ("numba_act", "#0b5cad"),
    "ours fast": ('numba_act, "fast"', "#7fb8ec"),
    "torch": ("PyTorch eager", "#e8833a"),
    "jax": ("JAX", "#8c8c8c"),
    "onnxruntime": ("ONNX Runtime", "#c9c9c9"),
}


class Panel(NamedTuple):
    title: str
    cases: dict[str, Case]
    baseline: str  # the contender whose speed counts as 1


def draw_chart(results: Results, path: Path) -> bool:
    """Draw the panels that there are results for, and say whether there were any."""
    panels = [
        _cpu(results, "cpu_peers", "float32 forward"),
        _cpu(results, "cpu_backward", "float32 backward"),
        _cpu(results, "cpu_dtypes", "bfloat16 forward", variant="bfloat16"),
        _gpu(results, "gpu_forward", "bfloat16", "forward"),
        _gpu(results, "gpu_backward", "bfloat16", "backward"),
    ]
    if measured := [panel for panel in panels if panel.cases]:
        _draw(measured, path)
    return bool(measured)


def _cpu(results: Results, group: str, work: str, variant: str = "") -> Panel:
    return Panel(f"CPU: {work}", _cases(results, group, variant, {"ours", "torch"}), "torch")


def _gpu(results: Results, group: str, dtype: str, direction: str) -> Panel:
    return Panel(f"GPU: {dtype} {direction}", _cases(results, group, dtype, {"ours", "torch", "copy"}), "copy")


def _cases(results: Results, group: str, variant: str, needed: set[str]) -> dict[str, Case]:
    cases = results.groups.get(group, {}).items()
    return {name.split()[0]: case for name, case in cases if name.partition(" ")[2] == variant and needed <= set(case)}


def _draw(panels: list[Panel], path: Path) -> None:
    figure = Figure(figsize=(9, 0.4 + 2.1 * len(panels)), layout="constrained")
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
        _draw_panel(axes, panel)
    bars = {bar.get_label(): bar for axes in figure.axes for bar in axes.containers}
    figure.legend(bars.values(), bars, loc="outside upper center", ncols=len(bars), frameon=False)
    figure.savefig(path, dpi=110)


def _draw_panel(axes: Axes, panel: Panel) -> None:
    shown = [who for who in CONTENDERS if any(who in case for case in panel.cases.values())]
    width = 0.8 / len(shown)
    for index, who in enumerate(shown):
        places = np.arange(len(panel.cases)) + (index - (len(shown) - 1) / 2) * width
        speeds = [case[panel.baseline] / case.get(who, np.nan) for case in panel.cases.values()]
        label, colour = CONTENDERS[who]
        bars = axes.bar(places, speeds, width, label=label, color=colour)
        if who == "ours":
            axes.bar_label(bars, fmt="{:.0%}" if panel.baseline == "copy" else "{:.1f}", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(panel.cases)), list(panel.cases))
    axes.set_ylabel("speed / memory limit" if panel.baseline == "copy" else "speed / PyTorch's")
    axes.set_title(panel.title, loc="left", fontsize=10)
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)
