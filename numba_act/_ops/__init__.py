"""The built-in ops' definitions, one file for each family. Formulas are plain Python, run on `Real` while compiling."""

from . import algebraic, exponential, gates, learnable, prelu, softmax  # noqa: F401  (each family registers its ops)
