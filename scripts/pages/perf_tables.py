"""Markdown tables of a machine's results."""

from collections.abc import Callable

from .markdown import table
from .perf_results import Case, Results
from .perf_targets import TARGETS, Target

MOST_COLUMNS = 12


def ratios_table(results: Results, goals: bool = False) -> str:
    """Each figure that sums up a group. Goals are for those who work on the kernels, and stay out of the manual."""
    rows = [
        [target.title, _measured(target, results), _weakest(target, results), *_verdict(target, results) * goals]
        for target in TARGETS
        if target.figures(results)
    ]
    return table(["", "Measured", "Weakest case", *["Target", ""] * goals], rows)


def group_table(cases: dict[str, Case]) -> str:
    """Every figure of a group. A case's first word picks its row and the others its columns, if those are few."""
    rows: dict[str, dict[str, str]] = {}
    for name, case in cases.items():
        row, _, variant = name.partition(" ")
        cells = {f"{variant} {who}".strip(): _cell(who, case) for who in case}
        rows.setdefault(row, {}).update(cells)
    if len(_columns(rows)) > MOST_COLUMNS:
        rows = {name: {who: _cell(who, case) for who in case} for name, case in cases.items()}
    columns = _columns(rows)
    return table(["", *columns], [[row, *(cells.get(c, "") for c in columns)] for row, cells in rows.items()])


def _columns(rows: dict[str, dict[str, str]]) -> list[str]:
    fullest_first = sorted(rows.values(), key=len, reverse=True)
    return list(dict.fromkeys(column for cells in fullest_first for column in cells))


def _cell(who: str, case: Case) -> str:
    if who.endswith(")"):  # a note, which has its unit in its name
        return number(case[who])
    if who == "ours" or "ours" not in case:
        return _duration(case[who])
    return times(case[who] / case["ours"])


def _measured(target: Target, results: Results) -> str:
    return number(target.measured(results)) + target.unit


def _verdict(target: Target, results: Results) -> tuple[str, str]:
    if (goal := target.goal_on(results)) is None:
        return "", ""
    return f"{'≤' if target.at_most else '≥'} {goal:g}{target.unit}", "met" if target.met(results) else "**missed**"


def _weakest(target: Target, results: Results) -> str:
    figures = target.figures(results)
    if len(figures) == 1:
        return "" if target.where in figures else f"only {min(figures)}"
    name = (max if target.at_most else min)(figures, key=figures.__getitem__)
    figure = f": {number(figures[name])}{target.unit}" if target.summary == "mean" else ""
    return f"{name}{figure} (of {len(figures)})"


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def times(ratio: float) -> str:
    return f"{number(ratio)}x"


def span(figures: list[float], show: Callable[[float], str] = times) -> str:
    """From the least to the greatest, or just one if they look alike."""
    if not figures:
        return ""
    least, greatest = show(min(figures)), show(max(figures))
    return least if least == greatest else f"{least} to {greatest}"


def _duration(seconds: float) -> str:
    unit, size = ("s", 1.0) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{number(seconds / size)} {unit}"
