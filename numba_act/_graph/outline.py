"""The digest by which a stored program knows a user's formula. It must stay the same in every release."""

from collections.abc import Sequence
from hashlib import sha256

from .real import Real, walk
from .rules import Rule


def outline(roots: Sequence[Real]) -> str:
    """A digest of a graph that has each function's name in the place of its primal, and so survives any tuning."""
    digests: dict[bytes, bytes] = {}
    for node in walk(roots):
        detail = node.detail.name if isinstance(node.detail, Rule) else node.detail
        operands = node.operands[1:] if node.kind == "function" else node.operands
        label = repr((node.kind, detail)).encode()
        digests[node.key] = sha256(label + b"".join(digests[operand.key] for operand in operands)).digest()
    return sha256(b"".join(digests[root.key] for root in roots)).hexdigest()[:16]
