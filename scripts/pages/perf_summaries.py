"""The elementwise ops that most users come for, with a column for the processor and one for the GPU."""

from typing import NamedTuple

from .markdown import NOTHING_MEASURED, table_of_figures
from .perf_results import Case, Results
from .perf_tables import span, times

PEERS = {"torch": "PyTorch", "jax": "JAX", "onnxruntime": "ONNX Runtime"}
POPULAR = ("gelu", "gelu_tanh", "silu", "sigmoid", "tanh")
FUSED = {"silu_and_mul": "`silu_and_mul`", "bias_gelu_tanh": "Bias + `gelu_tanh`", "softmax": "`softmax`"}
PHYSICS = ("Tanh", "GELU", "SiLU", "Mish")
LEARNABLE = {
    "learnable: snake": "`snake`, an alpha for each channel",
    "learnable: xielu": "`xielu`, learnable scalars",
    "learnable: gpt-oss": "gpt-oss's gate",
    "learnable: lstm_cell": "An LSTM cell, as a formula",
    "anti_aliased: last both": "`anti_aliased(snake_beta)`",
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
}


def summary_table(rows: list[Row], results: Results) -> str:
    lines = [[row.title, _cell(row, results.case(row.gpu)), _cell(row, results.case(row.cpu))] for row in rows]
    return table_of_figures(["", results.name_of("gpu"), results.name_of("cpu")], lines)


def single_ops_line(results: Results) -> str:
    """The range of the table of forward passes, on each device."""
    ranges = []
    for device in ("gpu", "cpu"):
        cases = [(row, results.case(getattr(row, device))) for row in SUMMARIES["forward"]]
        ratios = [case[peer] / case["ours"] for row, case in cases if (peer := _fastest_peer(row, case))]
        if ratios:
            ranges.append(f"{span(ratios)} on the {device.upper()} ({results.name_of(device)})")
    return f"{', and '.join(ranges)}." if ranges else NOTHING_MEASURED


def _fastest_peer(row: Row, case: Case) -> str | None:
    present = [peer for peer in row.peers if peer in case and "ours" in case]
    return min(present, key=case.__getitem__, default=None)


def _cell(row: Row, case: Case) -> str:
    if not (fastest := _fastest_peer(row, case)):
        return ""
    name = f" {PEERS[fastest]}" if len(row.peers) > 1 else ""
    beside = f" ({times(case[row.beside] / case['ours'])})" if row.beside in case else ""
    return times(case[fastest] / case["ours"]) + name + beside
