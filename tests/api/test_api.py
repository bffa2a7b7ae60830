"""The public names, and how ops present themselves."""

import copy
import inspect
import pickle
import pydoc
import re
from pathlib import Path

import numpy as np
import pytest

import numba_act as na

# Stored IDs and names must keep their meaning for good.
IDS = dict(enumerate("identity sigmoid tanh relu softplus abs power clipped_relu leaky_relu elu clamp".split())) | dict(
    enumerate(
        "square sqrt linear selu gelu gelu_tanh faster_gelu silu mish hardsigmoid hardswish hardtanh relu6 celu "
        "softsign logsigmoid tanhshrink softshrink hardshrink threshold relu2 squareplus exp log "
        "snake snake_beta xielu".split(),
        32,
    )
)
FUSED = "glu prelu swiglu geglu reglu silu_and_mul gelu_and_mul gelu_tanh_and_mul softmax log_softmax".split()
FUSED += "clamped_swiglu rms_norm layer_norm group_norm logsumexp cross_entropy rotary".split()
FUNCTIONS = "Op activation activations anti_aliased cuda_available detach gated get packed to_device to_host".split()
FUNCTIONS += ["scan"]
X = np.linspace(-3, 3, 13, dtype=np.float32)


def test_the_version_has_one_source():
    configuration = pytest.importorskip("setuptools.config.setupcfg")
    setup = Path(na.__file__).parents[1] / "setup.cfg"
    assert configuration.read_configuration(setup)["metadata"]["version"] == na.__version__
    assert na.__version__ not in setup.read_text("utf-8")


def test_the_public_names_are_exactly_these():
    expected = {*IDS.values(), "quick_gelu", "swish", *FUSED, *FUNCTIONS}
    assert set(na.__all__) == expected
    assert {name for name in vars(na) if not name.startswith("_")} - {"compat", "testing", "torch"} == expected


def test_ids_and_names():
    assert [(op.id, op.name) for op in na.activations()] == list(IDS.items())
    for op_id, name in IDS.items():
        op = getattr(na, name)
        assert op is na.get(op_id) is na.get(name) is na.get(name.upper()) is na.get(na.Op[name.upper()]) is na.get(op)
        assert op is na.get(np.int64(op_id))


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *((spelling, "gelu_tanh") for spelling in ("gelu_new", "gelu_fast", "GELU_PyTorch_Tanh", "gelu_accurate")),
        ("gelu_python", "gelu"),
        ("expit", "sigmoid"),
        ("quick_gelu", "faster_gelu"),
        ("Swish", "silu"),
        ("xIELU", "xielu"),
    ],
)
def test_other_spellings(spelling, name):
    assert na.get(spelling).name == name


@pytest.mark.parametrize(("unknown", "nearest"), [("gelu_10", "gelu"), ("sigmod", "'sigmoid'"), (11, "clamp")])
def test_an_unknown_op_suggests_the_nearest(unknown, nearest):
    with pytest.raises(ValueError, match=nearest):
        na.get(unknown)


@pytest.mark.parametrize("name", [*IDS.values(), *FUSED])
def test_every_op_has_help_and_pickles_by_name(name):
    for op in (getattr(na, name), getattr(na, name).backward):
        assert pickle.loads(pickle.dumps(op)) is op is copy.deepcopy(op)
        shown = pydoc.plain(pydoc.render_doc(op))
        unwrapped = re.sub(r"\n *", "", shown.replace(",\n", ", \n"))  # from Python 3.13, a line for each parameter
        assert str(inspect.signature(op)) in unwrapped
        assert op.__doc__.splitlines()[0] in shown
        assert "args" not in inspect.signature(op).parameters


def test_stored_pickles_name_nothing_private():
    assert pickle.loads(b"cnumba_act\nelu\n.") is na.elu
    for stored in (na.elu, na.elu.backward, na.swiglu, na.gated("mish"), na.Op.ELU, *map(vars(na).get, FUNCTIONS)):
        assert b"numba_act._" not in pickle.dumps(stored)
        assert pickle.loads(pickle.dumps(stored)) is stored


def test_signatures():
    assert str(inspect.signature(na.elu)) == "(x, alpha=1.0, *, bias=None, out=None, precision='default')"
    assert str(inspect.signature(na.swiglu)) == "(gate, up, beta=1.0, *, out=None, precision='default')"


def test_parameters_by_position_or_name(device):
    expected = np.float32(0.5) * np.maximum(X, 0) + 1
    positive = np.maximum(X, 0)
    for args, named in [((1, 0.5), {}), ((1,), {"beta": np.float32(0.5)}), ((), {"beta": 0.5, "alpha": np.int8(1)})]:
        np.testing.assert_array_equal(device.call(na.linear, positive, *args, **named), expected)


def test_approximate_chooses_the_form_of_gelu(device):
    tanh_form = device.call(na.gelu_tanh, X)
    assert not np.array_equal(device.call(na.gelu, X, approximate="none"), tanh_form)
    np.testing.assert_array_equal(device.call(na.gelu, X, approximate="Tanh"), tanh_form)
    np.testing.assert_array_equal(device.call(na.geglu, X, np.ones_like(X), approximate="tanh"), tanh_form)
    np.testing.assert_array_equal(
        device.call(na.gelu.backward, X, X, approximate="tanh"), device.call(na.gelu_tanh.backward, X, X)
    )


def test_a_new_parameter_compiles_nothing():
    from numba_act._kernels import tasks

    na.elu(X)
    compiled = len(tasks._addresses)
    assert na.elu(np.float32([-np.inf] * 13), alpha=0.375)[0] == -0.375
    assert len(tasks._addresses) == compiled


def test_to_device_without_a_gpu_changes_nothing():
    moved = na.to_device(X)
    assert (moved is X) == (not na.cuda_available())
    np.testing.assert_array_equal(na.to_host(moved), X)


def test_a_repeated_call_never_takes_the_parameters_of_an_earlier_one(device):
    """These are equal to Python, or the same numbers under other names."""
    x = device.put(np.float32([-2]))
    for _ in range(2):
        signs = [np.signbit(na.to_host(na.threshold(x, 0, zero)))[0] for zero in (0.0, -0.0, 0)]
        assert signs == [False, True, False]
        calls = [na.linear(x, 3), na.linear(x, beta=3), na.linear(x, alpha=1, beta=3), na.linear(x, beta=1, alpha=3)]
        assert [na.to_host(y)[0] for y in calls] == [1, -6, -5, 1]
        assert na.to_host(na.linear(x, 1))[0] == -1
        with pytest.raises(TypeError, match="alpha is True"):
            na.linear(x, True)
