"""What the compilers make of the kernels. This needs no GPU: CUDA kernels are compiled as far as PTX."""

import math
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from cells import lif, oscillator
from fresh_process import PACKAGE
from own_ops import lstm_cell

import numba_act as na
from numba_act._dispatch import signature
from numba_act._dispatch.arrays.layout import Layout, dense_strides
from numba_act._dispatch.checks import check_inputs
from numba_act._dispatch.loops.resample import filter_of
from numba_act._dispatch.plan import Plan
from numba_act._dispatch.steps import signature_named
from numba_act._graph.accuracy import Strain, strained
from numba_act._graph.formula import ITEMSIZE
from numba_act._graph.real import walk
from numba_act._graph.sweeps import for_kernels
from numba_act._graph.usual import ordinary_path
from numba_act._kernels.axes import Axis
from numba_act._kernels.cpu.map import map_kernel
from numba_act._kernels.cpu.resample import resample_kernel
from numba_act._kernels.resampling import Resampling
from numba_act._kernels.row_nests import RowNest
from numba_act._kernels.tasks import compiled
from numba_act._runtime import cuda
from numba_act._runtime.numba_internals import assembly
from numba_act._runtime.processor import processor

HOPPER, TURING = (9, 0), (7, 5)
each_op = pytest.mark.parametrize("op", na.activations(), ids=lambda op: op.name)


def traced(form, op, dtype, precision="default", on_gpu=True):
    named = signature_named(form)
    dtypes = (dtype,) * (len(named.inputs) + len(named.results))
    return signature.traced(
        named, op._definition, len(op._definition.defaults), precision, on_gpu, dtype, dtypes, processor().avx512
    )


def resampled(steps, dtype, on_gpu):
    named = signature_named("forward, resampled" + steps)
    dtypes = (dtype,) * len(named.inputs) + tuple(dtype if filter_of(each) else "float32" for each in named.results)
    filters = tuple(map(filter_of, named.inputs + named.results))
    return Resampling(signature.traced(named, na.snake_beta._definition, 3, "default", on_gpu, dtype, dtypes), filters)


def gpu(capability=HOPPER):
    from numba_act._kernels.cuda.choices import Gpu

    return Gpu(0, capability)


@pytest.fixture
def compile_ptx(monkeypatch):
    pytest.importorskip("numba_cuda")
    numba_cuda = cuda.compiler()

    def compile_for(function, signature, capability=HOPPER, **options):
        device = SimpleNamespace(compute_capability=capability)
        monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
        return numba_cuda.compile_ptx(function, signature, cc=capability, **options)[0]

    return compile_for


@pytest.fixture
def ptx_of(compile_ptx):
    def ptx_of(kernel, capability=HOPPER):
        jitted = kernel.define(kernel.formula, kernel.access, *kernel.options)
        bounds = jitted.targetoptions["launch_bounds"]
        return compile_ptx(jitted.py_func, kernel.signature, capability, launch_bounds=bounds)

    return ptx_of


def moves_vectors(ptx):
    wide = r"\.global\.(v4\.[fbu]32|v2\.[fbu]64)"
    return bool(re.search("ld" + wide, ptx) and re.search("st" + wide, ptx))


def without_careful_arms(ptx):
    """Each is a function of its own, which only an extraordinary element calls."""
    ptx = re.sub(r"^(\.weak )?\.func[^\n]*numba_act_whole\w*\(.*?^}", "", ptx, flags=re.DOTALL | re.MULTILINE)
    return re.sub(r"\bcall\S* \(retval0\),\s+\w*numba_act_whole", "", ptx)


def assert_lean(ptx):
    ptx = without_careful_arms(ptx)
    assert ".f64" not in ptx
    assert ".local" not in ptx
    assert not re.search(r"\bcall\b", ptx)


@each_op
@pytest.mark.parametrize("form", ["forward", "forward, backward"])
def test_gpu_maps_move_vectors_and_stay_in_float32(ptx_of, form, op):
    """An op's two passes take turns with two dtypes, since 16-bit results use other primitives."""
    kernel = traced(form, op, ("float32", "bfloat16")[(op.id + (form != "forward")) % 2])
    ptx = ptx_of(gpu().map_kernel(kernel, [Axis(1 << 20, kernel.itemsizes)], aligned=True))
    assert moves_vectors(ptx)
    assert_lean(ptx)


