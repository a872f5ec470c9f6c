"""Every private name of PyTorch's that numbatex uses, and the public route that replaces it.

Most only save time or memory. A name is looked up when it is first used, and any may be missing.
"""

import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any


def _torch() -> Any:
    return sys.modules["torch"]


def _current_stream(device: int) -> int:
    return int(_torch().cuda.current_stream(device).cuda_stream)


def _empty_on(device: str, shape: object, strides: object, dtype: object) -> Any:
    return _torch().empty_strided(shape, strides, dtype=dtype, device=device)


#: By our name for it: the path within ``torch``, and what to use without it.
ROUTES: dict[str, tuple[str, Callable[..., Any] | None]] = {
    # The public way to ask for the stream takes as long as a whole launch.
    "current_stream": ("_C._cuda_getCurrentRawStream", _current_stream),
    "current_device": ("_C._cuda_getDevice", lambda: _torch().cuda.current_device()),
    # Inductor's allocator goes round the dispatcher, and does not fill memory with NaN in
    # deterministic mode.
    "empty_on_gpu": ("_C._dynamo.guards._empty_strided_cuda", partial(_empty_on, "cuda")),
    "empty_on_cpu": ("_C._dynamo.guards._empty_strided_cpu", partial(_empty_on, "cpu")),
    "increment_versions": (
        "_C._increment_version",
        lambda tensors: _torch().autograd.graph.increment_version(tensors),
    ),
    # Without these, each call compares its tensors in Python.
    "Guards": ("_C._dynamo.guards.TensorGuards", None),
    # The Python half of `Function.apply` serves only function transforms.
    "FunctionBase": ("_C._FunctionBase", None),
    # Without this, a backward pass is reached through Python that looks for it anew each time.
    "NodeClass": ("autograd.Function._backward_cls", None),
    # Without this, a graph keeps its textures for as long as it lives.
    "keeps_graph": ("_C._autograd._get_current_graph_task_keep_graph", lambda: True),
    # Without these, a backward pass also computes the gradients that were not asked for.
    "will_run": ("_C._will_engine_execute_node", lambda function: True),
    "running_node": ("_C._current_autograd_node", lambda: None),
    "wants_determinism": (
        "_C._get_deterministic_algorithms",
        lambda: _torch().are_deterministic_algorithms_enabled(),
    ),
    "is_jit_tracing": ("_C._is_tracing", lambda: _torch().jit.is_tracing()),
    # A zero tensor of this kind has no memory.
    "is_zero": ("Tensor._is_zerotensor", lambda tensor: not tensor.data_ptr()),
    # Without these, `is_grads_batched=True` is refused. It uses a forerunner of `torch.func.vmap`.
    "is_batched_grad": ("_C._functorch.is_legacy_batchedtensor", lambda tensor: False),
    "remove_batch_axis": ("_remove_batch_dim", None),
    "add_batch_axis": ("_add_batch_dim", None),
    # Without this, the compiler reads some of our functions in vain after a break in its graph.
    "frame_hook": ("_C._dynamo.eval_frame.get_eval_frame_callback", lambda: None),
    # There is no other way to nest forward mode, so without this a transform's `jvp` raises.
    "set_forward_mode": ("autograd.forward_ad._set_fwd_grad_enabled", None),
    # These questions have no public form. Each answer here sends a call through the dispatcher.
    "dispatch_modes": ("_C._len_torch_dispatch_stack", lambda: 1),
    "pre_dispatch_modes": ("_ops._len_torch_dispatch_stack_pre_dispatch", lambda: 1),
    "has_storage": ("_C._has_storage", lambda tensor: False),
    "in_transform": ("_C._are_functorch_transforms_active", lambda: True),
    "known_forward_level": ("autograd.forward_ad._current_level", lambda: 0),
}


#: It has an item for each running call whose dual level PyTorch's Python does not know of.
hidden_levels: list[None] = []


def forward_level_of(forward_ad: object) -> int:
    """``known_forward_level`` in a form that the compiler reads, and guards its graph with."""
    return getattr(forward_ad, "_current_level", 0)


class _Internals:
    def __getattr__(self, name: str) -> Any:
        if name not in ROUTES:
            raise AttributeError(name)
        path, public = ROUTES[name]
        *owners, last = path.split(".")
        try:
            look_up = partial(getattr, reduce(getattr, owners, _torch()), last)
            found = look_up()
        except AttributeError:
            found = public
        else:
            found = found if callable(found) else look_up  # A variable is read at each call.
        setattr(self, name, found)
        return found

    def has_modes(self) -> bool:
        """Whether any dispatch mode is on. In a repeat, the guards notice a pre-dispatch one."""
        return bool(self.dispatch_modes() or self.pre_dispatch_modes())

    def forward_level(self) -> int:
        """It is negative if no tensor can have a tangent."""
        return 0 if hidden_levels else self.known_forward_level()


internals = _Internals()
