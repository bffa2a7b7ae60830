"""ONNX's operators, against its own node cases and schemas and against exact formulas."""

import importlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from spies import spy_on_runners

import numba_act as na

onnx = pytest.importorskip("onnx")

from onnx import helper  # noqa: E402
from onnx.backend.test.case import node as node_cases  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402

from numba_act.compat.onnx import from_node, reference_ops  # noqa: E402

NAMES = [
    *["Selu", "Abs", "Celu", "Clip", "Elu", "Gelu", "GeGLU", "HardSigmoid", "HardSwish", "LeakyRelu", "LogSoftmax"],
    *["Mish", "PRelu", "Relu", "Shrink", "Sigmoid", "Softmax", "Softplus", "Softsign", "SwiGLU", "Swish", "Tanh"],
    "ThresholdedRelu",
]
SCHEMAS = [schema for schema in onnx.defs.get_all_schemas_with_history() if schema.name in NAMES and not schema.domain]
MICROSOFT = "com.microsoft"
X = np.random.default_rng(0).normal(0, 2, (2, 3, 4)).astype(np.float32)
WIDE = X.astype(float)


def collect_cases():
    """Importing a module registers its cases. ONNX's own collector would build those of every operator."""
    for name in {schema.name for schema in SCHEMAS}:
        importlib.import_module(f"{node_cases.__name__}.{name.lower()}")
    single = [case for case in node_cases._NodeTestCases if len(case.model.graph.node) == 1]
    return sorted((case for case in single if case.model.graph.node[0].op_type in NAMES), key=lambda case: case.name)


CASES = collect_cases()


@pytest.fixture
def launches(monkeypatch):
    """The calls that reach our kernels."""
    return spy_on_runners(monkeypatch)


def make(op_type, inputs=1, domain="", **attributes):
    return helper.make_node(op_type, list("abc"[:inputs]), ["y"], domain=domain, **attributes)


def evaluate(node, opset, *inputs):
    graph = helper.make_graph([node], "test", [], [])
    evaluator = ReferenceEvaluator(graph, opsets={node.domain: opset}, new_ops=reference_ops())
    return evaluator.run(["y"], dict(zip(node.input, inputs, strict=True)))[0]


@pytest.fixture(params=["from_node", "evaluator", pytest.param("from_node on cuda", marks=pytest.mark.gpu)])
def run(request):
    def directly(node, opset, *inputs):
        if request.param.endswith("cuda"):
            inputs = [None if x is None else na.to_device(x, device="cuda") for x in inputs]
        return na.to_host(from_node(node, opset)(*inputs))

    return evaluate if request.param == "evaluator" else directly


def check_case(case, function, launches):
    ((inputs, (expected,)),) = case.data_sets
    result = function(dict(zip([value.name for value in case.model.graph.input], inputs, strict=True)))
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    rtol = 2**-6 if expected.dtype.name == "bfloat16" else case.rtol  # as in ONNX's own runner
    assert_allclose(result.astype(float), expected.astype(float), rtol=rtol, atol=case.atol)
    assert len(launches) == (expected.dtype.kind not in "iu")


