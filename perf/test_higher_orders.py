"""A training step of a physics-informed network, whose loss holds a second derivative: swapped against stock."""

import copy

import pytest
from measuring import THREADS, cases

torch = pytest.importorskip("torch")

ACTIVATIONS = ["Tanh", "GELU", "SiLU", "Mish"]
WIDTH, DEPTH = 128, 5


def steps(activation, points, device):
    """A step of the swapped network and one of the stock network, on u_xx + sin x = 0."""
    from numba_act.torch import swap

    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    hidden = [(torch.nn.Linear(WIDTH if k else 1, WIDTH), getattr(torch.nn, activation)()) for k in range(DEPTH)]
    stock = torch.nn.Sequential(*(layer for pair in hidden for layer in pair), torch.nn.Linear(WIDTH, 1)).to(device)
    swapped, x = copy.deepcopy(stock), torch.linspace(-3, 3, points, device=device)[:, None].requires_grad_()
    assert swap(swapped) == DEPTH

    def step_of(network):
        optimizer = torch.optim.SGD(network.parameters(), lr=1e-6)

        def step():
            optimizer.zero_grad()
            (u_x,) = torch.autograd.grad(network(x).sum(), x, create_graph=True)
            (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
            (u_xx + x.sin()).square().mean().backward()
            optimizer.step()
            if x.is_cuda:
                torch.cuda.synchronize()

        return step

    return step_of(swapped), step_of(stock)


@cases(activation=ACTIVATIONS)
def test_cpu_physics_informed(measure, activation):
    """A training step with u_xx in its loss, after `swap`: 5 hidden layers of 128, 2^14 points, float32."""
    ours, stock = steps(activation, 2**14, "cpu")
    measure.in_turn(ours, rival=stock, who="torch", rounds=7)


@cases(activation=ACTIVATIONS)
def test_gpu_physics_informed(measure, gpu_normal, activation):
    """GPU, a training step with u_xx in its loss, after `swap`: 5 hidden layers of 128, 2^17 points, float32."""

    def peak(step):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before

    ours, stock = steps(activation, 2**17, "cuda")
    measure.in_turn(ours, rival=stock, who="torch", rounds=15)
    measure.note("peak memory of stock's", "%", 100 * peak(ours) / peak(stock))
