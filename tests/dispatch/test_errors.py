"""Bad input gets the right error, with a message that names the cause, before anything is written."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from fresh_process import run
from kinds_of_call import KINDS, SUMMED, each_kind, kinds_named, kinds_where
from numpy.lib.stride_tricks import as_strided

import numba_act as na

SHAPE = (4, 6)
with_several_inputs = kinds_where(lambda kind: len(kind.inputs) > 1)
with_two_results = kinds_where(lambda kind: len(kind.results_like) > 1)
with_parameters = kinds_where(lambda kind: not kind.takes_axis and "weight" not in kind.inputs)


def outs_for(kind, dtype=np.float32):
    return [np.full(shape, 7, dtype) for shape in kind.result_shapes(kind.shapes(SHAPE), SHAPE)]


def assert_refused(error, message, kind, *, outs=None, arguments=None, **keywords):
    """The call with these changes is refused, twice over, by our own code, and writes nothing."""
    arguments, outs = kind.arguments(SHAPE) | (arguments or {}), outs or outs_for(kind)
    arrays = [value for value in (*arguments.values(), *outs) if type(value) is np.ndarray]
    before = [array.tobytes() for array in arrays]
    for _ in range(2):
        with pytest.raises(error, match=message) as caught:
            kind(arguments, outs, **keywords)
        assert caught.type is error
        assert not {"numba", "llvmlite"} & {part for entry in caught.traceback for part in Path(entry.path).parts}
    assert [array.tobytes() for array in arrays] == before


class OnAnotherDevice:
    def __dlpack_device__(self):
        return 10, 0


class OfAnotherCudaLibrary:
    @property
    def __cuda_array_interface__(self):
        return {"shape": (0,), "typestr": "<f4", "data": (0, False), "version": 3}


def torch_form(change):
    return lambda x: change(pytest.importorskip("torch").from_numpy(x))


NOT_ARRAYS_OF_REALS = {
    "complex": (lambda x: x.astype(np.complex64), "complex64"),
    "complex number": (lambda x: 1j, "complex128"),
    "text": (lambda x: x.astype("U8"), "str"),
    "variable-width text": (lambda x: x.astype("T"), "String"),
    "string": (lambda x: "1.5", "str"),
    "bytes": (lambda x: x.astype("S8"), "bytes"),
    "object": (lambda x: x.astype(object), "object"),
    "dictionary": (lambda x: {"x": x}, "object"),
    "long double": (lambda x: x.astype(np.longdouble), "float(96|128)"),
    "dates": (lambda x: np.zeros(x.shape, "M8[s]"), "datetime64"),
    "records": (lambda x: np.zeros(x.shape, [("value", "f4")]), "void"),
    "float8": (lambda x: x.astype(ml_dtypes.float8_e4m3fn), "float8"),
    "masked": (np.ma.masked_invalid, "masked"),
    "sparse": (lambda x: pytest.importorskip("scipy.sparse").coo_array(x), "sparse"),
    "another device": (lambda x: OnAnotherDevice(), "on a device"),
    "another CUDA library": (lambda x: OfAnotherCudaLibrary(), "on a device"),
    "complex tensor": (torch_form(lambda x: x.cfloat()), "complex64"),
    "sparse tensor": (torch_form(lambda x: x.to_sparse()), "sparse"),
}


@each_kind
@pytest.mark.parametrize("what", NOT_ARRAYS_OF_REALS)
def test_what_is_not_an_array_of_reals(kind, what):
    if what == "long double" and np.dtype(np.longdouble).itemsize == 8:
        pytest.skip("long double is float64 here")
    spoil, cause = NOT_ARRAYS_OF_REALS[what]
    for name, x in kind.arguments(SHAPE).items():
        assert_refused(TypeError, rf"^{name} .*{cause}", kind, arguments={name: spoil(x)})


def test_a_tensor_on_an_unsupported_device():
    """In a process of its own, because importing numba_act.torch gives meta tensors a meaning."""
    pytest.importorskip("torch")
    script = """
        import torch, numba_act as na
        try:
            na.relu(torch.ones(3, device="meta"))
        except TypeError as error:
            print(error)
    """
    assert run(script).startswith("x is on the device meta; use the CPU or CUDA")


@pytest.mark.parametrize("make", ["x.untyped_storage().resize_(0)", "x = torch._efficientzerotensor(1000)"])
def test_a_tensor_without_its_memory(make):
    """Sharded training frees a parameter's storage in just this way."""
    pytest.importorskip("torch")
    script = f"""
        import torch, numba_act as na
        x = torch.ones(1000)
        na.relu(x)
        {make}
        try:
            assert not na.relu(x).any()
        except (TypeError, ValueError) as error:
            assert str(error).startswith("x ")
    """
    run(script)


