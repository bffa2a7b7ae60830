"""The sites of a cross-entropy."""

from collections.abc import Iterator

from torch.fx import Graph, Node

from ..._ops.cross_entropy import cross_entropy
from ..reading.operators import argument_named, name_of
from .roles import is_widening
from .site import Site

_LEFT_OUT = ("weight", "size_average", "reduce")


def widen_logits_last(graph: Graph) -> None:
    """Change `cross_entropy(x.float().view(...), ...)` to `cross_entropy(x.reshape(...).float(), ...)`."""
    for loss in list(graph.nodes):
        view = argument_named(loss, "input") if name_of(loss) == "cross_entropy" else None
        if not isinstance(view, Node) or view.op != "call_method" or view.target not in ("view", "reshape"):
            continue
        cast = view.args[0]
        others = [user for user in view.users if user is not loss and user.args[1:] != ("device",)]
        is_undisturbed = not any(node.op == "call_module" for node in graph.nodes if cast < node < loss)
        if is_widening(cast) and len(cast.users) == 1 and not others and is_undisturbed:
            view.target = "reshape"  # the cast may have made it dense
            view.update_arg(0, cast.args[0])
            loss.prepend(cast)
            loss.replace_input_with(view, cast)
            cast.update_arg(0, view)


def losses_at(root: Node) -> Iterator[Site]:
    """With the cast of the logits to float32, which the op needs no copy for."""
    if name_of(root) != "cross_entropy" or any(argument_named(root, name) is not None for name in _LEFT_OUT):
        return
    logits = argument_named(root, "input")
    inner = {root}
    if is_widening(logits) and len(logits.users) == 1:
        inner.add(logits)
        logits = logits.args[0]
    options = {name: argument_named(root, name) for name in ("ignore_index", "label_smoothing", "reduction")}
    data = (logits, argument_named(root, "target"))
    yield Site(root, frozenset(inner), "cross_entropy", cross_entropy, data, options=options)