@pytest.mark.parametrize(
    ("aligned", "dtype", "capability"),
    [
        *((True, dtype, HOPPER) for dtype in ("float16", "bfloat16", "float32", "float64")),
        (True, "bfloat16", TURING),
        (False, "float16", TURING),
        (False, "bfloat16", HOPPER),
        (False, "float32", TURING),
    ],
)
def test_every_kind_of_gpu_kernel_compiles(ptx_of, aligned, dtype, capability):
    gate, biased = traced("gate, backward", na.silu, dtype), traced("biased, backward", na.silu, dtype)
    softmax, size = traced("softmax", na.identity, dtype), gate.itemsizes[0]
    row, launches = 4096 * size, gpu(capability)
    kernels = [
        launches.map_kernel(gate, [Axis(1 << 21, (2 * row,) * 5), Axis(4096, gate.itemsizes)], aligned),
        launches.sum_kernel(biased, [Axis(9, (row, row, 0, row, 0)), Axis(4096, biased.itemsizes)], 1, [0], aligned),
        launches.sum_kernel(
            biased, [Axis(9, (row, row, size, row, size)), Axis(4096, (size, size, 0, size, 0))], 1, [0], aligned
        ),
        launches.rows_kernel(
            for_kernels(softmax, on_gpu=True), RowNest([Axis(9, (row, row))], Axis(4096, (size, size))), aligned
        ),
    ]
    assert kernels[0].access.index_bits == 64
    for kernel in kernels:
        ptx = ptx_of(kernel, capability)
        assert moves_vectors(ptx) == aligned
        assert ".local" not in ptx
        assert (".f64" in ptx) == (dtype == "float64")
        assert ("x2.f32" in ptx) == (aligned and size == 2 and capability == HOPPER)


@pytest.mark.parametrize(
    ("form", "dtype", "precision", "channels"),
    [
        ("softmax", "bfloat16", "default", 256),
        ("softmax", "float32", "high", 1000),
        ("softmax, from_output", "float64", "default", 21),
    ],
)
def test_gpu_softmax_over_channels_moves_vectors_across_its_rows(ptx_of, form, dtype, precision, channels):
    softmax = traced(form, na.identity, dtype, precision)
    pixels, row = Axis(4096, softmax.itemsizes), Axis(channels, tuple(4096 * size for size in softmax.itemsizes))
    ptx = ptx_of(gpu().rows_kernel(for_kernels(softmax, on_gpu=True), RowNest([pixels], row), aligned=True))
    assert re.search(r"ld\.global\.(v[24]|[bu]64)", ptx)
    assert ".local" not in ptx
    assert 0 < shared_bytes(ptx) <= 48 * 1024  # the most that a block may have


def planned(monkeypatch, name, op, *inputs, axis=-1):
    """The GPU's kernels for a call on dense arrays, each given as its dtype and shape."""
    kernels, named = [], signature_named(name)
    monkeypatch.setattr("numba_act._kernels.cuda.launch.Kernel.launcher", lambda kernel, *_: kernels.append(kernel))
    layouts = [
        Layout(dtype, dtype, shape, dense_strides(shape, range(len(shape)), ITEMSIZE[dtype]), 0)
        for dtype, shape in inputs
    ]
    Plan(
        named,
        op._definition,
        len(op._definition.defaults),
        "default",
        axis,
        layouts + check_inputs(named, layouts, axis),
        gpu(),
    )
    return kernels


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "lanes", "along"),
    [
        ("float32", (1000, 8192), 0, 1, False),
        ("float32", (4, 1 << 22), 0, 4, False),
        ("bfloat16", (8192, 1000), 1, 8, True),
        ("float16", (1 << 17, 1 << 16), 0, 1, False),  # whose indices need 64 bits
    ],
)
def test_a_gpu_scan_keeps_its_states_in_registers(ptx_of, monkeypatch, dtype, shape, axis, lanes, along):
    x, state = (dtype, shape), (dtype, (shape[1 - axis],))
    name = "forward, several 2 x v, scanned 1 1 down"
    (forward,) = planned(monkeypatch, name, lif, x, state, axis=axis)
    (backward,) = planned(monkeypatch, f"{name}, backward 0", lif, x, x, state, axis=axis)
    for kernel in forward, backward:
        assert (kernel.access.lanes, kernel.options[0].along) == (lanes, along)
        ptx = ptx_of(kernel)
        assert moves_vectors(ptx) == (lanes > 1)
        assert_lean(ptx)


def test_a_gpu_scan_of_several_states_compiles_with_its_sums(ptx_of, monkeypatch):
    name = "forward, several 3 x gate reset u v, arrays_or_masks 0=damping, scanned 3 2 up, backward 0 2, only 1 4 5"
    x, state = ("float64", (50, 8, 64)), ("float64", (64,))
    inputs = x, state, x, ("float64", (50, 1, 64)), ("bool", (50, 8, 1)), state, state, state
    scan, *sums = planned(monkeypatch, name, oscillator, *inputs, axis=0)
    assert len(sums) == 3
    assert ".local" not in ptx_of(scan)


