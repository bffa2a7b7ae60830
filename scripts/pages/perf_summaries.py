"""The few figures that most users come for, with a column for each processor and each GPU."""

from typing import NamedTuple

from .markdown import table
from .perf_results import Case, Results
from .perf_tables import number

PEERS = {"torch": "PyTorch", "jax": "JAX", "onnxruntime": "ONNX Runtime"}
POPULAR = ("gelu", "gelu_tanh", "silu", "sigmoid", "tanh")
FUSED = {"silu_and_mul": "`silu_and_mul`", "bias_gelu_tanh": "Bias + `gelu_tanh`", "softmax": "`softmax`"}
PHYSICS = ("Tanh", "GELU", "SiLU", "Mish")
LEARNABLE = {
    "learnable: snake": "`snake`, an alpha for each channel",
    "learnable: xielu": "`xielu`, learnable scalars",
    "learnable: gpt-oss": "gpt-oss's gate",
    "learnable: lstm_cell": "A user's LSTM cell",
    "anti_aliased: last both": "`anti_aliased(snake_beta)`",
}

ALONG_A_ROW = {
    "rms_norm 2048": "`rms_norm`",
    "users_rms_norm 2048": "A user's RMSNorm",
    "layer_norm 2048": "`layer_norm`",
    "group_norm_silu contiguous": "`group_norm` with silu",
    "cross_entropy": "`cross_entropy`",
    "masked_softmax": "`softmax` with a scale and a mask",
}


class Row(NamedTuple):
    """A case on each device, as "group: case", against the fastest of `peers`, and in brackets against `beside`."""

    title: str
    cpu: str
    gpu: str
    peers: tuple[str, ...] = ("torch",)
    beside: str = ""


def _on_both(title: str, case: str, beside: str = "") -> Row:
    return Row(title, f"cpu_{case}", f"gpu_{case}", beside=beside)


def _popular(title: str, cpu: str, gpu: str, ops: tuple[str, ...] = POPULAR) -> list[Row]:
    return [Row(title.format(op), cpu.format(op), gpu.format(op)) for op in ops]


SUMMARIES = {
    "forward": [Row(f"`{op}`", f"cpu_peers: {op}", f"gpu_forward: {op} float32", tuple(PEERS)) for op in POPULAR],
    "eager": [
        *_popular("`{}`, backward", "cpu_backward: {}", "gpu_backward: {} float32", POPULAR[:3]),
        *_popular("`{}`, backward from y", "cpu_backward: {}", "gpu_backward_from_y: {} float32", POPULAR[3:]),
        *_popular("`{}`, bfloat16", "cpu_dtypes: {} bfloat16", "gpu_forward: {} bfloat16"),
        *(
            _on_both(f"{title}, {direction}", f"fused: {work} {direction}")
            for work, title in FUSED.items()
            for direction in ("forward", "backward")
        ),
    ],
    "training": [
        *(_on_both(title, work, beside="torch.compile") for work, title in LEARNABLE.items()),
        *(_on_both(f"Physics-informed, {name}", f"physics_informed: {name}") for name in PHYSICS),
    ],
    "rows": [
        *(
            Row(title, f"cpu_rows: {case.split()[0]}", f"gpu_rows: {case} both", beside="torch.compile")
            for case, title in ALONG_A_ROW.items()
        ),
        _on_both("`scan`: 100 steps of a spiking layer", "scan: 100-steps"),
    ],
}


def summary_table(rows: list[Row], machines: list[Results]) -> str:
    """It leaves out a device that has none of these figures, and says so where one lacks only some."""
    columns = [(results.cpu, [_cell(row, results.case(row.cpu)) for row in rows]) for results in machines]
    columns += [(results.machine["gpu"], [_cell(row, results.case(row.gpu)) for row in rows]) for results in machines]
    measured = [[device, *(cell or "not measured" for cell in cells)] for device, cells in columns if any(cells)]
    header, *lines = map(list, zip(["", *(row.title for row in rows)], *measured, strict=True))
    return table(header, lines)


def _cell(row: Row, case: Case) -> str:
    if not (present := [peer for peer in row.peers if peer in case]):
        return ""
    fastest = min(present, key=case.__getitem__)
    name = f" {PEERS[fastest]}" if len(row.peers) > 1 else ""
    beside = f" ({number(case[row.beside] / case['ours'])}x)" if row.beside in case else ""
    return f"{number(case[fastest] / case['ours'])}x{name}{beside}"
