"""Comparing a model after `swap` or `fuse` with the stock one, which is the reference that they promise."""

import copy
import io

import torch
from torch_cases import normal


def changed(change, stock):
    """A changed copy."""
    model = copy.deepcopy(stock)
    assert change(model), "nothing was changed"
    return model


def outcome(model, *inputs, call=None):
    """The result, and the gradients of the inputs and of all the parameters."""
    torch.manual_seed(0)
    leaves = [x.detach().requires_grad_() for x in inputs if x.is_floating_point()]
    y = (call or model)(*([x.clone() for x in leaves] or inputs))
    model.zero_grad()
    y.backward(normal(*y.shape, place=y.device, dtype=y.dtype, seed=9))
    gradients = {f"input {k}": x.grad for k, x in enumerate(leaves)}
    return {"result": y.detach(), **gradients, **{name: p.grad for name, p in model.named_parameters()}}


def assert_near(got, expected, tolerance=1e-5):
    """Each tensor has its twin's dtype, and is within this share of its twin's largest element."""
    assert got.keys() == expected.keys()
    for name, twin in expected.items():
        scale = 0 if twin is None else twin.abs().max().item()
        torch.testing.assert_close(got[name], twin, rtol=0, atol=tolerance * scale, msg=lambda m, n=name: f"{n}: {m}")


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def bytes_kept(function):
    """What a call on the CPU allocates and has not freed when it returns, its result included."""
    function()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        result = function()
    del result
    return sum(event.self_cpu_memory_usage for event in profile.events())


def through_onnx(model, x, dynamo=True):
    import onnxruntime

    if dynamo:
        stored = torch.onnx.export(model, (x,), verbose=False, optimize=False).model_proto.SerializeToString()
    else:
        torch.onnx.export(model, (x,), file := io.BytesIO(), dynamo=False)
        stored = file.getvalue()
    session = onnxruntime.InferenceSession(stored)
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])
