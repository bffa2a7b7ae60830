"""Regenerate the tables of docs/measured-errors.md, and the picture in docs/accuracy.md.

The float32 figures come from the results of scripts/sweep.py. The others are measured now, on this CPU.
"""

import argparse
from collections.abc import Callable
from itertools import product
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import torch
from pages.accuracy_tables import DIRECTIONS, cell, float32_section, table
from pages.higher_orders import higher_orders_section, with_torch
from pages.markdown import rewrite
from sweep import hardware
from sweeping.judges import run
from sweeping.records import RESULTS, load
from tqdm import tqdm

import numba_act as na
from numba_act.testing._contract import DTYPES, Contract
from numba_act.testing._inputs import sample
from numba_act.testing._oracle import Oracle

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE = DOCS / "measured-errors.md"
FLOAT32 = np.dtype(np.float32)
FLOAT64_SAMPLES = 2**13

# op, backward, range of x, PyTorch's function, JAX's function
PANELS = [
    ("gelu", False, (-15, 6), torch.nn.functional.gelu, lambda x: jax.nn.gelu(x, approximate=False)),
    ("sigmoid", True, (-30, 30), torch.sigmoid, jax.nn.sigmoid),
    ("tanh", True, (-15, 15), torch.tanh, jax.numpy.tanh),
]
BINS, PER_BIN = 300, 1000


def measure(contract: Contract) -> str:
    x = sample(contract.dtype, FLOAT64_SAMPLES)
    tally = Oracle(contract, x).tally(run(contract, "default", np.ones_like(x), x))
    passed = tally.worst_error <= contract.bound("default") and not tally.wrong_specials and not tally.out_of_range
    return cell(tally.worst_error, contract.dtype.type(tally.worst_input), passed)


def other_dtypes_section() -> str:
    columns = list(product((dtype for dtype in DTYPES if dtype != FLOAT32), DIRECTIONS))
    rows = (
        [f"`{op.name}`", *(measure(Contract(op.name, backward, dtype)) for dtype, backward in columns)]
        for op in tqdm(na.activations(), "measuring", unit="op")
    )
    return (
        f"Worst error in ULP at the default precision, on the CPU only: {hardware('cpu')}. float16 and bfloat16 were "
        f"tried on all 65,536 inputs. float64 was only sampled, on "
        f"{sample(np.dtype(np.float64), FLOAT64_SAMPLES).size:,} seeded inputs that reach the underflow points.\n\n"
    ) + table(["Op", *(f"{dtype} {DIRECTIONS[backward]}" for dtype, backward in columns)], rows)


def with_jax(function: Callable[..., jax.Array], backward: bool, x: np.ndarray) -> np.ndarray:
    compiled = jax.jit(jax.vmap(jax.grad(function)) if backward else function)
    return np.asarray(compiled(jax.device_put(x, jax.devices("cpu")[0])))


def draw(path: Path) -> None:
    figure, panels = plt.subplots(1, len(PANELS), figsize=(12, 4), sharey=True, layout="constrained")
    for axes, (name, backward, (low, high), in_torch, in_jax) in zip(panels, PANELS, strict=True):
        x = np.linspace(low, high, BINS * PER_BIN, dtype=FLOAT32)
        contract = Contract(name, backward, FLOAT32)
        oracle = Oracle(contract, x)
        curves = [
            (f"PyTorch {torch.__version__}", with_torch(in_torch, int(backward), x), "#d55e00", 3.0),
            (f"JAX {jax.__version__}", with_jax(in_jax, backward, x), "#009e73", 1.2),
            ("numba_act", run(contract, "default", np.ones_like(x), x), "#0050a0", 1.6),
        ]
        for label, result, color, width in curves:
            worst = oracle.judge(result).error.reshape(BINS, PER_BIN).max(axis=1)
            axes.plot(x[PER_BIN // 2 :: PER_BIN], worst, label=label, color=color, linewidth=width)
        axes.axhline(contract.bound("default"), color="black", linestyle=":", linewidth=1, label="numba_act's bound")
        axes.set(title=f"{name}, {DIRECTIONS[backward]}", xlabel="x", yscale="log", xlim=(low, high), ylim=(0.1, 1e8))
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("worst float32 error near x, in ULP")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["float32", "other-dtypes", "higher-orders", "picture"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="default: all")
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="FILE", help="default: docs/data/sweep.json")
    options = parser.parse_args()
    if "float32" in options.only:
        rewrite(PAGE, "float32", float32_section(load(options.results)))
    if "other-dtypes" in options.only:
        rewrite(PAGE, "other-dtypes", other_dtypes_section())
    if "higher-orders" in options.only:
        rewrite(PAGE, "higher-orders", higher_orders_section(hardware("cpu")))
    if "picture" in options.only:
        draw(DOCS / "images" / "accuracy.png")


if __name__ == "__main__":
    main()
