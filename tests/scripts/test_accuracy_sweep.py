"""scripts/sweep.py finds faults, says what it swept, and can be split and resumed. What it swept is today's code."""

import importlib
import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from fresh_process import copy_of_the_package
from fresh_process import run as run_in_fresh_process

import numba_act as na
from numba_act._runtime.processor import processor
from numba_act.testing._contract import PRECISIONS, Contract
from numba_act.testing._inputs import sample
from numba_act.testing._oracle import Oracle

ROOT = Path(__file__).parents[2]
STRIDE = 1_000_003
UPDATE_THE_PAGE = "python scripts/accuracy_page.py --only float32"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module


@pytest.fixture
def sweep(script, tmp_path):
    """Runs a thin sweep of hardsigmoid, and gives its exit status and its records."""

    def thin_sweep(file, *options):
        common = ["--ops", "hardsigmoid", "--precisions", "default", "--devices", "cpu", "--judge", "numpy"]
        status = script("sweep").main(
            [*common, f"--stride={STRIDE}", f"--results={tmp_path / file}", *map(str, options)]
        )
        return status, json.loads((tmp_path / file).read_text())

    return thin_sweep


def test_parts_merged_or_resumed_equal_the_whole(sweep, script, tmp_path):
    status, whole = sweep("whole")
    assert status == 0
    assert [(record["swept"], record["stride"]) for record in whole] == [([[0, 2**32]], STRIDE)] * 2
    assert script("sweeping.records").Record(**whole[0]).inputs == len(range(0, 2**32, STRIDE))

    assert sweep("first", "--part", 1, 2)[1][0]["swept"] == [[0, 2**31]]
    assert sweep("second", "--part", 2, 2)[1][0]["swept"] == [[2**31, 2**32]]
    assert sweep("merged", "--merge", tmp_path / "first", tmp_path / "second") == (0, whole)
    assert sweep("first", "--resume") == (0, whole)


def test_a_wrong_kernel_fails_and_is_counted_once(sweep, script, monkeypatch, capsys):
    monkeypatch.setattr(script("sweeping.judges"), "run", lambda contract, precision, dy, x: 2 * dy)
    sweep("results", "--part", 1, 2)
    status, records = sweep("results", "--resume")
    assert status == 1
    assert "FAILED hardsigmoid value, cpu, default" in capsys.readouterr().out
    x = np.arange(0, 2**32, STRIDE).astype(np.uint32).view(np.float32)
    assert records[0]["out_of_range"] == x.size
    assert records[0]["wrong_specials"] == np.count_nonzero(~np.isfinite(x))
    assert records[0]["worst_error"] == 2.0**150


def test_results_that_do_not_belong_together_are_refused(sweep, tmp_path):
    sweep("part", "--part", 1, 64)
    before = (tmp_path / "part").read_text()
    with pytest.raises(SystemExit, match="cannot add stride 5"):
        sweep("part", "--resume", "--stride", 5)
    with pytest.raises(SystemExit, match="overlap"):
        sweep("part", "--merge", tmp_path / "part", tmp_path / "part")
    assert (tmp_path / "part").read_text() == before


def test_the_published_sweep_is_of_the_present_formulas(script):
    records = script("sweeping.records")
    gaps = [f"{records.label_of(key)}: {why}" for key, why in records.gaps(records.load(records.RESULTS)).items()]
    if gaps:
        pytest.fail(
            f"{len(gaps)} results do not vouch for the present code, such as:\n  " + "\n  ".join(gaps[:10]) + "\n"
            f"Run `python scripts/sweep.py --stale` (with no GPU, add `--stride 4099`), then `{UPDATE_THE_PAGE}`."
        )


def test_the_page_shows_the_published_sweep(script):
    records = script("sweeping.records")
    section = script("pages.accuracy_tables").float32_section(records.load(records.RESULTS))
    is_shown = f"<!-- float32 -->\n{section}\n" in (ROOT / "docs" / "measured-errors.md").read_text("utf-8")
    assert is_shown, f"run `{UPDATE_THE_PAGE}`"