@each_kind
def test_a_ragged_list(kind):
    for name in kind.inputs:
        assert_refused(ValueError, f"^{name} is not a regular array", kind, arguments={name: [[1.0, 2.0], [3.0]]})


@each_kind
def test_an_integer_beyond_float64(kind):
    for name in kind.inputs:
        assert_refused(ValueError, "too large.*float64", kind, arguments={name: 10**400})


@with_several_inputs
@pytest.mark.parametrize("dtype", ["float64", "float16", "int32"])
def test_dtypes_that_differ(kind, dtype):
    for name in set(kind.inputs) - {kind.lead}:
        other = kind.arguments(SHAPE, dtype)[name]
        message = f"^{name} has dtype {dtype}, but {kind.lead} has float32; make it float32"
        assert_refused(TypeError, message, kind, arguments={name: other})


@with_several_inputs
def test_only_a_bias_or_weight_may_be_wider_than_16_bit_data(kind):
    for name in set(kind.inputs) - {kind.lead}:
        for dtype in ["bfloat16", "float64"] + ["float32"] * (name not in SUMMED):
            arguments = kind.arguments(SHAPE, np.float16) | {name: kind.arguments(SHAPE, dtype)[name]}
            assert_refused(TypeError, f"^{name} has dtype {dtype}", kind, arguments=arguments)


@with_several_inputs
@pytest.mark.parametrize("shape", [(5,), (4,), (0,), (2, 4, 6), (1, 4, 6)], ids=str)
def test_shapes_that_do_not_fit(kind, shape):
    for name in set(kind.inputs) - {kind.lead}:
        message = f"^{name} has shape {re.escape(str(shape))}.*{re.escape(str(SHAPE))}"
        assert_refused(ValueError, message, kind, arguments={name: np.ones(shape, np.float32)})


@kinds_named("gate", "gate_backward")
def test_up_does_not_broadcast(kind):
    assert_refused(ValueError, "^up has shape .* must be the same", kind, arguments={"up": np.ones(6, np.float32)})


@kinds_where(lambda kind: kind.halves)
def test_an_axis_that_cannot_be_split(kind):
    assert_refused(ValueError, "^x has the odd length 13", kind, arguments={"x": np.ones((4, 13), np.float32)})
    assert_refused(ValueError, r"x has shape \(\); it needs an axis", kind, arguments={"x": np.float32(1)})


@kinds_where(lambda kind: kind.takes_axis)
def test_a_bad_axis(kind):
    kind(kind.arguments(SHAPE), outs_for(kind), axis=1)  # True and 1.0 must not find this call's plan
    for axis in (2, -3, 2**70):
        assert_refused(ValueError, f"^axis is {axis}, .* use -2 to 1", kind, axis=axis)
    for axis in (None, 1.0, True, np.True_, "1", (0, 1), np.array([0, 1]), np.array(1.0)):
        assert_refused(TypeError, "^axis is .*; it must be an integer", kind, axis=axis)


@each_kind
@pytest.mark.parametrize("precision", ["exact", "wide", "", None, 1, ["fast"]], ids=repr)
def test_an_unknown_precision(kind, precision):
    assert_refused(ValueError, "^precision is .*'default', 'high' or 'fast'", kind, precision=precision)


@each_kind
def test_an_unknown_parameter(kind):
    assert_refused(TypeError, "'gamma'", kind, gamma=1.0)


@with_parameters
def test_a_parameter_that_is_not_a_real_number(kind):
    name = "beta" if kind.halves or "gate" in kind.inputs else "alpha"
    for value in ("1", None, 1j, True, {1.0}, np.complex64(1)):
        assert_refused(TypeError, f"^{name} is .* must be a real scalar", kind, **{name: value})
    for value in (np.nan, np.float32("nan"), ml_dtypes.bfloat16("nan")):
        assert_refused(ValueError, f"^{name} is NaN", kind, **{name: value})
    assert_refused(ValueError, f"^{name} is too large", kind, **{name: 10**400})


@kinds_named("forward", "backward", "bias", "bias_backward", "gate", "gate_backward")
@pytest.mark.parametrize(
    ("op", "parameters"),
    [
        (na.clamp, {"low": 2, "high": 1}),
        (na.hardtanh, {"min_val": 2, "max_val": 1}),
        (na.softplus, {"beta": 0}),
        (na.softplus, {"beta": -0.0}),
        (na.celu, {"alpha": 0}),
    ],
    ids=str,
)
def test_parameters_that_make_no_function(kind, op, parameters):
    op = na.gated(op) if "gate" in kind.inputs else op
    kind = kind._replace(function=op.backward if kind.backward else op)
    assert_refused(ValueError, ".*".join(parameters), kind, **parameters)


