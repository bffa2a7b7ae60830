"""The part that a node could play in a formula."""

from typing import Any

import torch
from torch.fx import Graph, Node

from ..._api.users import torch_spellings
from ..reading.operators import CASTS, argument_named, arguments_of, name_of, spelling_of

# Each reduces some axes. The first give a value for each row, and the others one for each element.
_SHRINKING = frozenset("sum mean amax amin var std logsumexp norm linalg_vector_norm".split())
_ALONG_ROWS = frozenset("normalize softmax log_softmax rms_norm layer_norm".split())
_POOLING = frozenset("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d".split())
_SUMS = frozenset("add sub subtract addcmul lerp".split())
_APPROXIMATED = frozenset(
    """exp exp2 expm1 log log2 log10 log1p sin cos tan tanh sinh cosh erf erfc atan sigmoid softplus silu gelu elu
    mish log_sigmoid""".split()
)

_QUERY_METHODS = ("size", "dim", "numel")
_QUERY_ATTRIBUTES = ("dtype", "device", "shape", "ndim")
_LEFT_OUT = frozenset(  # a formula has these, but they give several values, no floats, or are rare in models
    """prelu var_mean std_mean linalg_norm is_floating_point new_tensor long int special_logsumexp special_softmax
    special_log_softmax""".split()
)
_NUMBERS_ONLY = {"clamp": ("min", "max"), "clip": ("min", "max"), "clamp_min": ("min",), "clamp_max": ("max",)}


def is_query(node: Node) -> bool:
    """It asks about a tensor, and not for its values."""
    name = name_of(node)
    return name in _QUERY_METHODS or (name == "getattr" and node.args[1] in _QUERY_ATTRIBUTES)


def is_cast(node: Node) -> bool:
    return node.op == "call_method" and node.target in CASTS


def is_widening(node: object) -> bool:
    """It is a cast to float32."""
    if not isinstance(node, Node) or not is_cast(node):
        return False
    return node.target == "float" or (
        node.target == "to" and [*node.args[1:], *node.kwargs.values()] == [torch.float32]
    )


def is_reduction(node: Node) -> bool:
    return name_of(node) in _SHRINKING or name_of(node) in _ALONG_ROWS


def is_holdable(node: Node) -> bool:
    """It is a call that a formula can make, as far as can be told without its tensors."""
    spelling = spelling_of(node)
    name = name_of(node)
    if spelling is None or not torch_spellings.is_for_formulas(spelling) or name in _LEFT_OUT:
        return False
    if is_cast(node):
        return True
    arguments = arguments_of(node, spelling)
    if arguments is None or arguments.keywords.get("rounding_mode"):
        return False
    if not is_reduction(node) and any(isinstance(argument, tuple | list) for argument in node.args):
        return False  # such as a sum of tuples
    if name in ("min", "max"):  # along an axis, they also give the positions
        return len(node.args) == 2 and isinstance(node.args[1], Node)
    # PyTorch's releases differ on the gradient at a bound that is a tensor.
    return not any(isinstance(argument_named(node, bound), Node) for bound in _NUMBERS_ONLY.get(name, ()))


def may_cancel(node: Node) -> bool:
    """It is a function that a kernel only approximates, and a sum of its value may lose the leading digits."""
    if name_of(node) not in _APPROXIMATED:
        return False
    waiting = list(node.users)
    while waiting:
        user = waiting.pop()
        if name_of(user) in _SUMS:
            return True
        waiting += user.users
    return False


def axes_of(reduction: Node) -> object:
    """A value that two reductions share if they run along the same axes."""
    row_shape = argument_named(reduction, "normalized_shape")
    if isinstance(row_shape, tuple | list):
        return frozenset(range(-len(row_shape), 0))
    axes = _named_axes(reduction) if row_shape is None else row_shape
    if isinstance(axes, tuple | list):
        return frozenset(axes)
    return frozenset([axes])


def drops_axes(reduction: Node) -> bool:
    """Its values no longer line up with their rows."""
    keeps = argument_named(reduction, "keepdim") or argument_named(reduction, "keepdims")
    return name_of(reduction) in _SHRINKING and not keeps and _named_axes(reduction) is not None


def _named_axes(reduction: Node) -> Any:
    axes = argument_named(reduction, "dim")
    return argument_named(reduction, "axis") if axes is None else axes


class Roles:
    """What is known of each node's value, from those that it is computed from."""

    def __init__(self, graph: Graph) -> None:
        self.settings: set[Node] = set()  # they are no tensors, but dtypes, sizes and the like
        self.data: set[Node] = set()  # tensors that depend on the method's arguments, and not only on parameters
        self.reduced: set[Node] = set()  # the data that comes only from reductions, and so is small
        for node in graph.nodes:
            self._note(node)

    def _note(self, node: Any) -> None:
        inputs = node.all_input_nodes
        is_of_settings = node.op != "call_module" and name_of(node) and inputs and self.settings.issuperset(inputs)
        is_python = getattr(node.target, "__module__", None) == "_operator"
        if is_query(node) or node.meta.get("kind") is float or (is_of_settings and is_python):
            self.settings.add(node)
            return
        if is_cast(node):  # `weight.type_as(x)` has nothing of x's values
            inputs = inputs[:1]
        data = self.data.intersection(inputs)
        if data or node.op in ("placeholder", "call_module"):
            self.data.add(node)
        if data and (name_of(node) in _SHRINKING | _POOLING or self.reduced.issuperset(data)):
            self.reduced.add(node)


def ask_before_casts(graph: Graph) -> None:
    """Change `x.float().shape` to `x.shape`, so that a formula can take the cast in."""
    for node in graph.nodes:
        if is_query(node) and node.args[1:] not in (("dtype",), ("device",)):
            while node.args and is_cast(node.args[0]):
                node.update_arg(0, node.args[0].args[0])
