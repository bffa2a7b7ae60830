"""Every op keeps the accuracy contract at its default parameters."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import numba_act as na
from numba_act.testing._contract import DTYPES, PRECISIONS, Contract
from numba_act.testing._inputs import sample
from numba_act.testing._oracle import Oracle
from numba_act.testing._references import REFERENCES

SWEEP = Path(__file__).parents[2] / "docs" / "data" / "sweep.json"
FLOAT32 = np.dtype(np.float32)

each_op = pytest.mark.parametrize("op", na.activations(), ids=lambda op: op.name)
each_direction = pytest.mark.parametrize("backward", [False, True], ids=["value", "slope"])
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def run(device, contract, x, precision):
    op = na.get(contract.name)
    if contract.backward:
        return device.call(op.backward, np.ones_like(x), x, precision=precision, **contract.parameters)
    return device.call(op, x, precision=precision, **contract.parameters)


def faults(contract, precision, x, result, verdict):
    """A line for each rule that was broken, with its worst input."""
    excess = np.where(verdict.error > contract.bound(precision), verdict.error, 0)
    rules = {
        f"error up to {verdict.error.max():.4g}, over the bound {contract.bound(precision)}": excess,
        "wrong special value": verdict.wrong_special,
        "outside the simple bounds": verdict.out_of_range,
    }
    return [
        f"{precision}: {rule}, on {np.count_nonzero(broken)} inputs: "
        f"{float(x[broken.argmax()])!r} gave {float(result[broken.argmax()])!r}"
        for rule, broken in rules.items()
        if broken.any()
    ]


def assert_keeps(contract, device, x):
    oracle, found = Oracle(contract, x), []
    for precision in PRECISIONS:
        result = run(device, contract, x, precision)
        assert result.dtype == x.dtype
        found += faults(contract, precision, x, result, oracle.judge(result, precision))
    assert not found, "\n".join(found)


def test_ops_and_references_pair_up():
    assert sorted(op.name for op in na.activations()) == sorted(REFERENCES)


@each_op
def test_defaults_are_those_of_the_reference(op):
    parameters = inspect.signature(op).parameters.values()
    defaults = [(each.name, each.default) for each in parameters if isinstance(each.default, int | float)]
    assert defaults == list(REFERENCES[op.name].defaults.items())


@each_dtype
@each_direction
@each_op
def test_error_special_values_and_simple_bounds(device, op, backward, dtype):
    """Every 16-bit input; for wider types a seeded sample with the special values, the kinks and the tails."""
    x = sample(dtype, 2**10 if dtype == np.float64 else 2**18)
    assert_keeps(Contract(op.name, backward, dtype), device, x)


@pytest.fixture(scope="module")
def sweep():
    return json.loads(SWEEP.read_text())


@each_direction
@each_op
def test_worst_inputs_of_the_sweep(device, sweep, op, backward):
    records = [record for record in sweep if (record["op"], record["backward"]) == (op.name, backward)]
    assert {record["precision"] for record in records} == set(PRECISIONS), "run scripts/sweep.py for this op"
    x = np.array([record["worst_input"] for record in records], FLOAT32)
    assert_keeps(Contract(op.name, backward, FLOAT32), device, x)


def test_the_published_sweep_found_no_fault(sweep):
    assert sweep
    for record in sweep:
        assert record["worst_error"] <= Contract(record["op"], record["backward"], FLOAT32).bound(record["precision"])
        assert record["wrong_specials"] == record["out_of_range"] == 0, record