def test_parameters_given_too_often():
    with pytest.raises(TypeError, match=r"elu got 2 parameters.*alpha"):
        na.elu(1.0, 1.0, 1.0)
    with pytest.raises(TypeError, match="alpha both by position and by name"):
        na.elu(1.0, 1.0, alpha=1.0)


def test_backward_takes_exactly_one_of_x_and_y():
    x = np.ones(SHAPE, np.float32)
    assert_refused(ValueError, "both x and y", KINDS["backward"], y=x)
    assert_refused(ValueError, "neither x nor y", KINDS["backward"], arguments={"x": None})
    assert_refused(ValueError, "gelu.*pass x instead", KINDS["from_y"]._replace(function=na.gelu.backward))
    assert_refused(ValueError, "positive parameters", KINDS["from_y"], alpha=-1)
    assert_refused(ValueError, "output alone", KINDS["softmax_backward"], x=x)


def read_only(out):
    out.flags.writeable = False
    return out


BAD_OUTS = {
    "longer": (lambda out: np.append(out, out, -1), "has shape"),
    "with one more axis": (lambda out: out[None], "has shape"),
    "wider": (lambda out: out.astype(np.float64), "has dtype float64.*float32"),
    "integers": (lambda out: out.astype(np.int32), "has dtype int32.*float32"),
    "complex": (lambda out: out.astype(np.complex64), "has dtype complex64.*float32"),
    "read-only": (read_only, "is read-only"),
    "broadcast": (lambda out: as_strided(out, strides=[0] * out.ndim), "overlaps itself"),
    "sliding window": (lambda out: as_strided(out, strides=[4, 2][-out.ndim :]), "overlaps itself"),
    "list": (lambda out: out.tolist(), "is a list"),
    "scalar": (lambda out: np.float32(0), "is a float32"),
    "expanded tensor": (torch_form(lambda out: out[..., :1].expand(out.shape)), "overlaps itself"),
}


@each_kind
@pytest.mark.parametrize("what", BAD_OUTS)
def test_a_bad_out(kind, what):
    spoil, cause = BAD_OUTS[what]
    kind(kind.arguments(SHAPE), outs_for(kind))  # a remembered plan must not let it through
    for k in range(len(kind.results_like)):
        outs = outs_for(kind)
        outs[k] = spoil(outs[k])
        name = "out" if len(outs) == 1 else rf"out\[{k}\]"
        assert_refused(ValueError, f"^{name} {cause}", kind, outs=outs)


@each_kind
def test_the_wrong_number_of_outs(kind):
    outs = outs_for(kind)
    assert_refused(ValueError, f"^out is a tuple of {len(outs) + 1}; it must be", kind, outs=[*outs, None])
    if len(outs) > 1:
        assert_refused(ValueError, "^out is a single ndarray; it must be a tuple of 2", kind, outs=outs[:1])


@with_two_results
def test_outs_that_overlap_each_other(kind):
    first, second = outs_for(kind)
    shared = first.reshape(-1)[-second.size :].reshape(second.shape)
    assert_refused(ValueError, r"out\[0\] and out\[1\] overlap", kind, outs=[first, shared])


def test_an_out_whose_rows_interleave_is_not_taken_for_one_that_overlaps():
    out = as_strided(np.zeros(16, np.float32), (3, 3), (8, 12))
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    np.testing.assert_array_equal(na.relu(x, out=out), x)


@pytest.mark.gpu
@each_kind
def test_devices_that_differ(kind):
    on_gpu = {name: na.to_device(x, "cuda") for name, x in kind.arguments(SHAPE).items()}
    assert_refused(ValueError, r"^out\S* is on the CPU; it must be on GPU", kind, arguments=on_gpu)
    for name in set(kind.inputs) - {kind.lead}:
        message = f"^{name} is on GPU ., but {kind.lead} is on the CPU"
        assert_refused(ValueError, message, kind, arguments={name: on_gpu[name]})


@pytest.mark.parametrize("lookup", [na.get, na.gated])
@pytest.mark.parametrize(
    ("op", "nearest"), [("sigmod", "sigmoid"), ("gelu_10", "gelu"), (11, "clamp"), (-1, "identity")]
)
def test_an_unknown_op_suggests_the_nearest(lookup, op, nearest):
    with pytest.raises(ValueError, match=f"{op}.*nearest.*'{nearest}"):
        lookup(op)


@pytest.mark.parametrize("device", ["gpu", "cuda:0", 0, np.zeros(2)], ids=repr)
def test_an_unknown_device(device):
    with pytest.raises(ValueError, match=r"^device is .*use 'cuda', 'cpu', or None"):
        na.to_device(np.ones(2), device)
