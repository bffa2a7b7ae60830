"""Every use of PyTorch's private API. Where that is only quicker than a public way, the public way is its fallback."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import is_grad_enabled
from torch._C import _are_functorch_transforms_active, _functorch, _is_fwd_grad_enabled, _len_torch_dispatch_stack
from torch._C._autograd import _top_saved_tensors_default_hooks
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.utils import checkpoint
from torch.utils._python_dispatch import _disable_current_modes

STAND_INS = (FakeTensor, FunctionalTensor)  # tensors that a compiler passes in place of real ones
# The modules that PyTorch's operators in C give as their own.
NATIVE_OPERATOR_HOMES = ("torch", "torch._C._fft", "torch._C._linalg", "torch._C._nn", "torch._C._special")
REPLICATE = "_replicate_for_data_parallel"  # the method of a module by which DataParallel copies it
# Given True, it returns the innermost pair of hooks that pack and unpack saved tensors, or None.
saved_tensor_hooks = _top_saved_tensors_default_hooks
_OLD_LEVELS = 64  # as deep as PyTorch lets its older vmap nest
_MOST_KINDS = 64  # of tensor, by class, dtype, device and rank. A new shape tries the test of each in turn
_PASSES_BEFORE_EXACT_TEST = 256  # which shows that a shape is in heavy use
_LARGEST_ITEMSIZE = 8
_GLOBAL_HOOKS = [
    getattr(torch.nn.modules.module, f"_global_{kind}_hooks")
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


def _quickest(private: str, public: Any) -> Any:
    """What `torch._C` has under this name, or else the public way."""
    try:
        return attrgetter(private)(torch._C)
    except AttributeError:
        return public


def _empty(device: str, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


empty_on_cpu = _quickest("_dynamo.guards._empty_strided_cpu", partial(_empty, "cpu"))
empty_on_current_gpu = _quickest("_dynamo.guards._empty_strided_cuda", partial(_empty, "cuda"))
current_gpu = _quickest("_cuda_getDevice", torch.cuda.current_device)
current_stream = _quickest("_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream)
increment_versions = _quickest("_increment_version", torch.autograd.graph.increment_version)
_tensor_guards = _quickest("_dynamo.guards.TensorGuards", None)
is_autocasting = _quickest(
    "_is_any_autocast_enabled", lambda: torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
)
_is_tracing = _quickest("_is_tracing", torch.jit.is_tracing)


def applying(function: Any) -> Callable[..., Any]:
    """An autograd function's `apply`, without the Python wrapper that prepares for transforms."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


def has_tangents() -> bool:
    return forward_ad._current_level >= 0 and _is_fwd_grad_enabled()


def is_transformed() -> bool:
    return has_tangents() or _are_functorch_transforms_active()


def is_wrapped(tensor: torch.Tensor) -> bool:
    """By a transform, which may have ended since."""
    return _functorch.is_functorch_wrapped_tensor(tensor) or _functorch.is_legacy_batchedtensor(tensor)


def unwrapped(tensor: torch.Tensor) -> Any:
    """The tensor that holds the memory, beneath torch.func's wrappers. It has their batches as axes."""
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


