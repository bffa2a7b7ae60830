"""The GPU libraries: their arrays, streams, graphs, threads and failures."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fresh_process import run
from kinds_of_call import assert_same_bits, each_float, kinds_named
from raw_memory import download

import numba_act as na
from numba_act._runtime import cuda

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

DELAY_CYCLES = 400_000_000  # a fifth of a second: far longer than the host takes to queue what follows
RAMP = np.linspace(-4, 4, 4099, dtype=np.float32)
RECTIFIED = np.maximum(RAMP, 0)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def tensor_of(array):
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name)).cuda()


def cupy_array_of(array):
    cupy = pytest.importorskip("cupy")
    raw = cupy.asarray(array.reshape(-1).view(np.uint8))
    return cupy.ndarray(array.shape, array.dtype, raw.data)


def numba_array_of(array):
    return na.to_device(array, device="cuda")


each_library = pytest.mark.parametrize(
    "put", [tensor_of, cupy_array_of, numba_array_of], ids=["torch", "cupy", "numba"]
)


def delay(stream):
    """Keep a PyTorch stream busy, so that work which strays to another overtakes it."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)


def ramp_that_arrives_late(stream):
    """Zeros for now. The kernels are loaded first, because loading may wait for the whole GPU."""
    ramp, x = tensor_of(RAMP), tensor_of(np.zeros_like(RAMP))
    na.relu(x)
    torch.cuda.synchronize()
    delay(stream)
    with torch.cuda.stream(stream):
        x.copy_(ramp)
    x.source = ramp  # must outlive the copy
    return x


@each_library
@each_float
@kinds_named("forward", "bias_backward", "packed", "softmax")
def test_results_are_of_the_inputs_kind_and_agree_with_the_cpu(put, dtype, kind):
    host = kind.arguments((300, 64), dtype)
    arguments = {name: put(array) for name, array in host.items()}
    x, tolerance = arguments[kind.lead], {2: 2**-6, 4: 1e-5, 8: 1e-13}[dtype.itemsize]
    for _ in range(2):  # a repeated call takes a shorter way
        for result, expected in zip(kind(arguments), kind(host), strict=True):
            assert (type(result), result.dtype) == (type(x), x.dtype)
            assert getattr(result, "device", None) == getattr(x, "device", None)
            got, expected = na.to_host(result).astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance * np.abs(expected).mean())


@each_library
def test_out_is_written_and_returned(put):
    x, out = put(RAMP), put(np.full_like(RAMP, np.nan))
    assert na.relu(x, out=out) is out
    assert_same_bits(na.to_host(out), RECTIFIED)
    assert na.relu(x, out=x) is x
    assert_same_bits(na.to_host(x), RECTIFIED)


@each_library
def test_a_python_number_beside_an_array(put):
    assert_same_bits(na.to_host(na.prelu(put(RAMP), 0.5)), np.where(RAMP > 0, RAMP, RAMP / 2))


@each_library
@pytest.mark.parametrize("shape", [(), (0,), (3, 0)], ids=str)
def test_0_d_and_empty(put, shape):
    x = put(np.full(shape, 2, np.float32))
    assert type(na.relu(x)) is type(x)
    assert_same_bits(na.to_host(na.relu(x)), np.full(shape, 2, np.float32))


@each_library
def test_integers(put):
    x = np.arange(-8, 8, dtype=np.int32)
    assert_same_bits(na.to_host(na.relu(put(x))), np.maximum(x, 0).astype("f4" if put is tensor_of else "f8"))


@each_library
def test_data_never_moves_between_devices_unasked(put):
    x, out = put(RAMP), np.zeros_like(RAMP)
    with pytest.raises(ValueError, match="dy is on the CPU, but x is on GPU"):
        na.relu.backward(RAMP, x)
    with pytest.raises(ValueError, match="out is on the CPU"):
        na.relu(x, out=out)
    with pytest.raises(ValueError, match="out is on GPU"):
        na.relu(RAMP, out=x)
    assert not out.any()
    assert_same_bits(na.to_host(x), RAMP)


def test_channels_last_is_kept(cupy):
    host = RAMP[:400].reshape(2, 5, 5, 8)
    expected = np.maximum(host, 0).transpose(0, 3, 1, 2)
    y = na.relu(tensor_of(host).permute(0, 3, 1, 2))
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert_same_bits(na.to_host(y), expected)
    for x in (cupy_array_of(host).transpose(0, 3, 1, 2), numba_array_of(host.transpose(0, 3, 1, 2))):
        assert na.relu(x).strides == expected.strides
        assert_same_bits(na.to_host(na.relu(x)), expected)


