"""Opening the files of a released format, each in a process that has not imported numba_act, as a user's would be."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from fresh_process import run

# The stored result and today's may each be 8 ULP from the exact one. Where terms cancel, that is a ULP of 1.
TOLERANCE = 16 * float(np.finfo(np.float32).eps)

PRELUDE = """
import json, pickle, sys
from pathlib import Path

FOLDER = Path({folder!r})
EXPECTED = json.loads((FOLDER / "expected.json").read_text())

def load(name):
    return pickle.loads((FOLDER / name).read_bytes())

def listed(results):
    return [result.tolist() for result in (results if isinstance(results, tuple) else [results])]

def repeat(target, call, arrays):
    inputs = [arrays[name] for name in call["inputs"]]
    keywords = {{name: arrays.get(value, value) for name, value in call["keywords"].items()}}
    return listed(getattr(target, call["method"])(*inputs, **keywords))

assert "numba_act" not in sys.modules
"""
NUMPY_INPUTS = """
import numpy as np
arrays = {name: np.array(values, np.float32) for name, values in EXPECTED["inputs"].items()}
"""
TORCH_INPUTS = """
import torch
arrays = {name: torch.tensor(values) for name, values in EXPECTED["inputs"].items()}
"""


def assert_close(results, expected, name, tolerance=TOLERANCE):
    for result, stored in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, stored, rtol=tolerance, atol=tolerance, err_msg=name, strict=True)


def need_a_reader_of_programs():
    pytest.importorskip("torch", minversion="2.13", reason="PyTorch need not read a later version's programs")


class Format:
    def __init__(self, folder: Path):
        self.folder = folder
        self.expected = json.loads((folder / "expected.json").read_text())
        self.notebook = (folder / "notebook.py").read_text()

    def printed_by(self, *parts):
        return json.loads(run(PRELUDE.format(folder=str(self.folder)), *parts))

    def assert_pickles_give_the_same_results(self, folder):
        if folder in ("onnx", "torch"):
            pytest.importorskip(folder)
        if folder == "notebook" and sys.version_info[:2] != (3, 11):
            pytest.skip("these pickles hold the bytecode of Python 3.11")
        names = [name for name in self.expected if name.startswith(f"{folder}/")]
        repeated = f"[[repeat(load(name), call, arrays) for call in EXPECTED[name]] for name in {names}]"
        found = self.printed_by(TORCH_INPUTS if folder == "torch" else NUMPY_INPUTS, f"print(json.dumps({repeated}))")
        assert names
        for name, results_of_calls in zip(names, found, strict=True):
            for results, call in zip(results_of_calls, self.expected[name], strict=True):
                assert_close(results, call["results"], name)

    def run_program(self, name, definitions=""):
        """The operators that it names, and its results."""
        need_a_reader_of_programs()
        script = f"""
            import numba_act.torch

            program = torch.export.load(FOLDER / {name!r})
            targets = [str(node.target) for node in program.graph.nodes]
            operators = [target for target in targets if target.startswith("numba_act.")]
            print(json.dumps([operators, listed(tuple(program.module()(*arrays.values())))]))
        """
        return self.printed_by(TORCH_INPUTS, definitions, script)
