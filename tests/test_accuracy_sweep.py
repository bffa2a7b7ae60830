"""scripts/sweep.py finds faults, says what it swept, and can be split and resumed."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest

import numba_act as na
from numba_act.testing._contract import PRECISIONS, Contract
from numba_act.testing._inputs import sample

STRIDE = 1_000_003


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    return importlib.import_module


@pytest.fixture
def sweep(script, tmp_path):
    """Runs a thin sweep of sigmoid, and gives its exit status and its records."""

    def run(file, *options):
        common = ["--ops", "sigmoid", "--precisions", "default", "--devices", "cpu", "--judge", "numpy"]
        status = script("sweep").main(
            [*common, f"--stride={STRIDE}", f"--results={tmp_path / file}", *map(str, options)]
        )
        return status, json.loads((tmp_path / file).read_text())

    return run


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
    assert "FAILED sigmoid value, cpu, default" in capsys.readouterr().out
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


@pytest.mark.parametrize("op", na.activations(), ids=lambda op: op.name)
def test_every_reference_compiles_for_the_gpu(script, op):
    from cuda.core import Program, ProgramOptions

    source = script("sweeping.judge_source").kernel_source(Contract(op.name, True, np.dtype(np.float32)), ["default"])
    assert b"judge" in Program(source, "c++", ProgramOptions(arch="sm_90")).compile("cubin").code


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
    on_host = np.array(judges.NumpyJudge(columns)(contracts, x))
    largest = np.finfo(np.float32).max  # the GPU keeps the worst error as a float32
    np.testing.assert_allclose(*(np.minimum(each[..., 0], largest) for each in (on_gpu, on_host)), rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(on_gpu[..., 2:], on_host[..., 2:])
