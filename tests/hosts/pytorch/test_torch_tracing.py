"""torch.compile, torch.export, meta tensors and CUDA graphs: each must give the bits of an eager call."""

import io
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch_cases import CALLS, X, assert_same, for_each_call, normal, on_each_device, operands, serf, with_gradients

import numba_act as na
from numba_act._dispatch.steps import signature_named
from numba_act._migrations.operators import SIGNATURES
from numba_act.torch import Activation


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def block(x, bias):
    hidden = na.gelu(x.transpose(0, 1) * 2, bias=bias)
    gated = na.swiglu(hidden, serf(hidden, 0.5))
    return na.softmax(na.silu_and_mul(na.clamp(gated, -1, float("inf"))) * 2, axis=0)


@on_each_device
@pytest.mark.parametrize("form", SIGNATURES)
def test_opcheck_of_the_operators_in_stored_programs(form, place):
    signature = signature_named(form)
    shapes = {"bias": (4,), "weight": (3, 1), "dy": (3, 2) if signature.parts > 1 else X}
    inputs = operands([shapes.get(name, X) for name in signature.names], place=place, grad=signature.lead == 0)
    op = "sigmoid" if signature.takes_op else "identity"
    report = torch.library.opcheck(getattr(torch.ops.numba_act, form).default, (*inputs, op, [], "default", -1))
    assert set(report.values()) == {"SUCCESS"}


@on_each_device
@for_each_call
def test_compile(function, shapes, place):
    inputs = operands(shapes, place=place, grad=True)
    assert_same(with_gradients(compiled(function, dynamic=True), *inputs), with_gradients(function, *inputs))


def test_compile_every_op():
    def all_of_them(x):
        return [op(x) for op in na.activations()]

    x = normal(5, dtype=torch.float64).abs()
    assert_same(compiled(all_of_them, "eager")(x), all_of_them(x))


