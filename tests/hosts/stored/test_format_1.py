"""Files written by the release 0.1.0 still open, and give the results that they gave then."""

from pathlib import Path

import pytest
from stored_files import TOLERANCE, TORCH_INPUTS, Format, assert_close, need_a_reader_of_programs

STORED = Format(Path(__file__).parent / "format_1")
EXPECTED, printed_by, run_program = STORED.expected, STORED.printed_by, STORED.run_program
OPERATORS = """forward backward from_output biased biased_backward biased_from_output gate gate_backward packed
    packed_backward glu glu_backward prelu prelu_backward softmax softmax_backward log_softmax log_softmax_backward"""


@pytest.mark.parametrize("folder", ["ops", "notebook", "miopen", "cann", "onnx", "torch"])
def test_pickled_objects_give_the_same_results(folder):
    STORED.assert_pickles_give_the_same_results(folder)


PUBLIC_NAMES = {
    "numba_act": {
        f"names/{name}": name
        for name in ("get", "activations", "activation", "gated", "to_device", "to_host", "cuda_available")
    }
    | {"names/op_member": "Op.GELU", "ops/gelu": "gelu", "ops/swiglu_backward": "swiglu.backward"},
    "numba_act.compat.miopen": {"miopen/mode": "Mode.ELU", "miopen/glu_forward": "glu_forward"},
    "numba_act.torch": {"torch/swap": "swap"},
}


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_pickled_names_are_the_public_objects(module):
    if module == "numba_act.torch":
        pytest.importorskip("torch")
    script = f"""
        from operator import attrgetter

        loaded = {{public: load(file + ".pickle") for file, public in {PUBLIC_NAMES[module]}.items()}}
        import {module} as module
        print(json.dumps([public for public, found in loaded.items() if found is not attrgetter(public)(module)]))
    """
    assert printed_by(script) == []


def test_the_numba_type_of_an_op_still_types_it():
    script = """
        forward, backward = load("numba/gelu_type.pickle"), load("numba/gelu_backward_type.pickle")
        import numba
        import numba_act as na

        assert (forward, backward) == (numba.typeof(na.gelu), numba.typeof(na.gelu.backward))
        compiled = numba.njit((forward, numba.float32))(lambda op, x: op(x))
        print([[compiled(na.gelu, x) for x in row] for row in EXPECTED["inputs"]["x"]])
    """
    assert_close([printed_by(script)], EXPECTED["ops/gelu.pickle"][0]["results"], "gelu")


def test_a_report_keeps_its_class_and_its_figures():
    pytest.importorskip("mpmath")
    pytest.importorskip("scipy")
    script = """
        report = load("testing/report.pickle")
        from numba_act.testing import grade

        assert type(report) is type(grade(lambda x: x, "relu", "float16"))
        print([report.worst_ulp, report.worst_input, report.wrong_specials])
    """
    assert printed_by(script) == [65504 * 2**24, -65504, 2]  # identity as a float16 relu: -inf and -0 are wrong


def test_a_swapped_model_runs_trains_and_can_be_saved_again():
    pytest.importorskip("torch")
    script = """
        import io

        model = torch.load(FOLDER / "swapped_model.pt", weights_only=False)
        y = model(arrays["x"])
        gradients = torch.autograd.grad(y, list(model.parameters()), arrays["dy"])
        torch.save(model, file := io.BytesIO())
        assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(arrays["x"]), y)

        from numba_act.torch import restore

        classes = [type(module).__name__ for module in model]
        print(json.dumps([classes, restore(model), list(model.state_dict()), listed((y, *gradients))]))
    """
    classes, restored, keys, results = printed_by(TORCH_INPUTS, script)
    expected = EXPECTED["swapped_model.pt"]
    assert classes == ["PReLU", "Linear", "Activation", "Softplus", "Activation"]
    assert (restored, keys) == (2, expected["keys"])
    assert_close(results, expected["results"], "the model", 5 * TOLERANCE)  # five layers


def test_an_exported_program_with_every_operator():
    operators, results = run_program("every_operator.pt2")
    assert sorted(operators) == sorted(f"numba_act.{name}.default" for name in OPERATORS.split())
    assert_close(results, EXPECTED["every_operator.pt2"], "the program")


def test_an_exported_program_finds_a_users_ops_once_they_are_defined():
    operators, results = run_program("own_ops.pt2", STORED.notebook)
    assert len(operators) == 4
    assert_close(results, EXPECTED["own_ops.pt2"], "the program")


def test_a_program_whose_op_has_changed_finds_it_by_name_or_not_at_all():
    """In a process of its own, since the ops that it defines stay for good."""
    need_a_reader_of_programs()
    script = """
        import pytest
        import numba_act as na
        import numba_act.torch
        from numba_act._hosts.torch.names import _named

        def define(gain):
            @na.activation
            def wavy(x, depth=0.25):
                return gain * x
            return wavy

        def run_stored():
            _named.clear()  # as in a new process
            return torch.export.load(FOLDER / "own_ops.pt2").module()(*arrays.values())

        first = define(2)
        assert any(torch.equal(result, 2 * arrays["x"]) for result in run_stored())

        class Model(torch.nn.Module):
            def forward(self, x):
                return first(x)

        todays = torch.export.export(Model(), (arrays["x"],)).module()
        del na._definitions.definition.DEFINITIONS[first.id]  # as in a process that has only the changed formula
        _named.clear()
        define(3)
        with pytest.raises(ValueError, match="with the formula that it had"):
            todays(arrays["x"])

        define(4)
        with pytest.raises(ValueError, match="first define or import the activation wavy"):
            run_stored()
        print(json.dumps("done"))
    """
    notebook = STORED.notebook.replace("def wavy", "def renamed")
    assert printed_by(TORCH_INPUTS, notebook, script) == "done"