def shared_bytes(ptx):
    return sum(map(int, re.findall(r"\.shared .*\[(\d+)\];", ptx)))


HIDDEN, WEIGHT = ("bfloat16", (32768, 4096)), ("bfloat16", (4096,))
LOGITS, LABELS, LOSSES = ("bfloat16", (8192, 128256)), ("int64", (8192,)), ("float32", (8192,))
ALONG_ROWS = {  # the name of each call, its op, its inputs, and the kernel that reads the data
    "rms_norm": ("norm, arrays 0=weight", na.rms_norm, [HIDDEN, WEIGHT], "rows_kernel"),
    "layer_norm backward": (
        "norm, arrays 0=weight 1=bias, backward",
        na.layer_norm,
        [HIDDEN, HIDDEN, WEIGHT, WEIGHT],
        "batches_kernel",
    ),
    "cross_entropy": ("cross_entropy_saving", na.cross_entropy, [LOGITS, LABELS], "rows_kernel"),
    "cross_entropy backward": (
        "cross_entropy_resumed, backward, only 0",
        na.cross_entropy,
        [LOSSES, LOGITS, LABELS, LOSSES, LOSSES],
        "rows_kernel",
    ),
}


@pytest.mark.parametrize(("name", "op", "inputs", "reader"), ALONG_ROWS.values(), ids=ALONG_ROWS)
def test_gpu_norms_and_losses_read_their_data_once_and_in_vectors(ptx_of, monkeypatch, name, op, inputs, reader):
    kernels = planned(monkeypatch, name, op, *inputs)
    (kernel,) = [kernel for kernel in kernels if "bfloat16" in kernel.formula.dtypes[: kernel.formula.reads]]
    assert kernel.define.__name__ == reader
    assert kernel.options[0].resident
    ptx = ptx_of(kernel)
    assert_lean(ptx)
    assert "ld.global.v4" in ptx


def test_a_gpu_holds_a_long_row_in_a_cluster_if_it_has_those(ptx_of):
    softmax = for_kernels(traced("softmax", na.identity, "bfloat16"), on_gpu=True)
    logits = RowNest([Axis(1024, (2 * 128256,) * 2)], Axis(128256, softmax.itemsizes))
    held, streamed = (gpu(capability).rows_kernel(softmax, logits, aligned=True) for capability in (HOPPER, TURING))
    assert (held.cluster, held.options[0].resident) == (8, True)
    assert (streamed.cluster, streamed.options[0].resident) == (1, False)
    assert_lean(ptx_of(held))


def test_a_gpus_few_long_batches_get_a_cluster_each(monkeypatch):
    x, weight = ("bfloat16", (4001, 4096)), ("bfloat16", (4096,))
    kernel, *_ = planned(monkeypatch, "norm, arrays 0=weight 1=bias, backward", na.layer_norm, x, x, weight, weight)
    assert kernel.cluster == 2
    assert 64 < kernel.blocks <= gpu().multiprocessors


def test_gpu_passes_across_rows_take_turns_with_the_shared_memory(ptx_of, monkeypatch):
    images = ("float32", (8, 700, 4096))
    (kernel,) = planned(monkeypatch, "norm, backward", na.layer_norm, images, images, axis=1)
    assert kernel.options[0].is_across
    assert 0 < shared_bytes(ptx_of(kernel)) <= 48 * 1024  # the most that a block may have


@pytest.mark.parametrize("capability", [HOPPER, TURING])
def test_a_cast_to_bfloat16_is_one_instruction_where_the_gpu_has_it(ptx_of, capability):
    kernel = traced("forward", na.activation(lambda x: 3 * x.bfloat16()), "float32")
    ptx = ptx_of(gpu(capability).map_kernel(kernel, [Axis(1 << 20, kernel.itemsizes)], aligned=True), capability)
    assert_lean(ptx)
    assert ("cvt.rn.bf16x2" in ptx) == (capability == HOPPER)


