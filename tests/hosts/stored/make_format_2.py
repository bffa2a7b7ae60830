"""How the files in format_2/ were made. They stand for what users have on disk, so they are never regenerated.

It must be run against commit 6af75fb, the release 0.2.0: from a checkout of that commit, with PYTHONPATH set to it.
It was, with Python 3.11, Numba 0.68.1 and PyTorch 2.13.0.
"""

import io
import json
import pickle
import sys
from pathlib import Path
from types import ModuleType

import torch
from make_format_1 import ARRAYS, INPUTS, TENSORS, call, listed, with_backward, with_results
from torch import nn

import numba_act as na
import numba_act.torch
from numba_act._math.coefficients import LOW_PASS

FOLDER = Path(__file__).parent / "format_2"


def run_notebook():
    """Its classes are pickled by name, so it takes the place of `__main__`."""
    cell = sys.modules["__main__"] = ModuleType("__main__")
    exec(compile((FOLDER / "notebook.py").read_text(), "<cell>", "exec"), vars(cell))  # the code holds this file name
    return cell


def objects_by_folder(cell):
    """Each object, and the calls whose results are kept."""
    one, two = (call("x"), call("dy", "x")), (call("x", "up"), call("dy", "x", "up"))
    halved = call("x"), call("dy_half", "x")
    learnable = call("x", "weight"), call("dy", "x", "weight")
    learner = numba_act.torch.Activation("snake", alpha=nn.Parameter(TENSORS["weight"].clone()))
    return {
        "ops": with_backward("clamped_swiglu", na.clamped_swiglu, *two)
        | with_backward("snake", na.snake, *learnable)
        | with_backward("packed", na.packed(na.clamped_swiglu, interleaved=True), *halved)
        | with_backward("anti_aliased", na.anti_aliased(na.snake), call("x"), call("dy", "x")),
        "notebook": with_backward("blend", cell.blend, *two)
        | with_backward("widened", cell.widened, *two)
        | with_backward("packed_blend", na.packed(cell.blend), *halved)
        | with_backward("anti_aliased_ripple", na.anti_aliased(cell.ripple), *one)
        | {"residual_gate": (cell.residual_gate, call("x", "up", shift="weight"))},
        "torch": {"learner": (learner, call("x"))},
    }


def save_model(name, model, x):
    torch.save(model, FOLDER / f"{name}.pt")
    y = model(x)
    gradients = torch.autograd.grad(y, list(model.parameters()), TENSORS["dy"].view_as(y))
    return {"keys": list(model.state_dict()), "results": listed((y, *gradients))}


def save_models(cell):
    torch.manual_seed(0)
    fused = nn.Sequential(cell.Mlp(), cell.QuickGelu(), cell.Snake(), cell.Smooth(LOW_PASS))
    assert len(numba_act.torch.fuse(fused)) == 4
    swapped = nn.Sequential(nn.PReLU(4), nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Softplus(beta=2), nn.GELU("tanh"))
    swapped[0].weight.data = TENSORS["weight"].clone()
    assert numba_act.torch.swap(swapped) == 4
    return {
        "fused_model.pt": save_model("fused_model", fused, TENSORS["x"][None]),
        "swapped_model.pt": save_model("swapped_model", swapped, TENSORS["x"]),
    }


class Program(nn.Module):
    def __init__(self, compute):
        super().__init__()
        self.compute = compute

    def forward(self, x, y, dy, up, dy_half, weight):
        return self.compute(x, dy, up, dy_half, weight)


def built_in_ops(x, dy, up, dy_half, weight):
    return (
        na.snake(x, weight),
        *na.snake.backward(dy, x, weight),
        na.clamped_swiglu(x, up),
        na.packed(na.clamped_swiglu, interleaved=True)(x),
        na.packed(na.clamped_swiglu).backward(dy_half, x),
        na.anti_aliased(na.snake)(x),
        na.anti_aliased(na.snake).backward(dy, x),
    )


def own_ops(cell):
    return lambda x, dy, up, dy_half, weight: (
        cell.ripple(x, weight),
        *cell.residual_gate(x, up),
        cell.blend(x, up),
        *cell.blend.backward(dy, x, up),
        na.packed(cell.blend)(x),
        na.gated(cell.ripple)(x, up),
        na.anti_aliased(cell.ripple)(x),
        cell.widened(x, up),
    )


def save_program(name, compute):
    module = Program(compute)
    program = torch.export.export(module, tuple(TENSORS.values()))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths
    torch.export.save(program, file := io.BytesIO())
    (FOLDER / f"{name}.pt2").write_bytes(file.getvalue())
    return {f"{name}.pt2": listed(module(*TENSORS.values()))}


def main():
    if (FOLDER / "expected.json").exists():
        raise SystemExit(f"{FOLDER} is already made, and is never regenerated")
    cell = run_notebook()
    expected = {"inputs": INPUTS}
    for folder, objects in objects_by_folder(cell).items():
        (FOLDER / folder).mkdir(exist_ok=True)
        arrays = TENSORS if folder == "torch" else ARRAYS
        for name, (target, *calls) in objects.items():
            (FOLDER / folder / f"{name}.pickle").write_bytes(pickle.dumps(target))
            expected[f"{folder}/{name}.pickle"] = [with_results(target, each, arrays) for each in calls]
    expected |= save_models(cell)
    expected |= save_program("built_in_ops", built_in_ops)
    expected |= save_program("own_ops", own_ops(cell))
    expected |= save_program("narrowing_cast", lambda x, *others: (cell.narrowed(x),))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    (FOLDER / "expected.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