def test_an_edit_to_a_formula_is_noticed(sweep, tmp_path):
    sweep("results", "--ops", "faster_gelu", "hardsigmoid")
    report = f"""
        import sys
        from pathlib import Path

        sys.path.append({str(ROOT / "scripts")!r})
        from sweeping.records import gaps, label_of, load

        records = load(Path("results"))
        print([f"{{label_of(key)}}: {{why}}" for key, why in gaps(records).items() if key in records])
    """
    package = copy_of_the_package(tmp_path)
    assert run_in_fresh_process(report, root=tmp_path) == "[]"
    for source in package.rglob("*.py"):
        source.write_bytes(source.read_bytes().replace(b"1.702", b"1.70201"))
    changed = [f"faster_gelu {part}, cpu, default: the formula has changed" for part in ("value", "slope")]
    assert run_in_fresh_process(report, root=tmp_path) == str(changed)


def test_each_direction_precision_and_device_has_its_own_graph(script):
    graph_digest = script("sweeping.digests").graph_digest
    digests = [graph_digest("sigmoid", backward, "cpu", each) for backward in (False, True) for each in PRECISIONS]
    assert len({*digests, graph_digest("sigmoid", False, "cuda", "fast")}) == 7


def test_a_sweep_vouches_only_for_the_formula_that_this_processor_runs(sweep, script, tmp_path):
    records = sweep("results", "--ops", "tanh", "--precisions", "default", "high")[1]
    devices = {(record["precision"], record["device"]) for record in records}
    assert devices == {("default", "avx512" if processor().avx512 else "cpu"), ("high", "cpu")}
    page = script("pages.accuracy_tables").float32_section(script("sweeping.records").load(tmp_path / "results"))
    (unswept,) = (line for line in page.splitlines() if line.startswith("**Not swept on AVX-512**"))
    assert "`gelu`" in unswept and "`relu`" not in unswept and ("`tanh`" in unswept) != processor().avx512


def test_only_a_gpus_record_may_be_missing(sweep, script, tmp_path):
    value, slope = sweep("results")[1]
    unfinished, outdated = value | {"swept": [[0, 2**24]]}, value | {"device": "cuda", "digest": "earlier"}
    del slope["digest"]
    (tmp_path / "results").write_text(json.dumps([unfinished, slope, outdated]))
    records = script("sweeping.records")
    gaps = records.gaps(records.load(tmp_path / "results"))
    assert gaps.pop(("hardsigmoid", False, "cpu", "default")) == "unfinished"
    assert gaps.pop(("hardsigmoid", True, "cpu", "default")) == "no digest"
    assert gaps.pop(("hardsigmoid", False, "cuda", "default")) == "the formula has changed"
    assert {(device, why) for (_, _, device, _), why in gaps.items()} == {("cpu", "not swept")}


@pytest.mark.parametrize("digest", ["earlier", None])
def test_results_of_different_formulas_are_not_mixed(sweep, tmp_path, digest):
    before = json.dumps([record | {"digest": digest} for record in sweep("first", "--part", 1, 64)[1]])
    (tmp_path / "first").write_text(before)
    sweep("second", "--part", 2, 64)
    for options in (["--resume"], ["--merge", tmp_path / "first", tmp_path / "second"]):
        with pytest.raises(SystemExit, match="cannot add results for the formula"):
            sweep("first", *options)
    assert (tmp_path / "first").read_text() == before
    assert {record["digest"] for record in sweep("copy", "--merge", tmp_path / "first")[1]} == {digest}


@pytest.mark.parametrize(
    "flaw", [{"digest": "earlier"}, {"digest": None}, {"swept": [[0, 2**24]]}, {"stride": STRIDE + 2}, None], ids=str
)
def test_stale_redoes_only_what_needs_it(sweep, tmp_path, flaw):
    """The flawed record shares its reference with one that is in order, and that was swept on every input."""
    both = ["--precisions", "default", "high"]
    first, *others = sweep("results", *both)[1]
    others = [record | {"stride": 1, "hardware": "another"} for record in others]
    flawed = [first | {"worst_error": 99.0} | flaw] if flaw else []
    (tmp_path / "results").write_text(json.dumps(flawed + others))
    assert sweep("results", "--stale", *both) == (0, [first, *others])


