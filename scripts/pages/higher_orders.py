"""The errors of derivatives from the second up, beside PyTorch's, for the page of measured errors."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from tqdm import tqdm

import numba_act as na
from numba_act.testing._higher_orders import BOUNDED_ORDERS, TAIL, contract_for
from numba_act.testing._inputs import sample
from numba_act.testing._oracle import Oracle

from .accuracy_tables import table

INPUTS = {np.dtype(np.float32): 2**20, np.dtype(np.float64): 2**11}
_FUNCTIONAL = "sigmoid tanh softplus elu selu celu gelu silu mish hardswish softsign logsigmoid tanhshrink".split()
IN_TORCH = {
    **{name: getattr(torch.nn.functional, name) for name in _FUNCTIONAL},
    **{name: getattr(torch, name) for name in ("sqrt", "exp", "log")},
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
}


def with_torch(function: Callable[..., torch.Tensor], order: int, x: np.ndarray) -> np.ndarray:
    tensor = torch.tensor(x, requires_grad=True)
    y = function(tensor)
    for _ in range(order):
        if not y.requires_grad:  # it is constant
            return np.zeros_like(x)
        (y,) = torch.autograd.grad(y.sum(), tensor, create_graph=True, materialize_grads=True)
    return y.numpy(force=True)


def shown(error: float) -> str:
    """Rounded up, unless it is so large that only its size matters."""
    if error >= 1000:
        return f"{error:.0e}".replace("e+0", "e").replace("e+", "e")
    return f"{math.ceil(error * 10) / 10 if error < 10 else math.ceil(error):g}"


def measure(name: str, order: int, x: np.ndarray) -> list[str]:
    """Our worst error and PyTorch's, in the middle and then in the tails."""
    oracle, peer = Oracle(contract_for(name, order, x.dtype), x), IN_TORCH.get(name)
    ours = oracle.judge(na.get(name).derivative(x, order=order))
    if ours.error.max() > oracle.contract.bound("default") or ours.wrong_special.any():
        raise SystemExit(f"{name} breaks the contract at order {order} in {x.dtype}")
    theirs = peer and oracle.judge(with_torch(peer, order, x))
    regions = (abs(x) < TAIL) & (x != 0), abs(x) >= TAIL
    return [shown(verdict.error[region].max()) if verdict else "" for region in regions for verdict in (ours, theirs)]


def higher_orders_section(hardware: str) -> str:
    header = ["Op", *(f"{who}, {where}" for where in ("middle", "tails") for who in ("numba_act", "PyTorch"))]
    parts = [
        f"**These errors are sampled, not proven.** They are the worst in ULP, at the default precision, on the CPU "
        f"only: {hardware}. Each cell has the orders {' / '.join(map(str, BOUNDED_ORDERS))}. The tails are "
        f"|x| ≥ {TAIL}. The middle leaves out 0, where the side of a kink is a matter of convention. PyTorch "
        f"{torch.__version__} was measured through autograd, where it has the op. `inf` means that it gave NaN for a "
        f"finite input."
    ]
    for dtype, count in INPUTS.items():
        x, rows, exact = sample(dtype, count), [], []
        for op in tqdm(na.activations(), f"higher orders in {dtype}", unit="op"):
            columns = list(zip(*(measure(op.name, order, x) for order in BOUNDED_ORDERS), strict=True))
            if any(error not in ("", "0") for column in columns for error in column):
                rows.append([f"`{op.name}`", *(" / ".join(column) if column[0] else "" for column in columns)])
            else:
                exact.append(f"`{op.name}`")
        bound = contract_for("tanh", 2, dtype).bound("default")
        parts += [
            f"### {dtype}, orders {BOUNDED_ORDERS[0]} to {BOUNDED_ORDERS[-1]}",
            f"On {x.size:,} seeded inputs. Up to {math.floor(bound)} ULP is within the bound.",
            table(header, rows),
            f"These have no error: {', '.join(exact)}.",
        ]
    return "\n\n".join(parts)