def test_slices_of_a_numba_array():
    for part in (slice(3, None), slice(1, 2000, 3)):
        x = numba_array_of(RAMP)[part]
        assert_same_bits(na.to_host(x), RAMP[part])
        assert_same_bits(na.to_host(na.relu(x)), RECTIFIED[part])


def test_a_numba_view_of_another_librarys_memory():
    tensor = tensor_of(RAMP)
    assert_same_bits(na.to_host(na.relu(cuda.require().as_cuda_array(tensor))), RECTIFIED)


def test_items_off_their_boundary_are_refused(cupy):
    raw = cupy.zeros(64, np.uint8)
    with pytest.raises(ValueError, match="multiples of its itemsize"):
        na.relu(cupy.ndarray((4,), np.float32, raw.data + 2))


@each_float
@pytest.mark.parametrize("view", [np.s_[...], np.s_[::-1, 1::2], np.s_[:0], np.s_[1, 2, ...]], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_to_device_and_back(dtype, view, order):
    host = RAMP[:60].astype(dtype).reshape(6, 10, order=order)[view]
    moved = na.to_device(host)
    assert hasattr(moved, "gpu_data")
    assert na.to_device(moved) is moved
    assert_same_bits(na.to_host(moved), host)


def test_to_device_keeps_tensors_and_cupy_arrays(cupy):
    moved, array = na.to_device(torch.from_numpy(RAMP)), cupy_array_of(RAMP)
    assert moved.is_cuda
    assert_same_bits(na.to_host(moved), RAMP)
    assert na.to_device(array) is array


def test_a_pytorch_side_stream_orders_the_work():
    side = torch.cuda.Stream()
    x = ramp_that_arrives_late(side)
    with torch.cuda.stream(side):
        y = na.relu(x)
    side.synchronize()
    assert_same_bits(na.to_host(y), RECTIFIED)


def test_a_cupy_side_stream_orders_the_work(cupy):
    side = cupy.cuda.Stream(non_blocking=True)
    late = ramp_that_arrives_late(torch.cuda.ExternalStream(side.ptr))
    with side:
        y = na.relu(cupy_view(cupy, late))
    side.synchronize()
    assert_same_bits(download(y), RECTIFIED)


def test_a_numba_arrays_own_stream_orders_the_work():
    side, numba_cuda = torch.cuda.Stream(), cuda.require()
    stream = numba_cuda.external_stream(side.cuda_stream)
    late = ramp_that_arrives_late(side)
    memory = numba_cuda.as_cuda_array(late, sync=False).gpu_data
    x = numba_cuda.devicearray.DeviceNDArray(RAMP.shape, RAMP.strides, RAMP.dtype, stream, memory)
    assert_same_bits(na.to_host(na.relu(x)), RECTIFIED)


def cupy_view(cupy, tensor):
    """The same memory, without the wait that the exchange protocols add."""
    memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), tensor.nbytes, tensor, tensor.get_device())
    return cupy.ndarray(tuple(tensor.shape), np.float32, cupy.cuda.MemoryPointer(memory, 0))


def test_a_cupy_operand_on_another_stream_is_waited_for(cupy):
    ours, theirs = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    x = tensor_of(np.ones_like(RAMP))
    na.relu.backward(x, x)
    dy = cupy_view(cupy, ramp_that_arrives_late(torch.cuda.ExternalStream(theirs.ptr)))
    with torch.cuda.stream(ours), theirs:
        dx = na.relu.backward(dy, x)
    ours.synchronize()
    assert isinstance(dx, torch.Tensor)
    assert_same_bits(na.to_host(dx), RAMP)


def test_a_cupy_out_on_another_stream_waits_for_the_result(cupy):
    ours, theirs = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    out = cupy_array_of(np.full_like(RAMP, np.nan))
    x = ramp_that_arrives_late(ours)
    with torch.cuda.stream(ours), theirs:
        na.relu(x, out=out)
        got = out.get()
    assert_same_bits(got, RECTIFIED)


