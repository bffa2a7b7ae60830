"""`scan` beside a Python loop in PyTorch, `jax.lax.scan`, snnTorch and SpikingJelly.

SpikingJelly is timed if it is installed: `pip install spikingjelly`.
"""

from functools import partial
from itertools import pairwise

import pytest
from measuring import THREADS, cases
from recurrent import OURS, jax_passes, layer_of, torch

# Steps, batch and neurons
GPU_SHAPES = {"4-steps": (4, 32, 131072), "100-steps": (100, 128, 512), "1000-steps": (1000, 32, 256)}
GPU_SHAPES |= {"minGRU": (512, 16, 1024)}
CPU_SHAPES = GPU_SHAPES | {"4-steps": (4, 32, 32768)}
TIME_LAST = "ours time last"
LAYERS = (700, 256, 256, 20)
NETWORK_STEPS, NETWORK_BATCH = 100, 128


@pytest.fixture
def cpu_normal(normal):
    torch.set_num_threads(THREADS)
    return lambda shape, seed: torch.from_numpy(normal(shape, seed=seed))


def both_passes(who, case, shape, normal):
    """Each contender gets a dy for both results, and gives the gradients of the sequences and the first state."""
    cell = "minGRU" if case == "minGRU" else "lif"
    dy, *sequences = (normal(shape, seed=seed) for seed in range(3 if cell == "minGRU" else 2))
    state, dstate = torch.zeros_like(dy[0]), dy[0].clone()
    if who == "jax":
        return jax_passes(cell, sequences, state, (dy, dstate))
    layer = layer_of(who, cell, dy.device)
    if who == TIME_LAST:
        dy, *sequences = (x.movedim(0, -1).contiguous() for x in (dy, *sequences))
        layer = partial(layer, axis=-1)
    leaves = [x.detach().requires_grad_() for x in (*sequences, state)]
    return lambda: torch.autograd.grad(layer(*leaves), leaves, (dy, dstate))


@cases(case=CPU_SHAPES, who=["ours", TIME_LAST, "torch", "jax"])
def test_cpu_scan(measure, normal, cpu_normal, case, who):
    """Both passes, float32: a spiking layer on (4, 32, 32768), (100, 128, 512) and (1000, 32, 256), and minGRU."""
    measure(both_passes(who, case, CPU_SHAPES[case], cpu_normal), rounds=7 if who == "torch" else 21)


def has_peer(case):
    """An eager loop waits for its host, so one case of it is enough."""
    return (case.case, case.who) != ("minGRU", "spikingjelly") and (case.who != "torch" or case.case == "100-steps")


@cases(has_peer, case=GPU_SHAPES, who=["ours", TIME_LAST, "torch", "spikingjelly"])
def test_gpu_scan(measure, gpu_normal, case, who):
    """GPU, the kernels of both passes: a spiking layer on (4, 32, 131072) and the CPU's other shapes, and minGRU."""
    measure.on_gpu(both_passes(who, case, GPU_SHAPES[case], gpu_normal), head_start=True)


def passes_into_outs(steps, normal):
    """With x, and the backward pass alone. Page faults of fresh results would hide how the kernels scale."""
    x, dy = (normal((steps, 32, 256), seed=seed) for seed in (0, 1))
    forward = partial(OURS["lif"], x, x[0])
    backward = partial(OURS["lif"].backward, (dy, None), x, x[0])
    results, gradients = forward(), backward()
    return x, backward, lambda: (forward(out=results), backward(out=gradients))


@cases(steps=[1000, 10000])
def test_cpu_scan_length(measure, normal, steps):
    """Both passes of a spiking layer on (steps, 32, 256), and the memory of its backward pass."""
    x, backward, both = passes_into_outs(steps, normal)
    measure(both, rounds=7)
    measure.memory(backward, x)


@cases(steps=[1000, 10000])
def test_gpu_scan_length(measure, gpu_normal, steps):
    """GPU, both passes of a spiking layer on (steps, 32, 256), and the memory of its backward pass."""
    x, backward, both = passes_into_outs(steps, gpu_normal)
    measure.on_gpu(both, head_start=True)
    measure.memory(backward, x)


def training_step(who, noise):
    """Every contender multiplies a whole sequence by a layer's weights at once."""
    torch.manual_seed(0)
    linears = torch.nn.ModuleList(torch.nn.Linear(*sizes) for sizes in pairwise(LAYERS)).to(noise.device)
    layers = [layer_of(who, "lif", noise.device) for _ in linears]
    optimizer = torch.optim.Adam(linears.parameters())
    inputs = (noise > 1.5).float()
    labels = torch.arange(NETWORK_BATCH, device=noise.device) % LAYERS[-1]

    def step():
        spikes = inputs
        for linear, layer in zip(linears, layers, strict=True):
            currents = linear(spikes)
            spikes, _ = layer(currents, torch.zeros_like(currents[0]))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(spikes.sum(0), labels).backward()
        optimizer.step()
        if noise.is_cuda:
            torch.cuda.synchronize()

    return step


@cases(network=["spiking"], who=["ours", "snntorch", "spikingjelly"])
def test_cpu_spiking_network(measure, normal, cpu_normal, network, who):
    """A training step of a spiking network (700, 256, 256, 20), over 100 steps of a batch of 128."""
    measure(training_step(who, cpu_normal((NETWORK_STEPS, NETWORK_BATCH, LAYERS[0]), seed=0)), rounds=11)


@cases(network=["spiking"], who=["ours", "snntorch", "spikingjelly"])
def test_gpu_spiking_network(measure, gpu_normal, network, who):
    """GPU, a training step of a spiking network (700, 256, 256, 20), over 100 steps of a batch of 128."""
    measure(training_step(who, gpu_normal((NETWORK_STEPS, NETWORK_BATCH, LAYERS[0]))), rounds=11)
