"""Print the ratios in saved runs of perf/, keep their medians in docs/data/, and rewrite the pages that quote them."""

import argparse
from pathlib import Path

from pages.markdown import rewrite
from pages.perf_charts import draw_chart
from pages.perf_models import first_step_table, models_table
from pages.perf_peers import cpu_rows_table, gpu_rows_table, scans_table
from pages.perf_results import Results
from pages.perf_summaries import SUMMARIES, single_ops_line, summary_table
from pages.perf_tables import group_table, ratios_table

ROOT = Path(__file__).resolve().parents[1]
# The machines that the README and the performance page show. Every machine has a page of its own too.
FEATURED_GPU = "intel-xeon-emeraldrapids-avx-512-16-threads-with-nvidia-h200"
FEATURED_CPU = "amd-epyc-znver5-avx-512-2-threads"
IN_THE_README = ["llama_1b", "qwen3", "vae", "convnextv2_tiny", "bigvgan", "dac"]


def print_ratios(results: Results, goals: bool) -> None:
    for group, cases in results.groups.items():
        print(f"\n{results.titles[group]}\n\n{group_table(cases)}")
    print("\nAbove, a ratio is that contender's time over ours.")
    print(f"\n{results.hardware}\n\n{ratios_table(results, goals)}")


def keep(run: Results, root: Path) -> None:
    """Merge a run into its machine's file."""
    path = root / "docs" / "data" / f"perf-{run.stem}.json"
    results = Results.load(path) if path.exists() else Results(run.machine)
    results.update(run)
    path.parent.mkdir(exist_ok=True)
    results.save(path)


def featured(root: Path, gpu: str = FEATURED_GPU, cpu: str = FEATURED_CPU) -> Results:
    """The GPU's figures from one machine, and the CPU's from another."""
    of_gpu, of_cpu = (Results.load(root / "docs" / "data" / f"perf-{stem}.json") for stem in (gpu, cpu))
    groups = {name: cases for name, cases in of_gpu.groups.items() if name.startswith("gpu_")}
    groups |= {name: cases for name, cases in of_cpu.groups.items() if not name.startswith("gpu_")}
    return Results(of_cpu.machine | {"gpu": of_gpu.machine["gpu"]}, groups=groups)


def publish(root: Path, shown: Results) -> None:
    machines = [Results.load(path) for path in sorted(root.glob("docs/data/perf-*.json"))]
    folder = root / "docs" / "machines"
    folder.mkdir(exist_ok=True)
    for results in machines:
        write_machine_page(results, folder)
    links = [f"- [{results.hardware}](machines/{results.stem}.md)" for results in machines]
    rewrite(root / "docs" / "performance.md", "machines", "\n".join(links))

    for page, parts in generated_parts(shown).items():
        for marker, text in parts.items():
            rewrite(root / page, marker, text)


def generated_parts(results: Results) -> dict[str, dict[str, str]]:
    """For each page, the text that belongs at each of its markers."""
    return {
        "README.md": {
            "models": models_table(results, "gpu", IN_THE_README),
            "single-ops": single_ops_line(results),
        },
        "docs/performance.md": {
            "gpu-models": models_table(results, "gpu"),
            "cpu-models": models_table(results, "cpu"),
            "first-step": first_step_table(results),
            "gpu-rows": gpu_rows_table(results),
            "cpu-rows": cpu_rows_table(results),
            "scans": scans_table(results),
            **{marker: summary_table(rows, results) for marker, rows in SUMMARIES.items()},
        },
    }


def write_machine_page(results: Results, folder: Path) -> None:
    versions = ", ".join(f"{package} {version}" for package, version in results.machine["versions"].items())
    has_chart = draw_chart(results, folder / f"{results.stem}.png")
    paragraphs = [
        f"# {results.hardware}",
        "Every figure measured on this machine. `scripts/performance_page.py` writes this page. "
        "[Performance](../performance.md) gives the method, and [Benchmarks](../../perf/README.md) the terms.",
        f"Software: {versions}; Numba's `{results.machine['threading']}` threading layer.",
        *[f"![Speed beside the peers, op by op]({results.stem}.png)"] * has_chart,
        "## Summary",
        ratios_table(results),
        "## Every figure",
        "`ours` is a time. A ratio is that contender's time over ours, so above 1 is a win for numba_act.",
        *(f"### `{name}`\n\n{results.titles[name]}\n\n{group_table(cases)}" for name, cases in results.groups.items()),
    ]
    (folder / f"{results.stem}.md").write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="files written by --benchmark-json; repeats give medians")
    parser.add_argument("--print-only", action="store_true", help="change no file")
    parser.add_argument("--targets", action="store_true", help="print the project's own target beside each ratio")
    arguments = parser.parse_args()
    for path in arguments.runs:
        if not path.is_file() or not path.stat().st_size:
            parser.error(f"{path} holds no results: write it with `python -m pytest perf --benchmark-json={path}`")

    by_machine: dict[str, list[Results]] = {}
    for run in map(Results.from_run, arguments.runs):
        by_machine.setdefault(run.hardware, []).append(run)
    runs = [Results.middle_of(repeats) for repeats in by_machine.values()]
    for run in runs:
        print_ratios(run, arguments.targets)
    if not arguments.print_only:
        for run in runs:
            keep(run, ROOT)
        publish(ROOT, featured(ROOT))


if __name__ == "__main__":
    main()
