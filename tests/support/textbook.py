"""Every op as a textbook writes it, in mpmath."""

import mpmath

mp = mpmath.mp.clone()
mp.prec = 500  # enough for the textbook formulas below to survive their own cancellation


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def clip(x, low, high):
    return mp.mpf(max(low, min(high, x)))


TEXTBOOK = {
    "identity": lambda x: x,
    "sigmoid": logistic,
    "tanh": lambda x, alpha, beta: beta * mp.tanh(alpha * x),
    "relu": lambda x: max(x, 0),
    "softplus": lambda x, beta: mp.log(1 + mp.exp(beta * x)) / beta,
    "abs": abs,
    "power": lambda x, alpha, beta, gamma, epsilon: v**gamma if (v := alpha + beta * x) > max(epsilon, 0) else 0,
    "clipped_relu": lambda x, ceiling: min(ceiling, max(x, 0)),
    "leaky_relu": lambda x, slope: x if x > 0 else slope * x,
    "elu": lambda x, alpha: x if x > 0 else alpha * (mp.exp(x) - 1),
    "clamp": clip,
    "square": lambda x: x**2,
    "sqrt": mp.sqrt,
    "linear": lambda x, alpha, beta: alpha + beta * x,
    "selu": lambda x, alpha, gamma: gamma * (x if x > 0 else alpha * (mp.exp(x) - 1)),
    "gelu": lambda x: x * mp.ncdf(x),
    "gelu_tanh": lambda x: x / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))),
    "faster_gelu": lambda x: x * logistic(mp.mpf("1.702") * x),
    "silu": lambda x, beta: x * logistic(beta * x),
    "mish": lambda x: x * mp.tanh(mp.log(1 + mp.exp(x))),
    "hardsigmoid": lambda x: clip((x + 3) / 6, 0, 1),
    "hardswish": lambda x: x * clip((x + 3) / 6, 0, 1),
    "hardtanh": clip,
    "relu6": lambda x: clip(x, 0, 6),
    "celu": lambda x, alpha: x if x > 0 else alpha * (mp.exp(x / alpha) - 1),
    "softsign": lambda x: x / (1 + abs(x)),
    "logsigmoid": lambda x: mp.log(logistic(x)),
    "tanhshrink": lambda x: x - mp.tanh(x),
    "softshrink": lambda x, lambd: x - mp.sign(x) * lambd if abs(x) > lambd else 0,
    "hardshrink": lambda x, lambd: 0 if -lambd <= x <= lambd else x,
    "threshold": lambda x, threshold, value: x if x > threshold else value,
    "relu2": lambda x: max(x, 0) ** 2,
    "squareplus": lambda x, b: (x + mp.sqrt(x**2 + b)) / 2,
    "exp": mp.exp,
    "log": mp.log,
    "snake": lambda x, alpha, epsilon: x + mp.sin(alpha * x) ** 2 / (alpha + epsilon) if alpha else x,
    "snake_beta": lambda x, alpha, beta, epsilon: x + mp.sin(alpha * x) ** 2 / (beta + epsilon),
    "xielu": lambda x, p, n, beta, epsilon: beta * x + (p * x**2 if x > 0 else n * (mp.exp(min(x, epsilon)) - 1 - x)),
}
