"""Arrays of libraries that have no adapter are host data, and come back as NumPy arrays."""

import numpy as np
import pytest

import numba_act as na


def test_jax_arrays_work_but_their_tracers_are_refused_by_name():
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.float32([-1, 2]), jax.devices("cpu")[0])
    np.testing.assert_array_equal(na.relu(x), np.float32([0, 2]), strict=True)
    for transform in (jax.jit, jax.vmap, jax.jacfwd):
        with pytest.raises(TypeError, match=r"^x is being traced by JAX.*jax\.pure_callback") as caught:
            transform(lambda x: na.relu(x))(x)
        assert caught.type is TypeError
    assert jax.jit(lambda x: jax.pure_callback(na.relu, jax.ShapeDtypeStruct(x.shape, x.dtype), x))(x).tolist() == [
        0,
        2,
    ]


def test_pandas_is_matched_by_position_and_transform_keeps_its_labels():
    pandas = pytest.importorskip("pandas")
    x, bias = pandas.Series([-1.0, 2.0], ["a", "b"]), pandas.Series([10.0, 20.0], ["b", "a"])
    np.testing.assert_array_equal(na.relu(x, bias=bias), np.float64([9, 22]), strict=True)
    frame = pandas.DataFrame({"x": x})
    assert frame.transform(na.relu).to_dict() == {"x": {"a": 0, "b": 2}}


def test_apply_ufunc_keeps_the_labels_and_laziness_of_xarray():
    xarray, dask_array = pytest.importorskip("xarray"), pytest.importorskip("dask.array")
    x = xarray.DataArray(dask_array.from_array([-1.0, 2.0], 1), coords={"time": [5, 6]})
    np.testing.assert_array_equal(na.relu(x), np.float64([0, 2]), strict=True)
    y = xarray.apply_ufunc(na.relu, x, dask="allowed")
    assert isinstance(y.data, dask_array.Array)
    assert y.sel(time=6).compute() == 2
