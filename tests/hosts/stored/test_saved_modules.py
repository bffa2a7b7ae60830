"""The modules of format 1 that its stored model lacks, in pickles with the names and the state that it wrote."""

import pickle

import pytest

import numba_act as na

torch = pytest.importorskip("torch")


def widening_activation(stock, op, params):
    state = vars(stock) | {"op": op, "params": params, "inplace": False}
    blank = b"\x80\x02cnumba_act._torch.modules\nWideningActivation\n)\x81"
    return pickle.loads(blank + pickle.dumps(state, 2)[2:-1] + pickle.BUILD + pickle.STOP)


@pytest.mark.parametrize(
    ("stock", "op", "params"),
    [
        (torch.nn.Softmax(0), na.softmax, {"axis": 0}),
        (torch.nn.LogSoftmax(1), na.log_softmax, {"axis": 1}),
        (torch.nn.Softplus(), na.softplus, {}),
    ],
    ids=["softmax", "log_softmax", "softplus"],
)
def test_a_widening_activation_becomes_its_stock_class_swapped(stock, op, params):
    from numba_act.torch import restore

    module, x = widening_activation(stock, op, params), torch.arange(6.0).view(2, 3)
    torch.testing.assert_close(module(x), stock(x))
    assert type(module) is type(stock)
    assert restore(module) == 1
    assert vars(module) == vars(stock)
