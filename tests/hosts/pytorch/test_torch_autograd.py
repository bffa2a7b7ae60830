"""Tensors in eager PyTorch: gradients, what is saved for them, and what is refused."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck
from torch.utils.checkpoint import checkpoint
from torch_cases import CALLS, assert_same, for_each_call, normal, on_each_device, operands, with_gradients

import numba_act as na


@pytest.mark.parametrize("gate", [na.geglu, na.reglu], ids=repr)
@pytest.mark.parametrize("learning", [0, 1])
def test_a_gate_with_one_input_frozen(gate, learning):
    inputs = operands([(5,), (5,)], dtype=torch.float64)
    inputs[learning].requires_grad_()
    assert gradcheck(gate, inputs)


@pytest.mark.parametrize("packed", [na.gelu_and_mul, na.gelu_tanh_and_mul], ids=repr)
def test_packed_gates_on_a_transposed_input(packed):
    assert gradcheck(lambda x: packed(x.T), normal(4, 3, dtype=torch.float64, grad=True))


@on_each_device
def test_gradients_keep_the_tails(place):
    x = torch.tensor([17.0], device=place, requires_grad=True)
    na.sigmoid(x).backward()
    assert x.grad.item() == pytest.approx(4.1399375e-8, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "gelu": [0],
        "elu with alpha": [0],
        "relu": ["y"],
        "bias relu": ["y"],
        "softmax": ["y"],
        "log_softmax": ["y"],
        "linear": [],
        "bias linear": [],
        "bias": [0, 1],
        "swiglu": [0, 1],
        "silu_and_mul": [0],
        "prelu": [0, 1],
        "parameters": [0, 1, 2],
        "interleaved": [0],
    }.items(),
)
def test_only_what_backward_reads_is_kept(name, expected):
    function, shapes = CALLS[name]
    inputs = [x + 0 for x in operands(shapes, grad=True)]
    y = function(*inputs)
    loss, node, tensors = y.sum(), y.grad_fn, {"y": y} | dict(enumerate(inputs))
    assert [saved.data_ptr() for saved in node.saved_tensors] == [tensors[key].data_ptr() for key in expected]
    storages = {key: weakref.ref(tensor.untyped_storage()) for key, tensor in tensors.items()}
    del inputs, y, tensors
    assert [key for key, storage in storages.items() if storage() is not None] == expected
    loss.backward()


def test_a_result_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        result = weakref.ref(na.relu(normal(3, grad=True)))
        assert result() is None
    finally:
        gc.enable()


def test_numpy_operands_are_copied_for_the_backward_pass():
    up = np.array([1, 2, 3], np.float32)
    gate = torch.ones(3, requires_grad=True)
    y = na.reglu(gate, up[::-1])
    up[:] = 0
    y.sum().backward()
    assert gate.grad.tolist() == [3, 2, 1]


def test_a_numpy_x_beside_a_learning_weight_gives_a_tensor():
    weight = torch.tensor(0.5, requires_grad=True)
    na.prelu(np.array([-1, -2, 4], np.float32), weight).sum().backward()
    assert weight.grad.item() == -3


def test_an_integer_x_beside_a_learning_bias():
    bias = torch.tensor(0.5, requires_grad=True)
    na.square(torch.arange(3), bias=bias).sum().backward()
    assert bias.grad.item() == 1 + 3 + 5


@pytest.mark.parametrize(
    ("bias", "error", "message"),
    [
        (np.ones(3), TypeError, "bias has dtype float64"),
        (np.ones(3, complex), TypeError, "bias has dtype complex"),
        (np.ones(2, np.float32), ValueError, "bias has shape"),
    ],
)
def test_recorded_calls_are_checked_like_others(bias, error, message):
    with pytest.raises(error, match=message):
        na.gelu(normal(3, grad=True), bias=bias)


def test_subclasses():
    class Tagged(torch.Tensor):
        pass

    x = normal(5)
    expected = with_gradients(na.gelu, x.clone().requires_grad_())
    parameter = torch.nn.Parameter(x)
    assert_same(with_gradients(na.gelu, parameter), expected)
    with torch.no_grad():
        assert [type(na.gelu(parameter)) for _ in range(2)] == [torch.Tensor] * 2
    assert [type(na.gelu(x.as_subclass(Tagged))) for _ in range(2)] == [Tagged] * 2


@on_each_device
@for_each_call
def test_a_repeated_call_gives_the_bits_of_a_first_one(function, shapes, place):
    class NeverPlain(torch.Tensor):
        """Takes the long way every time."""

    with_gradients(function, *operands(shapes, place=place, grad=True))
    inputs = [-2 * x for x in operands(shapes, place=place, grad=True)]
    expected = with_gradients(function, *(x.as_subclass(NeverPlain) for x in inputs))
    assert_same(with_gradients(function, *inputs), [x.as_subclass(torch.Tensor) for x in expected])


@on_each_device
def test_a_repeated_call_follows_its_parameters_and_sums_through_scratch(place):
    x, bias = torch.ones(5000, 16, device=place), torch.zeros(16, device=place, requires_grad=True)
    for beta in (2, 3, 2.0**-30):
        assert torch.autograd.grad(na.linear(x, beta=beta, bias=bias).sum(), bias)[0].tolist() == [5000 * beta] * 16


def test_a_call_repeated_without_grad_is_still_recorded_with_it():
    x = normal(7, grad=True)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not na.gelu(x).requires_grad and not na.gelu(x).requires_grad
    assert na.gelu(x).requires_grad


@pytest.mark.parametrize("learning", ["x", "out"])
def test_out_is_refused_while_recording(learning):
    x, out = normal(3, grad=learning == "x"), torch.zeros(3, requires_grad=learning == "out")
    with pytest.raises(ValueError, match="out is given while autograd records"):
        na.gelu(x, out=out)
    assert not out.any()
    with torch.no_grad():
        assert na.gelu(x, out=out) is out and out.all()


@on_each_device
def test_a_write_bumps_the_version_counter(place):
    y = normal(3, place=place, grad=True).exp()
    na.relu(y.detach(), out=y.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_lazy_tensors_are_read_by_their_values():
    x = normal(3, grad=True)
    na.gelu(x).sgn().sum().backward()  # sgn's gradient has no memory
    assert x.grad.tolist() == [0, 0, 0]
    assert na.relu(torch.tensor([1j, -2j]).conj().imag).tolist() == [0, 2]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    x = torch.tensor([-1.0, 3.0], requires_grad=True)
    checkpoint(lambda x: na.square(na.relu(x)), x, use_reentrant=reentrant).sum().backward()
    assert x.grad.tolist() == [0, 6]


@on_each_device
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_under_autocast_a_float32_bias_goes_with_16_bit_data(place, dtype):
    weight = torch.eye(2, device=place, requires_grad=True)
    bias = torch.tensor([0.5, -0.5], device=place, requires_grad=True)
    with torch.autocast(place, dtype):
        y = na.square(torch.tensor([[1.0, 2.0]], device=place) @ weight, bias=bias)
    y.sum().backward()
    assert (y.dtype, bias.grad.dtype) == (dtype, torch.float32)
    assert (y.tolist(), bias.grad.tolist(), weight.grad.tolist()) == ([[2.25, 2.25]], [3, 3], [[3, 3], [6, 6]])


@pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch calls most of these prototypes
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.to_sparse(), "sparse"),
        (lambda x: x.to_sparse().requires_grad_(), "sparse"),
        (lambda x: x.to_sparse_csr(), "sparse"),
        (lambda x: torch.nested.nested_tensor(list(x)), "nested"),
        (lambda x: torch.nested.nested_tensor(list(x), layout=torch.jagged), "nested"),
        (lambda x: torch.masked.masked_tensor(x, x > 0), "masked"),
        (lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8), "quantized"),
        (lambda x: x.to(torch.complex64), "complex64"),
        (lambda x: x.to(torch.float8_e5m2), "float8"),
    ],
)
def test_tensors_that_no_kernel_can_read_are_refused(make, message):
    with pytest.raises(TypeError, match=f"^x .*{message}"):
        na.gelu(make(normal(2, 3)))


WITHOUT_THE_FRONT_END = """
import sys, pytest, torch, numba_act as na
from torch.fx.experimental.proxy_tensor import make_fx
from torch._subclasses import FakeTensorMode

