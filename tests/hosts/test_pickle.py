"""New pickles name public modules, so that private ones stay free to move."""

import pickle
import pickletools

import numba
import pytest

import numba_act as na


def private_modules_in(stored):
    words = (argument for _, argument, _ in pickletools.genops(pickle.dumps(stored)) if isinstance(argument, str))
    return [word for word in words if word.startswith("numba_act") and "._" in word]


def test_a_private_module_would_be_noticed():
    assert private_modules_in(type(na.relu)) == ["numba_act._api.operation"]


def test_a_notebooks_op_and_numbas_type_of_an_op():
    own = na.activation(lambda x: 2 * x)
    for stored in (own, own.backward, na.gated(own), numba.typeof(na.gelu), numba.typeof(na.gelu.backward)):
        assert private_modules_in(stored) == []
        assert pickle.loads(pickle.dumps(stored)) is stored


def test_swapped_modules():
    torch = pytest.importorskip("torch")
    from numba_act.torch import swap

    model = torch.nn.Sequential(torch.nn.PReLU(), torch.nn.Softplus(), torch.nn.GELU())
    assert swap(model) == 3
    assert private_modules_in(model) == []
    assert list(map(type, pickle.loads(pickle.dumps(model)))) == list(map(type, model))


def test_a_fused_module_that_has_run():
    torch = pytest.importorskip("torch")
    from numba_act.torch import fuse, restore

    module = pytest.importorskip("transformers.activations").QuickGELUActivation()
    assert fuse(module)
    module(torch.ones(3, requires_grad=True))
    for stored in (module, module.forward, vars(module), fuse, restore):
        assert private_modules_in(stored) == []
    assert restore(pickle.loads(pickle.dumps(module))) == 1
