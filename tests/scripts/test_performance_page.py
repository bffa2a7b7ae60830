"""The arithmetic behind the performance page, on made-up timings."""

import json
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "scripts"))

from pages.perf_peers import SCANS  # noqa: E402
from pages.perf_results import Results  # noqa: E402
from pages.perf_summaries import SUMMARIES, Row, summary_table  # noqa: E402
from pages.perf_tables import group_table, ratios_table  # noqa: E402
from pages.perf_targets import TARGETS, Target, by_isa, ceiling, linear_growth, of_limit, slowdown  # noqa: E402
from performance_page import featured, generated_parts, keep, publish  # noqa: E402

ABACUS = "abacus-9-avx2-2-threads"
PEERS = {"gelu": {"ours": 1, "torch": 8, "jax": 2}, "gelu_tanh": {"ours": 2, "torch": 1, "jax": 3}}


@pytest.fixture
def run(tmp_path):
    """Writes medians in pytest-benchmark's format and reads them back."""

    def run(group, cases, isa="AVX2", notes=None, cpu="Abacus(R) 9"):
        machine = {"cpu": cpu, "isa": isa, "threads": 2, "threading": "omp", "gpu": None, "versions": {}}
        benchmarks = [
            {
                "group": group,
                "extra_info": {"title": "Made up.", "case": name, "who": who, "notes": (notes or {}).get(name, {})},
                "stats": {"median": median, "mean": 99},
            }
            for name, case in cases.items()
            for who, median in case.items()
        ]
        path = tmp_path / "run.json"
        path.write_text(json.dumps({"machine_info": {"summary": machine}, "benchmarks": benchmarks}))
        return Results.from_run(path)

    return run


@pytest.mark.parametrize(
    ("target", "figure", "met"),
    [
        (Target("geometric mean", "g", 1.9), 2, True),
        (Target("worst op", "g", 0.9, summary="worst"), 0.5, False),
        (Target("fastest peer, op by op", "g", 1.3, of=("torch", "jax", "not installed")), 1, False),
        (Target("whole words choose cases", "g", 8.1, where="gelu|silu"), 8, False),
        (Target("only reported", "g"), 2, None),
        (slowdown("worst is largest", "g", 2.5, "jax"), 2, True),
        (slowdown("worst is largest", "g", 1.6, "jax"), 2, False),
        (ceiling("not a ratio", "g", 1.5, "", "ours", " s"), 2, False),
    ],
)
def test_a_target_sums_up_its_cases(run, target, figure, met):
    results = run("g", PEERS)
    assert target.measured(results) == pytest.approx(figure)
    assert target.met(results) is met


def test_the_memory_limit_is_a_share_of_the_copys_speed(run):
    results = run("g", {"relu float32": {"ours": 5, "copy": 4}, "relu float16": {"ours": 9, "copy": 1}})
    assert of_limit("", "g", 95, "float32").measured(results) == pytest.approx(80)


def test_growth_is_judged_from_notes(run):
    notes = {"2^24": {"time per element (ps)": 100}, "2^28": {"time per element (ps)": 125}}
    results = run("g", {"2^24": {"ours": 1}, "2^28": {"ours": 20}}, notes=notes)
    assert linear_growth("", "g").measured(results) == pytest.approx(1.25)


@pytest.mark.parametrize(("isa", "met"), [("AVX2", False), ("AVX-512", True), ("aarch64", None)])
def test_the_goal_follows_the_vector_isa(run, isa, met):
    assert Target("", "g", by_isa(3, 1.7)).met(run("g", PEERS, isa)) is met


def test_tables_show_losses_and_leave_out_what_was_not_measured(run):
    results = run("cpu_peers", PEERS)
    eager, fastest, *_ = (line.replace(" ", "") for line in ratios_table(results, goals=True).splitlines()[2:])
    assert eager.endswith("|2.00x|gelu_tanh:0.50x(of2)|≥3x|**missed**|")
    assert "|1.00x|gelu_tanh:0.50x(of2)|≥1.3x|**missed**|" in fastest
    assert "|gelu_tanh|2.00s|0.50x|1.50x|" in group_table(results.groups["cpu_peers"]).replace(" ", "")


def test_a_group_that_would_be_too_wide_gets_a_row_for_each_case():
    cases = {f"norm {length}": {"ours": 1, "torch": length} for length in range(1, 8)}
    header, _, *lines = group_table(cases).replace(" ", "").split()
    assert header == "||ours|torch|"
    assert len(lines) == 7 and lines[-1] == "|norm7|1.00s|7.00x|"


