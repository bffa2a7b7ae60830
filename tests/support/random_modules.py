"""Seeded random modules that mix what a formula can hold with what it cannot, over several dtypes and broadcasts."""

import random

import torch
from torch import nn
from torch.nn import functional
from torch_cases import normal

WIDTH = 6
SHAPE = (2, 3, WIDTH)

# Each is a line of Python: {a} and {b} are earlier values of the whole shape, {p} is any that broadcasts to it.
ELEMENTWISE = [
    "{a} + {p}",
    "{p} - {a}",
    "{a} * {p}",
    "{a} * (1 + {p})",
    "{a} / (2 + {p}.square())",
    "torch.addcmul({p}, {a}, {b}, value=0.5)",
    "{a} * {b}.sigmoid()",
    "torch.tanh({a} * 0.5)",
    "functional.silu({a})",
    "functional.gelu({a}, approximate='tanh')",
    "functional.softplus({a}, beta=2)",
    "({a} * {a} + 1).rsqrt()",
    "{a} * {a}.shape[-1] ** -0.5",
    "{a} + {b}.detach()",
    "{a}.masked_fill(mask, 0.5)",
    "torch.where(mask, {a}, {b})",
]
KINKED = [
    "{a}.relu()",
    "{a}.abs()",
    "{a} - {b}.amax(-1, True)",
    "{a}.clamp(-0.5, 0.75)",
    "torch.maximum({a}, {p})",
    "torch.where({a} > 0, {a}, {p})",
]
CASTS = ["{a}.float()", "{a}.to(x.dtype)", "{a}.type_as({p})"]
REDUCTIONS = [
    "{a} - {a}.mean(-1, keepdim=True)",
    "{a} * torch.rsqrt({a}.pow(2).mean(-1, keepdim=True) + 0.1)",
    "{a} / ({b}.std(1, keepdim=True) + 1)",
    "{a} * {b}.sum((0, 1), keepdim=True).tanh()",
    "{a} + {p}.mean()",
    "{a} - {a}.logsumexp(-1, True)",
    "{a} * {b}.norm(dim=-1, keepdim=True)",
    "functional.normalize({a}, dim=-1)",
    "functional.layer_norm({a}, {a}.shape[-1:], eps=0.1)",
    "{a}.softmax(1)",
]
OTHERS = [
    "self.linear({a}.to(self.linear.weight.dtype))",
    "{a}.flip(-1)",
    "{a}.mT.contiguous().mT",
    "{a}.cumsum(1) / 2",
    "self.identity({a})",
]
SMALL = ["self.weight", "self.column", "self.scalar", "self.buffer", "self.weight.exp()", "row", "row[:1]"]


def random_module(seed):
    """The module, its source, and its inputs."""
    generator = random.Random(seed)
    torch.manual_seed(seed)
    dtypes = generator.choice([[torch.float32], [torch.float64], [torch.bfloat16], [torch.bfloat16, torch.float32]])
    # In 16 bits, a rounding may carry a value over a kink.
    choices = 2 * ELEMENTWISE + CASTS + REDUCTIONS + OTHERS + ([] if torch.bfloat16 in dtypes else KINKED)

    values = ["x", "y"]
    lines = []
    for k in range(generator.randint(3, 7)):
        other = generator.choice(values)
        line = generator.choice(choices).format(a=values[-1], b=other, p=generator.choice([*SMALL, other]))
        lines.append(f"v{k} = {line}")
        values.append(f"v{k}")
    source = "\n    ".join(["def forward(self, x, y, row, mask):", *lines, f"return {values[-1]}"])
    scope = {"torch": torch, "functional": functional}
    exec(source, scope)

    module = type("Random", (nn.Module,), {"forward": scope["forward"]})()
    module.linear, module.identity = nn.Linear(WIDTH, WIDTH, dtype=generator.choice(dtypes)), nn.Identity()
    for name, shape in {"weight": (WIDTH,), "column": (3, 1), "scalar": ()}.items():
        parameter = torch.randn(shape, dtype=generator.choice(dtypes))
        setattr(module, name, nn.Parameter(parameter, requires_grad=generator.random() < 0.8))
    module.register_buffer("buffer", torch.randn(WIDTH, dtype=generator.choice(dtypes)))

    shapes = (SHAPE, SHAPE, (2, 1, WIDTH))
    x, y, row = (normal(*shape, dtype=generator.choice(dtypes), seed=k) for k, shape in enumerate(shapes))
    if generator.random() < 0.3:
        y = y.mT.contiguous().mT
    return module, source, (x, y, row, normal(3, 1, seed=5) > 0)