x = torch.tensor([-1.0, 3.0], requires_grad=True)
na.square(x).sum().backward()
assert x.grad.tolist() == [-2, 6]
x = x.detach()
na.square(x)
with pytest.raises(TypeError, match="import numba_act.torch"):
    na.square(x.to("meta"))
with pytest.raises(RuntimeError, match="import numba_act.torch"):
    make_fx(lambda x: na.square(x))(x)
if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has no TorchScript
    with pytest.raises(RuntimeError, match="import numba_act.torch"):
        torch.jit.trace(lambda x: na.square(x), x)
with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(RuntimeError, match="import numba_act.torch"):
    na.square(x)
for op in (na.square, na.relu):  # one has run before, and one has not
    with pytest.raises(Exception, match="import numba_act.torch"):
        torch.compile(lambda x: op(x), fullgraph=True, backend="eager")(x)
    torch.compiler.reset()
assert torch.compile(lambda x: na.square(x + 1) + 1, backend="aot_eager")(x).tolist() == [1, 17]
assert "numba_act.torch" not in sys.modules
"""
WITHOUT_PYTORCH = """
import sys, pytest
sys.modules["torch"] = None
with pytest.raises(ImportError, match=r"numba_act\\[torch\\]"):
    import numba_act.torch
"""


@pytest.mark.parametrize("program", [WITHOUT_THE_FRONT_END, WITHOUT_PYTORCH], ids=["front end", "PyTorch"])
def test_in_a_process_without(program, pytestconfig):
    subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath, check=True)
