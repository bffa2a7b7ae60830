"""Keeps the generated parts of the Markdown pages up to date."""

from itertools import compress
from pathlib import Path

NOTHING_MEASURED = "Not measured on this machine."


def rewrite(path: Path, marker: str, text: str) -> None:
    """Replace whatever stands between `<!-- marker -->` and `<!-- /marker -->` in the page at `path`."""
    opening, closing = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    before, _, rest = path.read_text(encoding="utf-8").partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise ValueError(f"{path} has no place for generated text: add {opening} and then {closing} to it")
    path.write_text(f"{before}{opening}\n{text.strip()}\n{closing}{after}", encoding="utf-8")


def table(header: list[str], rows: list[list[str]]) -> str:
    """Padded, so that it reads well in a terminal too."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def table_of_figures(header: list[str], rows: list[list[str]], labels: int = 1) -> str:
    """A table without the rows and columns that hold no figure. The first `labels` cells of a row only name it."""
    measured = [row for row in rows if any(row[labels:])]
    if not measured:
        return NOTHING_MEASURED
    filled = [any(column) for column in zip(*measured, strict=True)]
    return table(list(compress(header, filled)), [list(compress(row, filled)) for row in measured])