AUDIO, FLAT, STATE = ("float32", (8, 96, 16000)), ("bfloat16", (1 << 24,)), ("float32", (1024, 1024))
SEVERAL = {  # for each op, the name of its call, its inputs and its results
    na.snake: ("forward, arrays 0=alpha", [AUDIO, ("float32", (96, 1))], [AUDIO]),
    na.xielu: ("forward, arrays 0=alpha_p 1=alpha_n", [FLAT, ("float32", ()), ("float32", ())], [FLAT]),
    na.clamped_swiglu: ("gate, whole, interleaved 2", [("bfloat16", (4096, 5760))], [("bfloat16", (4096, 2880))]),
    lstm_cell: (na.packed(lstm_cell, 4)._signature.name, [("float32", (1024, 4096)), STATE], [STATE, STATE]),
}


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("op", SEVERAL, ids=lambda op: op.name)
def test_gpu_ops_of_several_arrays_are_one_lean_pass_in_vectors(ptx_of, monkeypatch, op, backward):
    name, inputs, dys = SEVERAL[op]
    kernel, *later = planned(monkeypatch, name + ", backward" * backward, op, *dys * backward, *inputs)
    assert all(each.formula.name == "copy" for each in later)  # those only add up partial sums
    ptx = without_careful_arms(ptx_of(kernel))
    assert_lean(ptx)
    assert not re.search(r"\b(div|rem)\.", ptx)
    assert kernel.access.index_bits == 32
    assert 0 < ptx.count("ld.global.v4") <= 10  # many more in flight would leave a thread no registers
    halved = op is na.clamped_swiglu and not backward  # 16 bytes of interleaved parts give 8 of the result
    assert ("st.global.v2" if halved else "st.global.v4") in ptx


@pytest.mark.parametrize(
    ("steps", "dtype", "capability"),
    [
        ("", "float32", HOPPER),
        (", arrays 0=alpha 1=beta, backward", "bfloat16", HOPPER),
        (", arrays 1=beta, backward, only 1", "float16", TURING),
        (", backward", "float64", TURING),
        (", given_taps", "bfloat16", HOPPER),
        (", arrays 0=alpha 1=beta, given_taps, backward, only 0 1 2", "float32", TURING),
    ],
)
def test_gpu_resampling_compiles_and_keeps_its_tile_in_shared_memory(ptx_of, steps, dtype, capability):
    formula, filters = resampled(steps, dtype, on_gpu=True)
    tile = gpu().resampled_tile(Resampling(formula, filters))
    tiles, row = Axis(5, (0,) * len(filters) + (tile,)), Axis(4000, formula.itemsizes)
    ptx = without_careful_arms(ptx_of(gpu(capability).resample_kernel(formula, filters, [tiles], row), capability))
    assert shared_bytes(ptx) <= 48 * 1024  # the most that a block may have
    unshared = math.ceil(tile / 128) * 12  # what decimating a run would take alone, if no window were shared
    for_tables = 2 * 12 * len(Resampling(formula, filters).tables)  # for the filter, and for the ends of a row
    for_careful_loop = (12 + for_tables) * formula.has_careful_arm
    assert 0 < ptx.count("ld.shared") < unshared + for_tables + for_careful_loop
    assert ".local" not in ptx
    assert not re.search(r"\bcall\b", ptx)
    assert (".f64" in ptx) == (dtype == "float64")


@pytest.mark.parametrize(
    ("op", "steps"),
    [
        (na.relu, "gate, selected"),
        (na.relu2, "forward, flat_up_to 0"),
        (na.clamped_swiglu, "gate, whole, flat_beyond_limit"),
        (na.xielu, "forward, arrays 1=alpha_n 3=epsilon, shared_tie"),
    ],
)
def test_the_gradients_of_changed_modules_compile_for_the_gpu(ptx_of, op, steps):
    pytest.importorskip("numba_act.torch")
    form = signature_named(f"{steps}, backward")
    dtypes = ("bfloat16",) * (len(form.inputs) + len(form.results))
    kernel = signature.traced(form, op._definition, len(op._definition.defaults), "default", True, "bfloat16", dtypes)
    assert_lean(ptx_of(gpu().map_kernel(kernel, [Axis(1 << 20, kernel.itemsizes)], aligned=True)))


@pytest.mark.parametrize("strain", [Strain.INNER, Strain.EXTREME], ids=lambda strain: strain.name)
@pytest.mark.parametrize("op", [na.power, na.tanh], ids=lambda op: op.name)
def test_gpu_maps_for_straining_parameters_compile(ptx_of, op, strain):
    kernel = traced("gate, backward", op, "float32", strained("default", strain))
    ptx = ptx_of(gpu().map_kernel(kernel, [Axis(1 << 20, kernel.itemsizes)], aligned=True))
    assert (".f64" in ptx) == (strain is Strain.EXTREME)