def test_a_summary_names_each_ops_fastest_peer(run):
    rows = [Row(op, f"cpu_peers: {op}", f"gpu_forward: {op}", ("torch", "jax")) for op in [*PEERS, "silu"]]
    header, _, *lines = summary_table(rows, run("cpu_peers", PEERS)).replace(" ", "").split()
    assert header == "||Abacus9,AVX2,2threads|"
    assert lines == ["|gelu|2.00xJAX|", "|gelu_tanh|0.50xPyTorch|"]


def test_a_second_peer_stands_in_brackets_where_it_was_measured(run):
    results = run("g", PEERS | {"silu": {"ours": 1, "torch": 4}})
    rows = [Row(op, f"g: {op}", "", beside="jax") for op in ("gelu", "silu")]
    assert summary_table(rows, results).replace(" ", "").split()[2:] == ["|gelu|8.00x(2.00x)|", "|silu|4.00x|"]


@pytest.fixture
def pages(tmp_path):
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs" / "performance.md", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)


def test_only_the_featured_machines_reach_the_readme_and_the_page(pages, tmp_path):
    for gpu, stock in {"Loom": 3, "Mill": 7}.items():
        machine = {"cpu": "Abacus 9", "isa": "AVX2", "threads": 2, "threading": "omp", "gpu": gpu, "versions": {}}
        groups = {
            "gpu_fuse": {"dac training": {"ours": 2, "torch": stock}},
            "cpu_fuse": {"dac training": {"ours": 4, "torch": stock}},
        }
        keep(Results(machine, dict.fromkeys(groups, "Made up."), groups), tmp_path)
    publish(tmp_path, featured(tmp_path, gpu=f"{ABACUS}-with-loom", cpu=f"{ABACUS}-with-mill"))

    readme, page = ((tmp_path / name).read_text("utf-8") for name in ("README.md", "docs/performance.md"))
    assert "1.50x" in readme and "1.75x" not in readme and "3.50x" not in readme
    assert "1.50x" in page and "1.75x" in page and "0.75x" not in page and "3.50x" not in page
    assert f"(machines/{ABACUS}-with-mill.md)" in page
    assert "3.50x" in (tmp_path / "docs" / "machines" / f"{ABACUS}-with-mill.md").read_text("utf-8")


def test_the_pages_show_the_published_figures():
    for name, parts in generated_parts(featured(ROOT)).items():
        page = (ROOT / name).read_text("utf-8")
        stale = [marker for marker, text in parts.items() if f"<!-- {marker} -->\n{text}\n<!--" not in page]
        assert stale == [], "run scripts/performance_page.py"


def test_a_partial_run_replaces_whole_cases_and_reaches_the_pages(run, pages, tmp_path):
    keep(run("cpu_peers", PEERS), tmp_path)
    later = {"gelu": {"ours": 1, "torch": 18}}
    keep(run("cpu_peers", later), tmp_path)
    publish(tmp_path, featured(tmp_path, ABACUS, ABACUS))

    [saved] = tmp_path.glob("docs/data/*")
    assert Results.load(saved).groups["cpu_peers"] == PEERS | later
    readme = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert "-->\n0.50x to 18.0x on the CPU (Abacus 9, AVX2, 2 threads).\n<!--" in readme
    assert "18.0x PyTorch" in (tmp_path / "docs" / "performance.md").read_text(encoding="utf-8")
    page = (tmp_path / "docs" / "machines" / "abacus-9-avx2-2-threads.md").read_text(encoding="utf-8")
    assert "3.00x" in page and "18.0x" in page and "missed" not in page and "Target" not in page
    assert (tmp_path / "docs" / "machines" / "abacus-9-avx2-2-threads.png").exists()


def test_every_target_and_summary_has_a_benchmark():
    suite = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("perf/test_*.py"))
    groups = {case.split(":")[0] for rows in SUMMARIES.values() for row in rows for case in (row.cpu, row.gpu)}
    groups |= {f"{device}_{case.split(':')[0]}" for device in ("cpu", "gpu") for case in SCANS}
    groups |= {"gpu_first_step"}
    groups |= {target.group for target in TARGETS}
    assert [group for group in groups if f"def test_{group}(" not in suite] == []


def test_repeated_runs_give_each_figure_its_median():
    runs = [Results({}, {}, {"group": {"case": {"ours": a, "torch": b}}}) for a, b in [(1, 9), (7, 4), (2, 5)]]
    runs.append(Results({}, {}, {"other": {"case": {"ours": 3}}}))
    assert Results.middle_of(runs).groups == {
        "group": {"case": {"ours": 2, "torch": 5}},
        "other": {"case": {"ours": 3}},
    }
