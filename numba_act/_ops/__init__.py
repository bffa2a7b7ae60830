"""The built-in ops' definitions, one file for each family. Formulas are plain Python, run on `Real` while compiling."""

from .._api.activation import BIASED, FORWARD
from . import algebraic, exponential, gates, learnable, prelu, softmax  # noqa: F401  (each family registers its ops)

_FORWARDS = FORWARD, BIASED, gates.GATE, gates.PACKED, gates.GLU, prelu.PRELU
_FORWARDS += softmax.softmax._signature, softmax.log_softmax._signature  # type: ignore[assignment]
# Exported programs and Dask's tasks hold these names.
SIGNATURES = {each.name: each for forward in _FORWARDS for each in (forward, *forward.backwards.values())}