def test_every_operator_has_node_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == {schema.name for schema in SCHEMAS}
    assert {schema.name for schema in SCHEMAS} >= set(NAMES) - {"GeGLU"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case_from_node(device, launches, case):
    (node,), (opset,) = case.model.graph.node, case.model.opset_import

    def function(feeds):
        inputs, operator = [feeds.get(name) for name in node.input], from_node(node, opset.version)
        return operator(*inputs) if inputs[0].dtype.kind in "iu" else device.call(operator, *inputs)

    check_case(case, function, launches)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case_in_the_evaluator(launches, case):
    evaluator = ReferenceEvaluator(case.model, new_ops=reference_ops())
    check_case(case, lambda feeds: evaluator.run(None, feeds)[0], launches)


@pytest.mark.parametrize("schema", sorted(SCHEMAS, key=lambda s: s.name), ids=lambda s: f"{s.name}-{s.since_version}")
def test_each_opset_has_its_schemas_attributes_and_defaults(schema):
    inputs, opset = [X] * schema.min_input, schema.since_version
    defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
    stated = make(schema.name, len(inputs), **{name: helper.get_attribute_value(a) for name, a in defaults.items()})
    if "consumed_inputs" in schema.attributes:
        stated.attribute.append(helper.make_attribute("consumed_inputs", [0]))
    expected = from_node(stated, opset)(*inputs)
    assert_array_equal(from_node(make(schema.name, len(inputs)), opset)(*inputs), expected)
    assert_array_equal(evaluate(make(schema.name, len(inputs)), opset, *inputs), expected)
    if not onnx.defs.has(schema.name, opset - 1):
        with pytest.raises(ValueError, match=f"use {opset} or later"):
            from_node(stated, opset - 1)


@pytest.mark.parametrize(
    ("opset", "alpha", "gamma"),
    [(1, 1.6732, 1.0507), (5, 1.6732, 1.0507), *[(k, 1.6732631921768188, 1.0507010221481323) for k in (6, 22)]],
)
def test_selu_has_its_own_opsets_defaults(run, opset, alpha, gamma):
    x = np.array([-np.inf, -1e-20, 20])
    assert_allclose(run(make("Selu"), opset, x), [-gamma * alpha, -1e-20 * gamma * alpha, 20 * gamma], rtol=1e-15)


def tanh_gelu(x):
    return x * special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


ROW, CHANNELS = np.float32([0.5, -1, 2, 0]), np.float32([0.5, -1, 2])
SUM = (X + ROW).astype(float)
ONE, MINUS_TWO = np.array(1, np.float32), np.array(-2, np.float32)
FORMULAS = {
    "microsoft Gelu": (make("Gelu", 1, MICROSOFT), 1, [], WIDE * special.ndtr(WIDE)),
    "BiasGelu": (make("BiasGelu", 2, MICROSOFT), 1, [ROW], SUM * special.ndtr(SUM)),
    "FastGelu": (make("FastGelu", 1, MICROSOFT), 1, [], tanh_gelu(WIDE)),
    "FastGelu, bias": (make("FastGelu", 2, MICROSOFT), 1, [ROW], tanh_gelu(SUM)),
    "FastGelu, bias omitted": (make("FastGelu", 2, MICROSOFT), 1, [None], tanh_gelu(WIDE)),
    "QuickGelu": (make("QuickGelu", 1, MICROSOFT), 1, [], WIDE * special.expit(1.702 * WIDE)),
    "QuickGelu, alpha": (make("QuickGelu", 1, MICROSOFT, alpha=0.5), 1, [], WIDE * special.expit(WIDE / 2)),
    "GeGLU": (make("GeGLU", 2, approximate="tanh"), 29, [X], tanh_gelu(WIDE) * WIDE),
    "HardSigmoid": (make("HardSigmoid", alpha=-0.5, beta=0.25), 6, [], np.clip(0.25 - WIDE / 2, 0, 1)),
    "Shrink": (make("Shrink", lambd=1.0, bias=3.0), 9, [], np.where(abs(WIDE) > 1, WIDE - 3 * np.sign(WIDE), 0)),
    "Clip 1": (make("Clip", max=1.0), 1, [], np.minimum(WIDE, 1)),
    "Clip 6": (make("Clip", min=-2.0), 10, [], np.maximum(WIDE, -2)),
    "Clip 6, crossed": (make("Clip", min=1.0, max=-2.0), 6, [], np.full(X.shape, -2)),
    "Clip 11, crossed": (make("Clip", 3), 11, [ONE, MINUS_TWO], np.full(X.shape, -2)),
    "Clip 11, no min": (make("Clip", 3), 11, [None, ONE], np.minimum(WIDE, 1)),
    "Clip 11, NaN": (make("Clip", 2), 11, [np.array(np.nan, np.float32)], np.full(X.shape, np.nan)),
    "PRelu 6, by channel": (make("PRelu", 2), 6, [CHANNELS], np.where(X > 0, WIDE, WIDE * CHANNELS[:, None])),
    "PRelu 6, shared": (make("PRelu", 2), 6, [ROW[:1]], np.where(X > 0, WIDE, WIDE / 2)),
    "PRelu 7": (make("PRelu", 2), 7, [ROW], np.where(X > 0, WIDE, WIDE * ROW)),
    "Softmax 1": (make("Softmax"), 1, [], special.softmax(WIDE, (1, 2))),
    "Softmax 11, axis 0": (make("Softmax", axis=0), 12, [], special.softmax(WIDE)),
    "Softmax 11, last axis": (make("Softmax", axis=2), 11, [], special.softmax(WIDE, 2)),
    "LogSoftmax 11": (make("LogSoftmax", axis=-2), 11, [], special.log_softmax(WIDE, (1, 2))),
    "Softmax 13": (make("Softmax", axis=1), 13, [], special.softmax(WIDE, 1)),
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", FORMULAS)
def test_what_the_node_cases_leave_out(run, launches, name, order):
    node, opset, others, expected = FORMULAS[name]
    result = run(node, opset, np.asarray(X, order=order), *others)
    assert_allclose(result, expected.astype(np.float32), rtol=3e-6, strict=True)
    assert launches


def test_old_softmax_of_nothing(run):
    assert run(make("Softmax"), 11, X[:, :0]).shape == (2, 0, 4)


@pytest.mark.parametrize("name", ["Softmax 1", "PRelu 6, by channel", "Clip 11, no min", "Shrink"])
@pytest.mark.parametrize(("library", "convert"), [("torch", "tensor"), ("dask.array", "from_array")])
def test_other_kinds_of_array_keep_their_kind(name, library, convert):
    node, opset, others, expected = FORMULAS[name]
    convert = getattr(pytest.importorskip(library), convert)
    inputs = [None if x is None else convert(x) for x in (X, *others)]
    result = pickle.loads(pickle.dumps(from_node(node, opset)))(*inputs)
    assert type(result) is type(inputs[0])
    assert_allclose(na.to_host(result), expected, rtol=3e-6)


def scaled_selu():
    node = make("Selu")
    node.attribute.append(onnx.AttributeProto(name="gamma", ref_attr_name="scale", type=onnx.AttributeProto.FLOAT))
    return helper.make_function("local", "Scaled", ["a"], ["y"], [node], [helper.make_opsetid("", 1)], ["scale"])


def test_an_attribute_follows_its_functions(launches):
    body = ReferenceEvaluator(scaled_selu(), new_ops=reference_ops())
    calls = [helper.make_node("Scaled", ["x"], [f"y{k}"], domain="local", scale=float(k)) for k in (2, 3)]
    evaluator = ReferenceEvaluator(helper.make_graph(calls, "test", [], []), opsets={"local": 1}, functions=[body])
    results = evaluator.run(["y2", "y3"], {"x": np.array([-np.inf, 1])})
    assert_allclose(results, [[-2 * 1.6732, 2], [-3 * 1.6732, 3]], rtol=1e-15)
    assert len(launches) == 2


@pytest.mark.parametrize(
    ("node", "others", "expected"),
    [
        (make("Abs"), [], [2**60 + 1, 0, 3]),
        (make("Relu"), [], [0, 0, 3]),
        (make("Clip", 3), [None, np.array(2)], [-(2**60) - 1, 0, 2]),
        (make("PRelu", 2), [np.array([-1])], [2**60 + 1, 0, 3]),
    ],
)
def test_integers_are_left_to_onnx(launches, node, others, expected):
    inputs = np.array([-(2**60) - 1, 0, 3]), *others
    assert_array_equal(from_node(node, 16)(*inputs), np.array(expected), strict=True)
    assert_array_equal(evaluate(node, 16, *inputs), np.array(expected), strict=True)
    assert not launches


def test_an_integer_tensor_is_refused():
    with pytest.raises(TypeError, match="x is a Tensor of integers"):
        from_node(make("Relu"), 14)(pytest.importorskip("torch").arange(3))


@pytest.mark.parametrize(
    ("node", "opset", "inputs", "error", "message"),
    [
        (make("Conv"), 22, [], ValueError, "'Conv'.*Selu.*ThresholdedRelu.*QuickGelu"),
        (make("Relu", 1, MICROSOFT), 1, [], ValueError, "'Relu' of the domain 'com.microsoft'"),
        ("Relu", 22, [], TypeError, "node is a str"),
        (make("Relu"), "22", [], TypeError, "opset is '22'"),
        (make("Clip", min=0.0), 13, [], ValueError, "Clip of opset 13 has no attribute 'min'"),
        (make("Elu", alpha="big"), 22, [], TypeError, "alpha is b'big'"),
        (make("Softmax", axis=1.0), 13, [], TypeError, "axis is 1.0"),
        (scaled_selu().node[0], 1, [], ValueError, "refers to the attribute 'scale'"),
        (make("Relu"), 22, [X, X], TypeError, "it takes x$"),
        (make("BiasGelu", 2, MICROSOFT), 1, [X, None], TypeError, "it takes x, bias"),
        (make("Clip", 2), 13, [X, ROW], ValueError, r"min has shape \(4,\)"),
        (make("Softmax", axis=3), 11, [X], ValueError, "axis is 3"),
        (make("Gelu", approximate="erf"), 20, [X], ValueError, "approximate is 'erf'"),
    ],
)
def test_bad_input_is_refused(node, opset, inputs, error, message):
    with pytest.raises(error, match=message):
        from_node(node, opset)(*inputs)


def test_without_onnx_the_error_names_the_extra():
    program = "import sys; sys.modules['onnx'] = None; from numba_act.compat import cann, miopen, onnx"
    last_line = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError") and "extra `onnx`" in last_line


@pytest.mark.parametrize(
    ("low", "high", "y", "gradients"),
    [
        (-1.0, 2.0, [-1, -1, 0, 2, 2], [[0, 0, 1, 1, 0], 2, 1]),
        (1.0, 0.5, [0.5] * 5, [[0] * 5, 0, 5]),
    ],
)
def test_clips_bounds_get_their_gradients(low, high, y, gradients):
    torch = pytest.importorskip("torch")
    clip = from_node(helper.make_node("Clip", ["x", "min", "max"], ["y"]), 13)
    inputs = [torch.tensor(each, requires_grad=True) for each in ([-3.0, -1.0, 0.0, 2.0, 4.0], low, high)]
    assert clip(*inputs).tolist() == y
    assert [each.tolist() for each in torch.autograd.grad(clip(*inputs).sum(), inputs)] == gradients
    for k in range(3):
        for nan in (inputs[k] * np.nan, inputs[k].detach() * np.nan):
            assert clip(*inputs[:k], nan, *inputs[k + 1 :]).isnan().all()