@each_op
def test_higher_derivatives_by_x_and_a_parameter_compile_for_the_gpu(ptx_of, op):
    arrays = [f"arrays 0={name}" for name in op._definition.defaults][:1]
    form = signature_named(", ".join(["forward", "order 3", *arrays, "tangent " + " ".join("01"[: 1 + len(arrays)])]))
    dtype = ("float32", "bfloat16")[op.id % 2]
    kernel = signature.traced(
        form, op._definition, len(op._definition.defaults), "default", True, dtype, (dtype,) * (len(form.inputs) + 1)
    )
    assert kernel.cost < 250
    assert_lean(ptx_of(gpu().map_kernel(kernel, [Axis(1 << 20, kernel.itemsizes)], aligned=True)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_inverse_functions_compile_for_the_gpu(ptx_of, dtype):
    own = na.activation(lambda x: math.atan2(math.asin(x), math.acos(x)) + np.logaddexp(math.atanh(x), x))
    kernel = traced("gate, backward", own, dtype)
    assert_lean(ptx_of(gpu().map_kernel(kernel, [Axis(1 << 20, kernel.itemsizes)], aligned=True)))


def test_large_angles_and_quotients_stay_out_of_a_gpus_main_loop(ptx_of):
    kernel = traced("gate, backward", na.activation(lambda x: math.sin(x) + x % 3), "float32")
    ptx = ptx_of(gpu().map_kernel(kernel, [Axis(1 << 20, kernel.itemsizes)], aligned=True))
    assert ".f64" in ptx
    assert_lean(ptx)


def test_an_op_in_a_users_kernel_stays_in_float32(compile_ptx):
    numba_cuda = cuda.compiler()
    own = na.activation(
        lambda x: 0.1 * x + 2 * na.mish(x) ** 2 + max(math.asinh(x), math.hypot(x % 3, round(x))) / math.exp(x)
    )

    def kernel(x):
        i = numba_cuda.threadIdx.x
        x[i] = own(na.gelu(x[i])) * own.backward(1.0, x[i])

    assert_lean(compile_ptx(kernel, (numba_cuda.types.float32[::1],)))


def test_a_parameter_in_a_users_kernel_has_its_careful_arm_out_of_line(compile_ptx):
    numba_cuda = cuda.compiler()

    def kernel(x, beta):
        i = numba_cuda.threadIdx.x
        x[i] = na.softplus(x[i], beta)

    ptx = compile_ptx(kernel, (numba_cuda.types.float32[::1], numba_cuda.types.float32))
    assert ".f64" in ptx
    assert_lean(ptx)


@each_op
@pytest.mark.skipif(processor().vector_bytes < 32, reason="without AVX there may be no fused multiply-add")
def test_cpu_loops_are_vectors_with_no_library_call(op):
    gate_backward = traced("gate, backward", op, "float32", on_gpu=False)
    ordinary, _ = ordinary_path(gate_backward.outputs)  # a careful arm may use float64
    gate_backward = replace(gate_backward, outputs=tuple(ordinary))
    code = assembly(compiled(map_kernel(gate_backward, prefetching=True), f"probe_{op.name}"))
    (kernel,) = re.findall(r"^_ZN\w*probe\w*:.*?^\.Lfunc_end", code, re.DOTALL | re.MULTILINE)
    once = 2 * len(op._definition.defaults)  # what parameters alone give, such as 1 / β, is a scalar before a loop
    loops = re.sub(r"\bvdivss\b", "", kernel, count=once) if once else kernel
    assert re.search(r"vmulps.*%[yz]mm", loops)
    assert not re.search(r"\bcallq?\b|\bv(fn?madd\d+|div|sqrt)ss\b|\bv(mulsd|(add|div)[sp]d)\b", loops)
    has_a_tail = any(node.kind == "unscale" for node in walk(gate_backward.outputs))
    assert ("vmulpd" in loops) == has_a_tail  # float64 serves only for the products with tiny tails
    assert ("vpermt2ps" in loops) == (
        processor().avx512 and op in (na.gelu, na.gelu_tanh, na.silu, na.sigmoid, na.tanh)
    )


@pytest.mark.skipif(processor().vector_bytes < 32, reason="without AVX there may be no fused multiply-add")
def test_cpu_resampling_is_in_vectors():
    kernel = resample_kernel(resampled(", arrays 0=alpha 1=beta, backward", "float32", on_gpu=False))
    code = assembly(compiled(kernel, "probe_resampling"))
    assert re.search(r"vfmadd\d+ps.*%[yz]mm", code)
    assert not re.search(r"\bvfn?madd\d+s[sd]\b", code)


def test_only_the_primitives_build_ir():
    building = re.compile(r"llvmlite(\.| import )ir\b")
    folders = {path.parent.name for path in PACKAGE.rglob("*.py") if building.search(path.read_text("utf-8"))}
    assert folders == {"primitives"}
