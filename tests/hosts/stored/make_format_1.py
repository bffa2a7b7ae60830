"""How the files in format_1/ were made. They stand for what users have on disk, so they are never regenerated.

It must be run against commit 5b816b4, the release 0.1.0: from a checkout of that commit, with PYTHONPATH set to it.
It was, with Python 3.11, Numba 0.68.1, PyTorch 2.13.0 and ONNX 1.24.0. A later format gets a script and a folder of
its own.
"""

import io
import json
import pickle
from pathlib import Path

import numba
import numpy as np
import torch
from onnx.helper import make_node

import numba_act as na
import numba_act.torch
from numba_act.compat import cann, miopen
from numba_act.compat.onnx import from_node
from numba_act.testing import grade

FOLDER = Path(__file__).parent / "format_1"
INPUTS = {
    "x": [[-3.0, -0.75, 0.25, 2.0], [1.5, -0.125, -1.75, 0.625]],
    "y": [[0.125, 0.25, 0.5, 0.125], [0.0625, 0.75, 0.125, 0.0625]],
    "dy": [[1.0, -0.5, 0.75, 0.25], [-1.0, 0.5, 1.25, -0.25]],
    "up": [[0.5, 1.25, -1.0, 0.75], [-0.25, 1.0, 1.5, -0.5]],
    "dy_half": [[1.0, -0.5], [0.25, 0.75]],
    "weight": [0.25, -0.5, 0.125, 0.75],
}
ARRAYS = {name: np.array(values, np.float32) for name, values in INPUTS.items()}
TENSORS = {name: torch.tensor(values) for name, values in INPUTS.items()}


def call(*inputs, method="__call__", **keywords):
    """A call, in a form that JSON can hold. An argument that is the name of an input stands for that input."""
    return {"method": method, "inputs": inputs, "keywords": keywords}


def listed(results):
    return [result.tolist() for result in (results if isinstance(results, tuple) else [results])]


def with_results(target, described, arrays):
    inputs = [arrays[name] for name in described["inputs"]]
    keywords = {name: arrays.get(value, value) for name, value in described["keywords"].items()}
    return described | {"results": listed(getattr(target, described["method"])(*inputs, **keywords))}


def with_backward(name, op, forward, backward):
    return {name: (op, forward), f"{name}_backward": (op.backward, backward)}


def run_notebook():
    cell = {"__name__": "__main__"}
    exec(compile((FOLDER / "notebook.py").read_text(), "<cell>", "exec"), cell)  # the code holds this file name
    return cell["wavy"], cell["leaky_clip"]


def objects_by_folder(wavy, leaky_clip):
    """Each object, and the calls whose results are kept."""
    elementwise, gate = (call("x"), call("dy", "x")), (call("x", "up"), call("dy", "x", "up"))
    halved, rows = (call("x"), call("dy_half", "x")), (call("x"), call("dy", y="y"))
    descriptor = call("x", method="forward"), call("y", "dy", "x", method="backward")
    return {
        "ops": with_backward("gelu", na.gelu, *elementwise)
        | with_backward("elu", na.elu, call("x", alpha=0.5), call("dy", "x", alpha=0.5))
        | with_backward("swiglu", na.swiglu, *gate)
        | with_backward("gated_mish", na.gated("mish"), *gate)
        | with_backward("silu_and_mul", na.silu_and_mul, *halved)
        | with_backward("glu", na.glu, *halved)
        | with_backward("prelu", na.prelu, call("x", "weight"), call("dy", "x", "weight"))
        | with_backward("softmax", na.softmax, *rows)
        | with_backward("log_softmax", na.log_softmax, *rows),
        "notebook": with_backward("wavy", wavy, *elementwise)
        | with_backward("gated_wavy", na.gated(wavy), *gate)
        | with_backward("leaky_clip", leaky_clip, call("x", limit=1.625), call("dy", "x", limit=1.625))
        | with_backward("gated_leaky_clip", na.gated(leaky_clip), *gate),
        "names": {
            name: (getattr(na, name),)
            for name in ("get", "activations", "activation", "gated", "to_device", "to_host", "cuda_available")
        }
        | {"op_member": (na.Op.GELU,)},
        "numba": {"gelu_type": (numba.typeof(na.gelu),), "gelu_backward_type": (numba.typeof(na.gelu.backward),)},
        "miopen": {
            "tanh": (miopen.ActivationDescriptor("TANH", 0.5, 1.5), *descriptor),
            "abs": (miopen.ActivationDescriptor(miopen.Mode.ABS), *descriptor),
            "mode": (miopen.Mode.ELU,),
            "glu_forward": (miopen.glu_forward, call("x", dim=1)),
            "glu_backward": (miopen.glu_backward, call("x", "dy_half", dim=1)),
        },
        "cann": {"gelu": (cann.gelu, call("x")), "faster_gelu": (cann.faster_gelu, call("x", high_precision=True))},
        "onnx": {
            "hard_sigmoid": (from_node(make_node("HardSigmoid", ["x"], ["y"], alpha=0.375), 22), call("x")),
            "gelu": (from_node(make_node("Gelu", ["x"], ["y"], approximate="tanh"), 20), call("x")),
            "old_softmax": (from_node(make_node("Softmax", ["x"], ["y"], axis=0), 11), call("x")),
            "bias_gelu": (
                from_node(make_node("BiasGelu", ["x", "bias"], ["y"], domain="com.microsoft"), 1),
                call("x", "weight"),
            ),
        },
        "testing": {"report": (grade(lambda x: x, "relu", np.float16),)},
        "torch": {
            "elu": (numba_act.torch.Activation("elu", alpha=0.5, precision="high"), call("x")),
            "softmax": (numba_act.torch.Activation(na.softmax, axis=0), call("x")),
            "swap": (numba_act.torch.swap,),
        },
    }