@kinds_named("forward", "bias_backward", "packed", "softmax")
def test_a_pytorch_graph_replays_on_changed_input(kind):
    first, second = ({k: tensor_of(v) for k, v in kind.arguments((300, 64), seed=seed).items()} for seed in (0, 1))
    expected = [na.to_host(result) for result in kind(second)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = kind(first)
    for name, tensor in second.items():
        first[name].copy_(tensor)
    graph.replay()
    for result, wanted in zip(results, expected, strict=True):
        assert_same_bits(na.to_host(result), wanted)


def test_a_cupy_graph_replays_on_changed_input(cupy):
    x, y = cupy_array_of(np.zeros_like(RAMP)), cupy_array_of(np.zeros_like(RAMP))
    na.relu(x, out=y)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            na.relu(x, out=y)
        finally:
            graph = stream.end_capture()
        x.set(RAMP)
        graph.launch(stream)
        assert_same_bits(y.get(), RECTIFIED)


@each_library
def test_several_host_threads(put):
    def work(shift):
        host = RAMP[: 1000 + shift] + np.float32(shift)
        with torch.cuda.stream(torch.cuda.Stream()):
            x = put(host)
            for _ in range(10):
                assert_same_bits(na.to_host(na.relu(x)), np.maximum(host, 0))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(12)))


@pytest.mark.parametrize(
    "make", ["import torch; x = torch.tensor(host).cuda()", "import cupy; x = cupy.asarray(host)", "x = None"]
)
def test_the_first_call_comes_from_a_new_thread_and_is_silent(make):
    run(f"""
from concurrent.futures import ThreadPoolExecutor
import numpy as np, numba_act as na
host = np.array([-1, 2], np.float32)
{make}
with ThreadPoolExecutor(1) as pool:
    y = pool.submit(lambda: na.relu(na.to_device(host, "cuda") if x is None else x)).result()
assert na.to_host(y).tolist() == [0, 2]
""")


@each_library
def test_a_thread_with_no_cuda_context(put):
    x, out = put(RAMP), put(np.zeros_like(RAMP))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(na.relu, x, out=out).result()
    assert_same_bits(na.to_host(out), RECTIFIED)


@each_library
def test_a_launch_of_one_block_warns_of_nothing(put):
    x = put(RAMP[-3:])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = na.to_host(na.relu6(x))
    assert not caught
    assert_same_bits(y, RAMP[-3:])


# These make the driver report errors, so compute-sanitizer needs them left out: -k "not provoked".


def test_provoked_driver_failure_raises():
    with pytest.raises(RuntimeError, match=r"CUDA error \d+ in cuDeviceGet: invalid device"):
        cuda.context(10_000)


def test_provoked_launch_failure_raises_and_the_next_call_works(monkeypatch):
    from numba_act._kernels.cuda.launch import Kernel

    launcher = Kernel.launcher
    with monkeypatch.context() as patch:
        patch.setattr(Kernel, "launcher", lambda kernel, *rest: launcher(kernel._replace(block=(4096, 1)), *rest))
        with pytest.raises(RuntimeError, match=r"CUDA error \d+ in launching relu"):
            na.relu(tensor_of(RAMP[:1237]))  # a length of its own, because the broken plan is remembered
    assert_same_bits(na.to_host(na.relu(tensor_of(RAMP))), RECTIFIED)


@each_library
def test_provoked_out_of_memory_and_the_next_call_works(put):
    """The result would take four terabytes, so nothing is taken from others who share the GPU."""
    one, shape = put(RAMP[:1]), (2**20, 2**20)
    if put is tensor_of:
        x = one.expand(shape)
    elif put is cupy_array_of:
        x = type(one)(shape, one.dtype, one.data, (0, 0))
    else:
        x = type(one)(shape, (0, 0), one.dtype, gpu_data=one.gpu_data)
    with pytest.raises(Exception, match=r"(?i)out.of.memory"):
        na.relu(x)
    assert_same_bits(na.to_host(na.relu(put(RAMP))), RECTIFIED)


def test_a_tensor_on_another_gpu_runs_there():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = torch.from_numpy(RAMP).to("cuda:1")
    y = na.relu(x)
    assert (y.device, torch.cuda.current_device()) == (x.device, 0)
    assert_same_bits(na.to_host(y), RECTIFIED)
    with pytest.raises(ValueError, match="dy is on GPU 0, but x is on GPU 1"):
        na.relu.backward(tensor_of(RAMP), x)


@pytest.mark.parametrize("kind", ["managed_array", "mapped_array"])
def test_views_and_copies_of_an_array_that_both_devices_reach(kind):
    both = getattr(cuda.require(), kind)(RAMP.size, np.float32)
    both[:] = RAMP
    for view in (np.s_[:], np.s_[2:], np.s_[::-3]):
        assert_same_bits(na.to_host(na.relu(both)), RECTIFIED)
        assert_same_bits(na.to_host(na.relu(both[view])), RECTIFIED[view])
    assert_same_bits(na.relu(both.copy()), RECTIFIED)
    tail = both[2:]
    assert na.relu(tail, out=tail) is tail
    assert_same_bits(na.to_host(both), np.append(RAMP[:2], RECTIFIED[2:]))
