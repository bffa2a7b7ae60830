"""The few figures that most users come for, with a column for each processor and each GPU."""

from typing import NamedTuple

from .markdown import table
from .perf_results import Case, Results
from .perf_tables import number

PEERS = {"torch": "PyTorch", "jax": "JAX", "onnxruntime": "ONNX Runtime"}
POPULAR = ("gelu", "gelu_tanh", "silu", "sigmoid", "tanh")
LEARNABLE = {
    "learnable: snake": "`snake`, an alpha for each channel",
    "learnable: xielu": "`xielu`, learnable scalars",
    "learnable: gpt-oss": "gpt-oss's gate",
    "learnable: lstm_cell": "A user's LSTM cell",
    "anti_aliased: last both": "`anti_aliased(snake_beta)`",
}


class Row(NamedTuple):
    """A case on each device, as "group: case", against the fastest of `peers`."""

    title: str
    cpu: str
    gpu: str
    peers: tuple[str, ...] = ("torch",)


def _on_both(title: str, case: str, peer: str = "torch") -> Row:
    return Row(title, f"cpu_{case}", f"gpu_{case}", (peer,))


SUMMARIES = {
    "forward": [Row(f"`{op}`", f"cpu_peers: {op}", f"gpu_forward: {op} float32", tuple(PEERS)) for op in POPULAR],
    "backward": [
        Row(f"`{op}`", f"cpu_backward: {op}", f"gpu_backward{'_from_y' * (op in POPULAR[3:])}: {op} float32")
        for op in POPULAR
    ],
    "bfloat16": [Row(f"`{op}`", f"cpu_dtypes: {op} bfloat16", f"gpu_forward: {op} bfloat16") for op in POPULAR],
    "fused": [
        _on_both(f"{title}, {direction}", f"fused: {work} {direction}")
        for work, title in {"silu_and_mul": "`silu_and_mul`", "bias_gelu_tanh": "Bias + `gelu_tanh`"}.items()
        for direction in ("forward", "backward")
    ],
    "learnable": [
        row
        for work, title in LEARNABLE.items()
        for row in (
            _on_both(title, work),
            _on_both("… against `torch.compile`", work, "torch.compile"),
        )
    ],
    "physics": [_on_both(name, f"physics_informed: {name}") for name in ("Tanh", "GELU", "SiLU", "Mish")],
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
    return f"{number(case[fastest] / case['ours'])}x" + (f" {PEERS[fastest]}" if len(row.peers) > 1 else "")
