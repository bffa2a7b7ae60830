"""Print the ratios in saved runs of perf/, keep their medians in docs/data/, and rewrite the pages that quote them."""

import argparse
from pathlib import Path

from pages.markdown import rewrite
from pages.perf_charts import draw_charts
from pages.perf_results import Results
from pages.perf_tables import group_table, headline_table, targets_table

ROOT = Path(__file__).resolve().parents[1]


def print_ratios(results: Results) -> None:
    for group, cases in results.groups.items():
        print(f"\n{results.titles[group]}\n\n{group_table(cases)}")
    print("\nAbove, a ratio is that contender's time over ours.")
    print(f"\n{results.hardware}\n\n{targets_table(results)}")


def keep(run: Results, root: Path) -> None:
    """Merge a run into its machine's file."""
    path = root / "docs" / "data" / run.file_name
    results = Results.load(path) if path.exists() else Results(run.machine)
    results.update(run)
    path.parent.mkdir(exist_ok=True)
    results.save(path)


def publish(root: Path) -> None:
    machines = [Results.load(path) for path in sorted(root.glob("docs/data/perf-*.json"))]
    page, images = root / "docs" / "performance.md", root / "docs" / "images"
    images.mkdir(exist_ok=True)
    at_full_speed = [results for results in machines if "held back" not in results.cpu]
    charts = draw_charts(at_full_speed, images)
    rewrite(page, "charts", "\n\n".join(f"![{description}](images/{name})" for name, description in charts.items()))
    rewrite(page, "results", "\n\n".join(map(machine_section, machines)))
    rewrite(root / "README.md", "headline", headline_table(at_full_speed))


def machine_section(results: Results) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in results.machine["versions"].items())
    details = [
        f"<details><summary><code>{group}</code></summary>\n\n{results.titles[group]}\n\n{group_table(cases)}\n\n</details>"
        for group, cases in results.groups.items()
    ]
    software = f"{versions}; Numba's `{results.machine['threading']}` threading layer."
    return "\n\n".join([f"### {results.hardware}", software, targets_table(results), *details])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="files written by --benchmark-json; repeats give medians")
    parser.add_argument("--print-only", action="store_true", help="change no file")
    arguments = parser.parse_args()
    for path in arguments.runs:
        if not path.is_file() or not path.stat().st_size:
            parser.error(f"{path} holds no results: write it with `python -m pytest perf --benchmark-json={path}`")

    by_machine: dict[str, list[Results]] = {}
    for run in map(Results.from_run, arguments.runs):
        by_machine.setdefault(run.hardware, []).append(run)
    runs = [Results.middle_of(repeats) for repeats in by_machine.values()]
    for run in runs:
        print_ratios(run)
    if not arguments.print_only:
        for run in runs:
            keep(run, ROOT)
        publish(ROOT)


if __name__ == "__main__":
    main()