@contextmanager
def outer_tangents(inputs: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """PyTorch runs a `jvp` with forward mode off, so an outer one would see zeros. These are inputs that it sees."""
    with forward_ad._set_fwd_grad_enabled(True):
        yield tuple(forward_ad.unpack_dual(x).primal for x in inputs)


class OldBatch(NamedTuple):
    """A level of the vmap that `is_grads_batched` and `vectorize` use, which is older than torch.func's."""

    level: int
    size: int

    def unwrapped(self, tensor: torch.Tensor) -> tuple[Any, int | None]:
        """With the axis that the batch is on, if it has this one."""
        whole = torch._remove_batch_dim(tensor, self.level, 0, 0)
        return (whole, 0) if whole.shape[0] else (tensor, None)

    def wrapped(self, tensor: torch.Tensor) -> Any:
        return torch._add_batch_dim(tensor, 0, self.level)


def old_batch(tensors: Sequence[Any]) -> OldBatch | None:
    """Nothing tells a tensor's level, but removing a level that it lacks gives an empty axis."""
    for tensor in filter(_functorch.is_legacy_batchedtensor, tensors):
        for level in range(_OLD_LEVELS):
            if size := torch._remove_batch_dim(tensor, level, 0, 0).shape[0]:
                return OldBatch(level, size)
    return None


def is_traced() -> bool:
    """Something wants to see each of PyTorch's operators, and would miss a kernel of ours."""
    return _len_torch_dispatch_stack() > 0 or _is_tracing()


def is_watched() -> bool:
    """By forward-mode AD, torch.func or a tracer."""
    return is_transformed() or is_traced()


_kind_tests: list[Callable[[Any], bool]] = []


def _kind_test(tensor: torch.Tensor) -> Callable[[Any], bool]:
    """Dynamo's test with the sizes and strides left open, so that tensors of every shape can share it."""
    for test in _kind_tests:
        if test(tensor):
            return test
    left_open = [[None] * tensor.ndim]
    test = _tensor_guards(tensor, dynamic_dims_sizes=left_open, dynamic_dims_strides=left_open).check
    _kind_tests[:] = [test, *_kind_tests][:_MOST_KINDS]
    return test


class _Guard:
    """Tests for the same class, dtype, device, sizes, strides and dispatch keys, the thread's own included.

    Dynamo's exact test is the quickest, but only a shape in heavy use gets one. Its small blocks lie between tensors on
    the C heap, and keep their freed memory apart: with ever longer inputs, each shape would cost a tensor's size.
    """

    __slots__ = ("exact_test", "kind_test", "learns", "passes", "recording", "sizes", "strides", "written")

    def __init__(self, tensor: torch.Tensor, written: bool) -> None:
        self.kind_test = _kind_test(tensor)
        self.sizes = tuple(tensor.shape)
        self.strides = tensor.stride()
        self.learns = tensor.requires_grad
        self.recording = is_grad_enabled()
        self.written = written
        self.exact_test: Callable[[Any], bool] | None = None
        self.passes = 0

    def _is_alike(self, x: Any) -> bool:
        if not (self.kind_test(x) and x.shape == self.sizes and x.stride() == self.strides):
            return False
        self.passes += 1
        if self.passes >= _PASSES_BEFORE_EXACT_TEST:
            self.exact_test = _tensor_guards(x, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        return True

    def check(self, x: Any) -> bool:
        return (
            (self.exact_test or self._is_alike)(x)
            and x.data_ptr() > _LARGEST_ITEMSIZE * x.storage_offset()  # a freed storage has the address 0
            and not _len_torch_dispatch_stack()  # no mode wants to see the operators
            and forward_ad._current_level < 0  # nothing has a tangent
            and (not self.learns or is_grad_enabled() is self.recording)
            and not (self.written and x.is_inference() and not torch.is_inference_mode_enabled())
        )


def guard(tensor: torch.Tensor, written: bool) -> Callable[[Any], bool] | None:
    """Without one, each call takes the long way."""
    return _Guard(tensor, written).check if _tensor_guards and tensor.numel() else None


def exact_test(tensors: Sequence[torch.Tensor]) -> Callable[..., bool] | None:
    """One quick test of several tensors, for these classes, dtypes, devices, sizes, strides and needs of a gradient."""
    if _tensor_guards is None:
        return None
    return _tensor_guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def is_making_a_program() -> bool:
    """Or working out shapes, with tensors that have no memory."""
    modes = torch._C._TorchDispatchModeKey
    return _is_tracing() or any(map(torch._C._get_dispatch_mode, (modes.PROXY, modes.FAKE, modes.FUNCTIONAL)))


@contextmanager
def plain_modes() -> Iterator[None]:
    """New tensors have values, and one that is computed from a parameter requires grad."""
    with _disable_current_modes(), torch.inference_mode(False), torch.enable_grad():
        yield


def nodes_made() -> int:
    """How many nodes autograd has made on this thread. A custom Function makes one, whatever its inputs are."""
    return torch.autograd._get_sequence_nr()


def is_in_custom_function() -> bool:
    """Its forward pass runs with forward mode off too, unlike code under `no_grad`."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def break_graph(reason: str) -> None:
    torch._dynamo.graph_break(msg=reason)


def is_unchanged_input(tensor: torch.Tensor) -> bool:
    """Whether it is a compiler's stand-in for memory of the caller's, which the graph has not yet written to."""
    if not isinstance(tensor, FakeTensor) or version_of(tensor):
        return False
    converted = tensor.fake_mode.fake_tensor_converter.meta_converter.storage_memo
    return any(storage is tensor.untyped_storage() for storage in converted.values())


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Unlike `torch.compiler.disable`, this does not import Dynamo, which takes seconds, until it is called."""
    return torch._disable_dynamo(function)


def is_lazy(tensor: torch.Tensor) -> bool:
    """Its memory does not hold its values. The gradient that `sgn` hands back is zeros at a null address."""
    return tensor.is_neg() or tensor._is_zerotensor()


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def example_of(size: Any) -> int | None:
    """What a symbolic size was when traced, or None if it depends on data."""
    return size.node.hint if isinstance(size, torch.SymInt) else int(size)


def has_hooks(module: torch.nn.Module) -> bool:
    """A call of this module would run more than its `forward`."""
    own = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(own) or any(_GLOBAL_HOOKS)


def children_of(module: torch.nn.Module) -> dict[str, Any]:
    """Quicker than asking for one as an attribute."""
    return module._modules


def replica_of(module: torch.nn.Module) -> Any:
    """What DataParallel would make of a module that had no method of its own for that."""
    return getattr(type(module), REPLICATE)(module)


def can_hook_saved_tensors() -> bool:
    """Only the innermost hooks run, so ours would put an end to those of checkpointing or offloading."""
    return torch._C._autograd._saved_tensors_hooks_is_enabled() and saved_tensor_hooks(True) is None


class Checkpoint:
    """One call of PyTorch's non-reentrant `checkpoint`."""

    HAS_ENOUGH = checkpoint._StopRecomputationError  # it ends a recomputation at the last tensor that is needed

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.saved: Sequence[Any] = frame.weak_holders  # it grows by one for each tensor that the forward pass saves

    @property
    def recompute(self) -> Callable[..., None]:
        return self._frame.recompute_fn

    @recompute.setter
    def recompute(self, function: Callable[..., None]) -> None:
        self._frame.recompute_fn = function


def checkpoint_of(pack_hook: Any) -> Checkpoint | None:
    """The checkpoint whose forward pass has set this hook for saved tensors, if one has."""
    if getattr(pack_hook, "__module__", None) == checkpoint.__name__:
        for cell in getattr(pack_hook, "__closure__", None) or ():
            if isinstance(cell.cell_contents, checkpoint._CheckpointFrame):
                return Checkpoint(cell.cell_contents)
    return None


def may_be_run_again() -> bool:
    """It is inside an autograd function's `forward`, as the first pass of a reentrant checkpoint is."""
    return not _is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def base_of(tensor: torch.Tensor) -> Any:
    """The tensor that this is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def version_of(tensor: torch.Tensor) -> int:
    """It counts the writes to a tensor, except in inference mode."""
    return 0 if tensor.is_inference() else tensor._version


def python_of(function: Any) -> Any:
    """What a function was before `torch.jit.script`, or None."""
    return getattr(function, "_torchdynamo_inline", None) if isinstance(function, torch.jit.ScriptFunction) else None


def tensor_of(module: torch.nn.Module, name: str) -> Any:
    """A parameter, a buffer or a plain attribute, or None. It is quicker than `getattr`."""
    found = module._parameters.get(name)
    return module._buffers.get(name, module.__dict__.get(name)) if found is None else found
