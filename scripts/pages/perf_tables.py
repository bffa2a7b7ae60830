"""Markdown tables of a machine's results, padded so that they read well in a terminal too."""

from .perf_results import Case, Results
from .perf_targets import TARGETS, Target


def targets_table(results: Results) -> str:
    """Each target that was measured, beside its goal."""
    rows = [
        [target.title, _measured(target, results), *_verdict(target, results), _weakest(target, results)]
        for target in TARGETS
        if target.figures(results)
    ]
    return _table(["", "Measured", "Target", "", "Weakest case"], rows)


def headline_table(machines: list[Results]) -> str:
    """The headline ratios, with a column for each processor and each GPU."""
    tables = []
    for on_gpu in (False, True):
        targets = [target for target in TARGETS if target.headline and target.group.startswith("gpu") == on_gpu]
        measured = [results for results in machines if any(target.figures(results) for target in targets)]
        if measured:
            header = [results.machine["gpu"] if on_gpu else results.cpu for results in measured]
            rows = [[target.title, *(_measured(target, results) for results in measured)] for target in targets]
            tables.append(_table(["", *header], rows))
    return "\n\n".join(tables)


def group_table(cases: dict[str, Case]) -> str:
    """Every figure of a group. A case's first word picks its row and the others its columns."""
    rows: dict[str, dict[str, str]] = {}
    for name, case in cases.items():
        row, _, variant = name.partition(" ")
        cells = {f"{variant} {who}".strip(): _cell(who, case) for who in case}
        rows.setdefault(row, {}).update(cells)
    columns = list(dict.fromkeys(column for cells in sorted(rows.values(), key=len, reverse=True) for column in cells))
    return _table(["", *columns], [[row, *(cells.get(c, "") for c in columns)] for row, cells in rows.items()])


def _cell(who: str, case: Case) -> str:
    if who.endswith(")"):  # a note, which has its unit in its name
        return _number(case[who])
    if who == "ours" or "ours" not in case:
        return _duration(case[who])
    return f"{_number(case[who] / case['ours'])}x"


def _measured(target: Target, results: Results) -> str:
    return _number(target.measured(results)) + target.unit if target.figures(results) else ""


def _verdict(target: Target, results: Results) -> tuple[str, str]:
    if (goal := target.goal_on(results)) is None:
        return "", ""
    return f"{'≤' if target.at_most else '≥'} {goal:g}{target.unit}", "met" if target.met(results) else "**missed**"


def _weakest(target: Target, results: Results) -> str:
    figures = target.figures(results)
    if len(figures) == 1:
        return "" if target.where in figures else f"only {min(figures)}"
    name = (max if target.at_most else min)(figures, key=figures.__getitem__)
    figure = f": {_number(figures[name])}{target.unit}" if target.summary == "mean" else ""
    return f"{name}{figure} (of {len(figures)})"


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def _duration(seconds: float) -> str:
    unit, size = ("s", 1.0) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{_number(seconds / size)} {unit}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
