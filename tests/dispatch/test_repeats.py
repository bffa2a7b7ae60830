"""A repeated call takes a shortcut. It must give, or raise, exactly what a first call would."""

import contextlib
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds_of_call import KINDS

import numba_act as na
from numba_act._dispatch import call

torch = pytest.importorskip("torch")
internals = pytest.importorskip("numba_act._hosts.torch.internals")


def read_only(x):
    x.flags.writeable = False
    return x


def freed(x):
    view = torch.cat([x.flatten(), x.flatten()])[x.numel() :].view(x.shape)
    view.untyped_storage().resize_(0)
    return view


def made_in_inference_mode(x):
    with torch.inference_mode():
        return x.clone()


# Each keeps the shape, which is what a shortcut is found by.
CHANGES = {
    np.asarray: [
        read_only,
        np.ma.array,
        np.asfortranarray,
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: x.view(np.int32) >> 29,
        lambda x: np.broadcast_to(x.flat[0], x.shape),
        lambda x: torch.tensor(x),
    ],
    torch.tensor: [
        made_in_inference_mode,
        freed,
        lambda x: x.requires_grad_(),
        lambda x: x.to_sparse(),
        lambda x: x.int(),
        lambda x: x.flatten()[0].expand(x.shape),
        lambda x: torch.complex(x, x).conj().imag,
        lambda x: torch._efficientzerotensor(x.shape),
        lambda x: x.numpy(),
    ],
}
MODES = [contextlib.nullcontext, torch.no_grad, torch.inference_mode, torch.autograd.forward_ad.dual_level]
each_mode = st.sampled_from(MODES)
PASSES = "_PASSES_BEFORE_EXACT_TEST"
NAMES = ["forward", "backward", "bias_backward", "gate"]


def outcome(kind, arguments, outs, mode):
    try:
        with mode():
            results = kind(arguments, outs)
    except (TypeError, ValueError, RuntimeError) as error:
        return type(error), str(error)
    return [(type(y), getattr(y, "requires_grad", None), na.to_host(y).tolist()) for y in results]


@settings(max_examples=400)
@given(st.sampled_from(NAMES), st.sampled_from(list(CHANGES)), st.booleans(), each_mode, each_mode, st.data())
def test_a_repeated_call_does_whatever_a_first_one_would(name, library, with_outs, earlier_mode, mode, data):
    kind = KINDS[name]
    slot = data.draw(st.integers(0, len(kind.inputs) + with_outs * len(kind.results_like) - 1))
    change = data.draw(st.sampled_from([*CHANGES[library], lambda x: x]))
    passes = data.draw(st.sampled_from([1, 1000]))  # a tensor's guard changes once it is in heavy use

    def operands(change):
        arguments = kind.arguments((4, 6))
        arrays = [*arguments.values(), *(np.zeros_like(arguments[like]) for like in kind.results_like)]
        arrays = [change(library(x)) if k == slot else library(x) for k, x in enumerate(arrays)]
        return dict(zip(arguments, arrays, strict=False)), arrays[len(arguments) :] if with_outs else None

    call._shortcuts_for.cache_clear()
    first = outcome(kind, *operands(change), mode)
    call._shortcuts_for.cache_clear()
    with patch.object(call, "_remember", wraps=call._remember) as adding, patch.object(internals, PASSES, passes):
        for _ in range(2):
            outcome(kind, *operands(lambda x: x), earlier_mode)
    assert adding.called or earlier_mode is MODES[-1]
    assert [outcome(kind, *operands(change), mode) for _ in range(2)] == [first, first]


def test_a_view_whose_storage_was_freed_since_the_last_call():
    flat = torch.ones(2048)
    view = flat[1024:]
    na.gelu(view)
    flat.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="x has had its storage freed"):
        na.gelu(view)


def test_an_inference_tensor_is_not_taken_for_a_plain_one_in_inference_mode():
    plain = torch.ones(6)
    with torch.inference_mode():
        made_there = -torch.ones(6)
        na.relu(plain, out=plain)
    with pytest.raises(ValueError, match="out is an inference tensor"):
        na.relu(made_there, out=made_there)
    assert made_there.tolist() == [-1] * 6


@pytest.mark.filterwarnings("error")
def test_an_input_from_broadcast_arrays_warns_of_nothing():
    x, _ = np.broadcast_arrays(np.float32([-1, 2]), np.ones((3, 2)))
    assert [na.relu(x).tolist() for _ in range(2)] == [[[0, 2]] * 3] * 2


def test_a_tuple_of_no_outs_under_autograd():
    gate = torch.ones(3, requires_grad=True)
    for _ in range(2):
        by_gate, by_up = na.reglu.backward(gate, gate, 2 * gate, out=(None, None))
        assert (by_gate.tolist(), by_up.tolist()) == ([2] * 3, [1] * 3)