@on_each_device
def test_inductor_compiles_once_for_all_sizes(place):
    function = compiled(block, "inductor", dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows, columns in [(3, 8), (7, 12)]:
            inputs = operands([(rows, 5, columns), (columns,)], place=place, grad=True)
            assert_same(with_gradients(function, *inputs), with_gradients(block, *inputs))


def test_compiled_code_follows_its_op_and_parameters():
    function, x = compiled(lambda op, x, beta: op(x, beta=beta)), normal(5)
    for op, beta in [(na.silu, 1.0), (na.silu, 2.0), (na.softplus, 3.0), (serf, 3.0), (na.silu, 4)]:
        assert_same(function(op, x, beta), op(x, beta=beta))


def test_compiled_code_follows_its_axis():
    function, x = compiled(lambda x, axis: na.softmax(x, axis), dynamic=True), normal(2, 3, 4)
    for axis in (2, -2, 0):
        assert_same(function(x, axis), na.softmax(x, axis))


def test_users_ops_that_share_a_name_stay_apart():
    def times(factor):
        return na.activation(lambda x: factor * x)

    double, triple = times(2), times(3)
    assert [y.item() for y in compiled(lambda x: (double(x), triple(x)))(torch.ones(1))] == [2, 3]


def test_namesakes_that_differ_only_in_an_unused_parameter_stay_apart():
    first, second = na.activation(lambda x, unused=1.0: 7 * x), na.activation(lambda x: 7 * x)
    assert [y.item() for y in compiled(lambda x: (first(x), second(x)))(torch.ones(1))] == [7, 7]


def test_export_a_formula_that_makes_a_tensor():
    """It is traced again among the exporter's fake tensors."""
    op, x = na.activation(lambda x: torch.max(x, torch.ones(1))), torch.tensor([0.0, 2.0])
    assert torch.export.export(Calling(op), (x,)).module()(x).tolist() == [1, 2]


def test_a_result_that_is_not_used_adds_nothing_to_a_compiled_gradient():
    op, x = na.activation(lambda x: (2 * x, math.log(x))), torch.zeros(1, requires_grad=True)
    for function in (compiled(lambda x: op(x)[0]), torch.export.export(Calling(lambda x: op(x)[0]), (x,)).module()):
        assert torch.autograd.grad(function(x), x)[0].item() == 2


def test_numpy_scalars_are_numbers_in_compiled_code_too():
    half, x = np.float64(0.5), -torch.ones(1)
    function = torch.compile(lambda x: na.leaky_relu.backward(na.leaky_relu(x, np.sqrt(9.0)), x, half), backend="eager")
    assert function(x).item() == -1.5
    with pytest.raises(Exception, match="pass it as a Python float"):
        compiled(lambda x: na.leaky_relu(x, half))(x)


def test_a_0d_numpy_array_has_its_gradient_in_compiled_code_too():
    function = torch.compile(lambda x, slope: na.leaky_relu.backward(x, x, slope), backend="eager")
    dx, by_slope = function(torch.tensor([-3.0, 2.0]), np.array(0.5, np.float32))
    assert (dx.tolist(), by_slope.item()) == ([-1.5, 2], 9)


@pytest.mark.parametrize("make", [np.array, np.sqrt], ids=["array", "scalar"])
def test_backward_refuses_a_numpy_parameter_that_the_compiler_computes(make):
    x = torch.tensor([-3.0, 2.0])
    with pytest.raises(TypeError, match="pass a tensor or a Python float"):
        torch.compile(lambda x: na.leaky_relu.backward(x, x, make(np.float32(1))), backend="eager")(x)
    as_float = torch.compile(lambda x: na.leaky_relu.backward(x, x, 2 * float(make(1.0))), backend="eager")
    assert as_float(x).tolist() == [-6, 2]


def test_compile_an_activation_that_was_defined_wrongly_first():
    """As in a notebook, where a cell is mended and run again."""
    with pytest.raises(TypeError):

        @na.activation
        def mended(x):
            return None

    @na.activation
    def mended(x):
        return misspelt(x)  # noqa: F821

    @na.activation
    def mended(x):  # noqa: F811
        return 5 * x

    assert compiled(lambda x: mended(x))(torch.tensor(2.0)).item() == 10


def test_a_gate_that_is_first_asked_for_in_compiled_code():
    cube = na.activation(lambda x: x * x * x)
    function = compiled(lambda x: na.gated(cube)(x, x))
    assert [function(torch.tensor(x)).item() for x in (2.0, 3.0)] == [16, 81]
    assert na.gated(cube) is na.gated(cube) and na.gated(cube).name == "gated(<lambda>)"


def test_compile_numpy_operands():
    bias = np.array([1, 2], np.float32)
    assert compiled(lambda x: na.square(x, bias=bias))(torch.ones(2)).tolist() == [4, 9]
    assert compiled(lambda x: na.square(x, bias=[0.1]))(torch.zeros(1).double()).item() == 0.1 * 0.1
    assert torch.compile(lambda x: na.square(x), backend="eager")(bias).tolist() == [1, 4]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile_out_and_backward_calls(backend):
    def by_hand(x, dx):
        y = na.sigmoid(x)
        _, dbias = na.gelu.backward(y, x, bias=x[0], out=(dx, None))
        return na.relu(x, out=x), dbias, na.sigmoid.backward(1.0, y=y), na.softmax.backward(x, y=y, axis=0)

    got, expected = operands([X, X]), operands([X, X])
    assert_same(compiled(by_hand, backend)(*got), by_hand(*expected))
    assert_same(got, expected)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile_in_place_modules(backend):
    model = torch.nn.Sequential(Activation("silu", inplace=True), Activation("relu", inplace=True))

    def overwritten(x):
        model(hidden := x * 2)
        return hidden

    x = normal(6, grad=True)
    assert_same(with_gradients(compiled(overwritten, backend), x), with_gradients(overwritten, x))


def test_a_compiled_backward_call_is_differentiable():
    def penalty(x, beta):
        return na.silu.backward(1.0, x, beta)[0] + na.gelu.derivative(x, order=2) + na.softmax.backward(x, y=x)

    inputs = operands([X, (4,)], grad=True)
    assert_same(with_gradients(compiled(penalty), *inputs), with_gradients(penalty, *inputs))


def test_compile_per_sample_gradients():
    function, x = torch.func.vmap(torch.func.grad(lambda x: na.gelu(x).sum())), normal(*X)
    assert_same(compiled(function)(x), function(x))


def test_forward_mode_runs_outside_a_compiled_graph():
    def tangent(x):
        return torch.func.jvp(lambda x: na.gelu(x), (x,), (x,))[1]

    x = normal(*X)
    assert_same(torch.compile(tangent, backend="aot_eager")(x), tangent(x))
    with pytest.raises(RuntimeError, match="forward-mode AD"):
        compiled(lambda x: tangent(x))(x)
    with pytest.raises(RuntimeError, match="forward-mode AD"):
        make_fx(tangent)(x)


def test_compile_vmap():
    function, (x, beta) = torch.func.vmap(lambda x, b: na.gelu(na.silu(x, b)), (None, 0)), operands([X, (5,)])
    assert_same(compiled(function)(x, beta), function(x, beta))


@on_each_device
def test_opcheck(place):
    inputs = operands([X, (4,)], place=place, grad=True)
    arguments = inputs, "forward, arrays 0=beta", "silu", [1.0], "default", -1
    assert set(torch.library.opcheck(torch.ops.numba_act.call.default, arguments).values()) == {"SUCCESS"}


def test_an_exported_program_has_second_derivatives():
    (z,) = operands([(3, 8)], dtype=torch.float64, grad=True)
    model = Calling(lambda z: na.gelu(CALLS["cell"][0](z, z[0, :2])))
    torch.export.save(torch.export.export(model, (z,)), file := io.BytesIO())
    file.seek(0)
    assert torch.autograd.gradgradcheck(torch.export.load(file).module(), z)


def test_compile_a_size_that_depends_on_data():
    def of_positive_rows(x):
        return na.silu_and_mul(na.gelu(x[x[:, 0] > 0], bias=x[0]))

    x = normal(9, 4)
    assert_same(compiled(of_positive_rows)(x), of_positive_rows(x))


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_batch(strict):
    model = Calling(lambda x: block(x, 0.5))
    sizes = {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(model, (normal(3, 5, 4),), dynamic_shapes=sizes, strict=strict)
    x = normal(7, 5, 4, grad=True)
    assert_same(with_gradients(program.module(), x), with_gradients(model, x))


LOADING = """
import sys, pytest, torch, numba_act as na, numba_act.torch
program, (x, y) = torch.export.load(sys.argv[1]).module(), torch.load(sys.argv[2])

@na.activation
def serf(x, beta=1.0):
    return x

with pytest.raises(ValueError, match="define or import the activation serf"):
    program(x)
sys.path.append("tests/support")
import torch_cases
assert torch.equal(program(x), y)
"""


def test_a_saved_program_finds_a_users_op_by_its_formula_in_another_process(tmp_path, pytestconfig):
    model, x = Calling(lambda x: block(x, 0.5)), normal(3, 5, 4)
    files = [tmp_path / "program.pt2", tmp_path / "data.pt"]
    torch.export.save(torch.export.export(model, (x,)), files[0])
    torch.save((x, model(x)), files[1])
    subprocess.run([sys.executable, "-c", LOADING, *files], cwd=pytestconfig.rootpath, check=True)


def test_a_saved_program_names_built_in_ops():
    file = io.BytesIO()
    torch.export.save(torch.export.export(Activation("elu", alpha=0.5), (normal(3),)), file)
    file.seek(0)
    [node] = [node for node in torch.export.load(file).graph.nodes if "numba_act" in str(node.target)]
    assert (str(node.target), *node.args[1:]) == ("numba_act.call.default", "forward", "elu", [0.5], "default", -1)


def test_a_signatures_name_in_a_stored_program_may_start_from_an_old_operators():
    dy, gate, up = torch.tensor([[2.0], [3.0], [5.0]])
    (by_up,) = torch.ops.numba_act.call([dy, gate, up], "gate_backward, only 1", "square", [], "default", -1)
    assert by_up.item() == 2 * 3**2


@pytest.mark.parametrize(
    "trace", [lambda f, x: make_fx(f)(x), lambda f, x: torch.fx.symbolic_trace(f)], ids=["make_fx", "symbolic_trace"]
)
def test_other_tracers_see_the_op(trace):
    model = torch.nn.Sequential(Activation("gelu"), Activation("elu", inplace=True, alpha=0.5))
    model(normal(3))
    x = normal(3, seed=1)
    assert_same(trace(model, normal(3))(x), model(x))


@for_each_call
def test_meta_tensors(function, shapes):
    def described(place):
        results = with_gradients(function, *operands(shapes, place=place, grad=True))
        assert {result.device.type for result in results} == {place}
        return [(result.shape, result.dtype) for result in results]

    assert described("meta") == described("cpu")


@pytest.mark.parametrize("function", [na.gelu, na.glu, na.softmax], ids=repr)
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(2, 0, 1),
        lambda x: x.transpose(0, 2)[::2],
        lambda x: x[:, :1].expand(2, 3, 6).transpose(0, 1),
        lambda x: x.to(torch.int32),
    ],
    ids=["permuted", "sliced", "broadcast", "integers"],
)
def test_meta_results_have_the_layout_of_real_ones(function, view):
    for _ in range(2):
        real, meta = (function(view(normal(2, 4, 6, place=place))) for place in ("cpu", "meta"))
        assert (meta.shape, meta.stride(), meta.dtype) == (real.shape, real.stride(), real.dtype)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: na.glu(x, axis=0), ValueError, "odd length"),
        (lambda x: na.softmax(x, axis=2), ValueError, "axis is 2"),
        (lambda x: na.swiglu(x, x[0]), ValueError, "up has shape"),
        (lambda x: na.swiglu(normal(*X), x), ValueError, "up is on meta"),
        (lambda x: na.swiglu(x, x.double()), TypeError, "up has dtype"),
        (lambda x: na.gelu(x.to(torch.complex64)), TypeError, "complex64"),
        (lambda x: na.gelu(x, precision="best"), ValueError, "precision"),
        (lambda x: na.gelu(x, out=x[0]), ValueError, "out is a torch.float32 tensor of shape"),
        (lambda x: na.gelu(x, out=(x, x)), ValueError, "out is a tuple"),
        (lambda x: na.gelu(x.clone().requires_grad_(), out=x), ValueError, "autograd records"),
    ],
)
def test_traced_calls_are_checked(call, error, message):
    with pytest.raises(error, match=message):
        call(normal(*X, place="meta"))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["gelu", "bias", "bias number", "bias relu", "swiglu", "prelu", "softmax", "own op"])
def test_a_cuda_graph_of_both_passes_replays_on_new_data(name):
    function, shapes = CALLS[name]
    inputs, dy = operands(shapes, place="cuda", grad=True), normal(*X, place="cuda", seed=9)

    def step():
        y = function(*inputs)
        return y.detach(), *torch.autograd.grad(y, inputs, dy)

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step()
    for x in inputs:
        x.detach().mul_(-2)
    graph.replay()
    assert_same(captured, step())


@pytest.mark.gpu
def test_compile_with_cuda_graphs():
    function = compiled(block, "inductor", mode="reduce-overhead")
    for seed in range(4):  # a warm-up, a recording, and replays
        inputs = normal(3, 5, 8, place="cuda", seed=seed), normal(8, place="cuda")
        assert_same(function(*inputs).clone(), block(*inputs))