def test_stale_with_resume_finishes_what_is_current_and_restarts_the_rest(sweep, tmp_path):
    whole = sweep("whole")[1]
    value, slope = (record | {"worst_error": 3.99} for record in sweep("half", "--part", 1, 2)[1])
    (tmp_path / "half").write_text(json.dumps([value, slope | {"digest": "earlier"}]))
    value, slope = sweep("half", "--stale", "--resume")[1]
    assert (value["worst_error"], value["swept"], slope) == (3.99, [[0, 2**32]], whole[1])


def test_a_run_with_no_gpu_withdraws_outdated_gpu_records_and_the_page_says_so(sweep, script, tmp_path):
    value, slope = sweep("results", "--precisions", "high")[1]
    digest = script("sweeping.digests").graph_digest("hardsigmoid", False, "cuda", "high")
    current = value | {"device": "cuda", "stride": 1, "digest": digest}
    outdated, of_no_op = slope | {"device": "cuda", "stride": 1, "digest": "earlier"}, value | {"op": "removed"}
    (tmp_path / "results").write_text(json.dumps([value, slope, current, outdated, of_no_op]))
    assert sweep("results", "--stale", "--precisions", "high") == (0, [value, current, slope])

    sweep("results", "--stale", "--precisions", *PRECISIONS)
    page = script("pages.accuracy_tables").float32_section(script("sweeping.records").load(tmp_path / "results"))
    assert "**Only sampled (†) on the CPU**, so some float32 bounds are not proven there for `hardsigmoid`." in page
    assert "**Not swept on the GPU**" in page
    _, slopes = (line for line in page.splitlines() if line.startswith("| `hardsigmoid`"))
    assert slopes.endswith("† | not swept | not swept | not swept |")


@pytest.mark.parametrize("op", na.activations(), ids=lambda op: op.name)
def test_every_reference_compiles_for_the_gpu(script, op):
    from cuda.core import Program, ProgramOptions

    source = script("sweeping.judge_source").kernel_source(Contract(op.name, True, np.dtype(np.float32)), ["default"])
    assert b"judge" in Program(source, "c++", ProgramOptions(arch="sm_90")).compile("cubin").code


@pytest.mark.parametrize(("name", "backward"), [("snake", True), ("xielu", False), ("log", False), ("relu", False)])
def test_numba_judges_as_numpy_does(script, name, backward):
    """On the op's own results, on slightly wrong ones, and on nonsense."""
    contract = Contract(name, backward, np.dtype(np.float32))
    x = sample(contract.dtype, 2**14)
    compiled, plain = script("sweeping.compiled_oracle").CompiledOracle(contract, x), Oracle(contract, x)
    right = script("sweeping.judges").run(contract, "default", np.ones_like(x), x)
    for result, precision in product(
        [right, (right.view(np.uint32) ^ 0x3000).view(np.float32), -x], ["default", "fast"]
    ):
        (error, *faults), (expected, *expected_faults) = (each.judge(result, precision) for each in (compiled, plain))
        np.testing.assert_allclose(error, expected, rtol=1e-9, atol=1e-6)
        np.testing.assert_array_equal(faults, expected_faults)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "kernel"),
    [("gelu", "gelu"), ("tanhshrink", "tanhshrink"), ("exp", "exp"), ("log", "sqrt"), ("relu", "identity")],
)
def test_the_gpu_judges_as_numpy_does(script, monkeypatch, name, kernel):
    """On good kernels, and on the kernels of another op."""
    pytest.importorskip("cupy")
    judges, float32 = script("sweeping.judges"), np.dtype(np.float32)
    run = judges.run
    monkeypatch.setattr(judges, "run", lambda contract, *rest: run(Contract(kernel, contract.backward, float32), *rest))
    columns = [judges.Column(device, precision) for device in ("cpu", "cuda") for precision in PRECISIONS]
    contracts, x = [Contract(name, backward, float32) for backward in (False, True)], sample(float32, 2**19)
    on_gpu = np.array(judges.CupyJudge(columns, x.size)(contracts, x))
    on_host = np.array(judges.HostJudge(columns)(contracts, x))
    largest = np.finfo(np.float32).max  # the GPU keeps the worst error as a float32
    np.testing.assert_allclose(*(np.minimum(each[..., 0], largest) for each in (on_gpu, on_host)), rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(on_gpu[..., 2:], on_host[..., 2:])
