"""Files written by the release 0.2.0 still open, and give the results that they gave then."""

from pathlib import Path

import pytest
from stored_files import TOLERANCE, Format, assert_close, need_a_reader_of_programs

STORED = Format(Path(__file__).parent / "format_2")


@pytest.mark.parametrize("folder", ["ops", "notebook", "torch"])
def test_pickled_objects_give_the_same_results(folder):
    pytest.importorskip("torch")
    STORED.assert_pickles_give_the_same_results(folder)


@pytest.mark.parametrize(("name", "shape"), [("fused_model.pt", (1, 2, 4)), ("swapped_model.pt", (2, 4))])
def test_a_changed_model_runs_trains_is_saved_again_and_is_restored(name, shape):
    pytest.importorskip("torch")
    script = f"""
        import io

        def results(model):
            y = model(torch.tensor(EXPECTED["inputs"]["x"]).view({shape}))
            dy = torch.tensor(EXPECTED["inputs"]["dy"]).view_as(y)
            return listed((y, *torch.autograd.grad(y, list(model.parameters()), dy)))

        model = torch.load(FOLDER / {name!r}, weights_only=False)
        torch.save(model, file := io.BytesIO())
        again = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        found = [results(model), results(again)]

        from numba_act.torch import restore

        restored = restore(again)
        print(json.dumps([list(model.state_dict()), restored, [*found, results(again)]]))
    """
    classes = STORED.notebook.replace("import numba_act as na", "").replace("@na.activation", "")
    keys, restored, found = STORED.printed_by(classes, script)
    expected = STORED.expected[name]
    assert (keys, restored) == (expected["keys"], 4)
    for results in found:
        assert_close(results, expected["results"], name, 5 * TOLERANCE)  # five layers


def test_an_exported_program_of_built_in_ops():
    operators, results = STORED.run_program("built_in_ops.pt2")
    assert set(operators) == {"numba_act.call.default"}
    assert_close(results, STORED.expected["built_in_ops.pt2"], "the program")


def test_an_exported_program_finds_a_users_ops_once_they_are_defined():
    _, results = STORED.run_program("own_ops.pt2", STORED.notebook)
    assert_close(results, STORED.expected["own_ops.pt2"], "the program")


def test_a_cast_in_an_exported_program_rounds_as_it_does_in_pytorch():
    """The release that stored it did not round."""
    torch = pytest.importorskip("torch")
    _, results = STORED.run_program("narrowing_cast.pt2", STORED.notebook)
    x = torch.tensor(STORED.expected["inputs"]["x"])
    assert_close(results, [(torch.tanh(x).bfloat16().float() * x).tolist()], "the program")


def test_a_program_does_not_take_an_op_whose_formula_has_changed():
    need_a_reader_of_programs()
    with pytest.raises(AssertionError, match="with the formula that it had when the program was made"):
        STORED.run_program("narrowing_cast.pt2", STORED.notebook.replace(".float() * x", ".float() + x"))
