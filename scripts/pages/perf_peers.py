"""The ops along a row and the scans, with a column for each peer."""

from .markdown import table_of_figures
from .perf_results import Case, Results
from .perf_tables import span

ROW_OPS = {
    "rms_norm": "`rms_norm`",
    "users_rms_norm": "RMSNorm as a formula",
    "layer_norm": "`layer_norm`",
    "group_norm_silu": "`group_norm` with silu",
    "batch_norm_silu": "Batch norm with silu, as a formula",
    "masked_softmax": "`softmax` with a scale and a mask",
    "cross_entropy": "`cross_entropy`",
    "rotary": "`rotary`",
}
PASSES = {"forward": "forward", "both": "forward and backward"}
ROW_PEERS = {"torch": "PyTorch", "liger": "Liger", "torch.compile": "`torch.compile`"}

SCANS = {
    "scan: 4-steps": "Spiking layer, 4 steps",
    "scan: 100-steps": "Spiking layer, 100 steps",
    "scan: 1000-steps": "Spiking layer, 1,000 steps",
    "scan: minGRU": "minGRU, 512 steps",
    "spiking_network: spiking": "A spiking network's training step",
}
SCAN_PEERS = {
    "torch": "A loop in PyTorch",
    "jax": "`jax.lax.scan`",
    "snntorch": "snnTorch",
    "spikingjelly": "SpikingJelly",
}


def gpu_rows_table(results: Results) -> str:
    """An op that was measured on several lengths or layouts shows its worst figure and its best."""
    rows = []
    for op, title in ROW_OPS.items():
        for passes, shown in PASSES.items():
            cases = _variants(results, op, passes)
            share_of_limit = span([100 * ratio for ratio in _ratios(cases, "copy")], "{:.0f}%".format)
            rows.append([title, shown, share_of_limit, *_beside(cases, ROW_PEERS)])
    header = [results.name_of("gpu"), "Passes", "Share of the memory limit", *ROW_PEERS.values()]
    return table_of_figures(header, rows, labels=2)


def cpu_rows_table(results: Results) -> str:
    rows = [[title, *_beside([results.case(f"cpu_rows: {op}")], ROW_PEERS)] for op, title in ROW_OPS.items()]
    return table_of_figures([results.name_of("cpu"), *ROW_PEERS.values()], rows)


def scans_table(results: Results) -> str:
    rows = [
        [title, device.upper(), *_beside([results.case(f"{device}_{case}")], SCAN_PEERS)]
        for device in ("gpu", "cpu")
        for case, title in SCANS.items()
    ]
    return table_of_figures(["", "Device", *SCAN_PEERS.values()], rows, labels=2)


def _variants(results: Results, op: str, passes: str) -> list[Case]:
    """The GPU's cases are named as "rms_norm 2048 forward" and "rotary both" are."""
    cases = results.groups.get("gpu_rows", {})
    return [case for name, case in cases.items() if name.startswith(f"{op} ") and name.endswith(f" {passes}")]


def _beside(cases: list[Case], peers: dict[str, str]) -> list[str]:
    return [span(_ratios(cases, peer)) for peer in peers]


def _ratios(cases: list[Case], peer: str) -> list[float]:
    return [case[peer] / case["ours"] for case in cases if peer in case and "ours" in case]
