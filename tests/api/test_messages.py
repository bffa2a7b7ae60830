"""No message prints a large value."""

import numpy as np
import pytest

import numba_act as na
from numba_act.compat import cann, miopen

X = np.ones(4, np.float32)
CALLS = {
    "parameter": lambda value: na.elu(X, value),
    "axis": lambda value: na.softmax(X, axis=value),
    "precision": lambda value: na.relu(X, precision=value),
    "approximate": lambda value: na.gelu(X, approximate=value),
    "device": lambda value: na.to_device(X, value),
    "op": na.get,
    "function": na.activation,
    "slope": lambda value: na.activation(lambda x: x, slope=value),
    "result": lambda value: na.activation(lambda x: value),
    "mode": miopen.ActivationDescriptor,
    "flag": lambda value: cann.gelu(X, high_precision=value),
    "data_size": lambda value: cann.gelu(X, out=X.copy(), data_size=value),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_large_value_is_not_printed(call):
    for value in (np.arange(900.0), list(range(900)), [np.arange(900.0)], "x" * 9000, 10**5000):
        with pytest.raises((TypeError, ValueError)) as refusal:
            CALLS[call](value)
        assert len(str(refusal.value)) < 450
        assert "set_int_max_str_digits" not in str(refusal.value)


def test_an_array_is_named_by_its_shape_and_a_small_value_is_printed():
    with pytest.raises(TypeError, match=r"^axis is an array \(ndarray\) of shape \(30, 30\); it must be"):
        na.softmax(X, axis=np.ones((30, 30)))
    with pytest.raises(TypeError, match=r"^axis is \[0, 1\]; it must be"):
        na.softmax(X, axis=[0, 1])