def save_model():
    nn = torch.nn
    torch.manual_seed(0)
    model = nn.Sequential(nn.PReLU(4), nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Softplus(beta=2), nn.GELU("tanh"))
    model[0].weight.data = TENSORS["weight"].clone()
    assert numba_act.torch.swap(model) == 4
    torch.save(model, FOLDER / "swapped_model.pt")
    y = model(TENSORS["x"])
    gradients = torch.autograd.grad(y, list(model.parameters()), TENSORS["dy"])
    return {"keys": list(model.state_dict()), "results": listed((y, *gradients))}


class EveryOperator(torch.nn.Module):
    def forward(self, x, y, dy, up, dy_half, weight):
        return (
            na.elu(x, 0.5),
            na.gelu.backward(dy, x, precision="high"),
            na.sigmoid.backward(dy, y=y),
            na.gelu(x, "tanh", bias=weight),
            *na.silu.backward(dy, x, bias=weight),
            *na.tanh.backward(dy, y=y, bias=weight),
            na.swiglu(x, up),
            *na.gated("mish").backward(dy, x, up),
            na.silu_and_mul(x),
            na.gelu_and_mul.backward(dy_half, x),
            na.glu(x, 0),
            na.glu.backward(dy_half, x),
            na.prelu(x, weight),
            *na.prelu.backward(dy, x, weight),
            na.softmax(x, 0),
            na.softmax.backward(dy, y=y),
            na.log_softmax(x),
            na.log_softmax.backward(dy, y=y),
        )


class OwnOps(torch.nn.Module):
    def __init__(self, wavy, leaky_clip):
        super().__init__()
        self.wavy, self.gate, self.leaky_clip = wavy, na.gated(wavy), leaky_clip

    def forward(self, x, y, dy, up, dy_half, weight):
        return self.wavy(x, 0.5), self.wavy.backward(dy, x), self.gate(x, up), self.leaky_clip.backward(dy, x)


def save_program(name, module):
    program = torch.export.export(module, tuple(TENSORS.values()))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths
    file = io.BytesIO()
    torch.export.save(program, file)
    (FOLDER / f"{name}.pt2").write_bytes(file.getvalue())
    return listed(module(*TENSORS.values()))


def main():
    if (FOLDER / "expected.json").exists():
        raise SystemExit(f"{FOLDER} is already made, and is never regenerated")
    own_ops = run_notebook()
    expected = {"inputs": INPUTS}
    for folder, objects in objects_by_folder(*own_ops).items():
        (FOLDER / folder).mkdir(exist_ok=True)
        arrays = TENSORS if folder == "torch" else ARRAYS
        for name, (target, *calls) in objects.items():
            (FOLDER / folder / f"{name}.pickle").write_bytes(pickle.dumps(target))
            if calls:
                expected[f"{folder}/{name}.pickle"] = [with_results(target, each, arrays) for each in calls]
    expected["swapped_model.pt"] = save_model()
    expected["every_operator.pt2"] = save_program("every_operator", EveryOperator())
    expected["own_ops.pt2"] = save_program("own_ops", OwnOps(*own_ops))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    (FOLDER / "expected.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
