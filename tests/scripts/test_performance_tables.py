"""The tables of whole models, rows and scans, on made-up timings."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "scripts"))

from pages.markdown import NOTHING_MEASURED
from pages.perf_models import first_step_table, models_table
from pages.perf_peers import cpu_rows_table, gpu_rows_table, scans_table
from pages.perf_results import Results
from pages.perf_summaries import single_ops_line
from performance_page import generated_parts


def measured(gpu="Loom", **groups):
    return Results({"cpu": "Abacus", "isa": "AVX2", "threads": 2, "gpu": gpu}, {}, groups)


def cells(table):
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return [header, *rows]


def test_each_contender_is_set_against_the_stock_model_that_ran_beside_it():
    cases = {
        "qwen3 inference": {"ours": 1, "torch": 4, "torch.compile": 2, "torch beside torch.compile": 3},
        "qwen3 training": {"ours": 10, "torch": 9, "ours memory (%)": 40.2, "liger": 4, "torch beside liger": 8},
        "qwen3 decoding": {"liger": 1, "torch": 5},
    }
    assert cells(models_table(measured(gpu_fuse=cases), "gpu")) == [
        ["Loom", "With", "Inference", "Training step", "Peak training memory"],
        ["Qwen3 0.6B", "`fuse`", "4.00x", "0.90x", "40%"],
        ["Qwen3 0.6B", "`torch.compile`", "1.50x", "", ""],
        ["Qwen3 0.6B", "Liger", "", "2.00x", ""],
    ]


def test_the_cpu_shows_the_peak_apart_from_what_is_kept():
    cases = {
        "smollm2 training": {"ours": 1, "torch": 1, "ours memory (%)": 50, "ours peak (%)": 60},
        "smollm2_lora training": {"ours peak (%)": 70},
    }
    assert cells(models_table(measured(cpu_fuse=cases), "cpu")) == [
        ["Abacus, AVX2, 2 threads", "With", "Training step", "Peak training memory", "Kept for the backward pass"],
        ["SmolLM2 135M", "`fuse`", "1.00x", "60%", "50%"],
        ["SmolLM2 135M, LoRA with checkpointing", "`fuse`", "", "70%", ""],
    ]


def test_the_first_step_has_a_cold_and_a_warm_time():
    case = {"ours": 2, "ours from a cold cache (s)": 9.46, "torch.compile from a cold cache (s)": 80}
    assert cells(first_step_table(measured(gpu_first_step={"llama_1b": case}))) == [
        ["Loom", "With", "Cold cache", "Warm cache"],
        ["Llama 3.2 1B", "`fuse`", "9.5 s", "2.0 s"],
        ["Llama 3.2 1B", "`torch.compile`", "80.0 s", ""],
    ]


def test_a_row_op_shows_its_worst_and_its_best_length():
    cases = {
        "rms_norm 128 forward": {"ours": 10, "copy": 9, "torch": 30, "liger": 20},
        "rms_norm 2048 forward": {"ours": 10, "copy": 8, "torch": 15},
        "users_rms_norm 128 forward": {"ours": 10, "copy": 5},
        "rotary both": {"ours": 2, "copy": 2, "torch": 8},
        "cross_entropy both": {"copy": 1, "torch": 1},
    }
    assert cells(gpu_rows_table(measured(gpu_rows=cases))) == [
        ["Loom", "Passes", "Share of the memory limit", "PyTorch", "Liger"],
        ["`rms_norm`", "forward", "80% to 90%", "1.50x to 3.00x", "2.00x"],
        ["RMSNorm as a formula", "forward", "50%", "", ""],
        ["`rotary`", "forward and backward", "100%", "4.00x", ""],
    ]


def test_the_cpus_row_ops_stand_beside_their_peers():
    results = measured(cpu_rows={"layer_norm": {"ours": 2, "torch": 3, "torch.compile": 1}})
    assert cells(cpu_rows_table(results)) == [
        ["Abacus, AVX2, 2 threads", "PyTorch", "`torch.compile`"],
        ["`layer_norm`", "1.50x", "0.50x"],
    ]


def test_scans_stand_beside_the_peers_of_each_device():
    results = measured(
        gpu_scan={"100-steps": {"ours": 1, "spikingjelly": 2}, "minGRU": {"ours": 1, "ours time last": 2}},
        cpu_scan={"100-steps": {"ours": 1, "torch": 20, "jax": 3}},
        cpu_spiking_network={"spiking": {"ours": 2, "snntorch": 8, "spikingjelly": 6}},
    )
    assert cells(scans_table(results)) == [
        ["", "Device", "A loop in PyTorch", "`jax.lax.scan`", "snnTorch", "SpikingJelly"],
        ["Spiking layer, 100 steps", "GPU", "", "", "", "2.00x"],
        ["Spiking layer, 100 steps", "CPU", "20.0x", "3.00x", "", ""],
        ["A spiking network's training step", "CPU", "", "", "4.00x", "3.00x"],
    ]


def test_the_line_of_single_ops_spans_each_ops_fastest_peer():
    results = measured(
        gpu_forward={"gelu float32": {"ours": 1, "torch": 1}, "gelu bfloat16": {"ours": 1, "torch": 9}},
        cpu_peers={"gelu": {"ours": 1, "torch": 8, "jax": 2}, "tanh": {"ours": 2, "torch": 1}},
    )
    expected = "1.00x on the GPU (Loom), and 0.50x to 2.00x on the CPU (Abacus, AVX2, 2 threads)."
    assert single_ops_line(results) == expected


@pytest.mark.parametrize("gpu", ["Loom", None])
def test_a_part_with_no_figures_says_so(gpu):
    pages = generated_parts(measured(gpu))
    assert {text for parts in pages.values() for text in parts.values()} == {NOTHING_MEASURED}
