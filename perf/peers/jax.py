"""JAX: `jax.nn` under `jax.jit`, on the CPU."""

from functools import partial

import jax

jax.config.update("jax_cpu_enable_async_dispatch", False)  # we wait for each result, so a hand-over would only cost

FORWARD = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jax.nn.tanh,
    "softplus": jax.nn.softplus,
    "elu": jax.nn.elu,
    "selu": jax.nn.selu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
    "mish": jax.nn.mish,
}


def forward(op, x):
    function, array = jax.jit(FORWARD[op]), jax.numpy.array(x)
    return lambda: function(array).block_until_ready()
