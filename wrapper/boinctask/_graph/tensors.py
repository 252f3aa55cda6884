"""A torch tensor's contents: its place in a block, its gradient, and whether it wants one."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from .._errors import CannotResume
from . import memory
from .memory import Block

AWAITS_BACKWARD = "it holds a tensor whose gradients have yet to be computed"


class GraphLost(CannotResume):
    """A resumed script has tried to compute gradients through a tensor from before the stop."""


def read(tensor: Any) -> tuple[Any, ...]:
    block = memory.block_of_tensor(tensor)
    if block:
        # Strides choose kernels, and so the rounding.
        data = block, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    elif hasattr(tensor, "materialize"):
        return ()
    else:
        data = tensor.detach()
    if not tensor.is_leaf:
        return data, awaits_backward(tensor), False, None, []
    return data, False, tensor.requires_grad, tensor.grad, _hooks(tensor)


def fill(tensor: Any, contents: tuple[Any, ...]) -> None:
    if not contents:  # a lazy module's, which has seen no input yet
        return
    data, had_graph, requires_grad, gradient, hooks = contents
    if type(data) is tuple:
        _point_at(tensor, *data)
    else:
        tensor.detach().copy_(data)
    if tensor.is_leaf:
        tensor.requires_grad_(requires_grad)
        # The checkpoint may be from a launch that had no GPU.
        tensor.grad = None if gradient is None else gradient.to(tensor.device)
        for hook in hooks[len(_hooks(tensor)) :]:
            tensor.register_hook(hook)
        if had_graph:
            _refuse_gradients(tensor)


def parts(tensor: Any) -> list[tuple[str, Any]]:
    if not tensor.is_leaf:
        return []
    return [(".grad", tensor.grad), ("(its hooks)", tuple(_hooks(tensor)))]


def _hooks(tensor: Any) -> list[Any]:
    return list((tensor._backward_hooks or {}).values()) if tensor.requires_grad else []


def _refuse_gradients(tensor: Any) -> None:
    """Have a `backward` through a tensor that has lost its graph raise, and not go wrong unseen."""

    def refuse(gradient: Any) -> None:
        raise GraphLost("backward() needs a graph that was built before the checkpoint")

    torch = importlib.import_module("torch")
    one = tensor.new_ones(()).requires_grad_()
    one.register_hook(refuse)
    with torch.enable_grad():
        tensor.mul_(one)


def _point_at(tensor: Any, block: Block, *place: Any) -> None:
    wanted = block.owner.as_strided(*place)
    if _whereabouts(tensor) != _whereabouts(wanted):
        if tensor.is_leaf:
            tensor.requires_grad_(False)  # or it could not become one of integers
        tensor.data = wanted


def _whereabouts(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def has_gradient(tensor: Any) -> bool:
    return tensor.is_leaf and tensor.grad is not None


def blank(cls: Any) -> Any:
    torch = importlib.import_module("torch")
    return torch.Tensor._make_subclass(cls, torch.empty(0))  # `as_subclass` would make a view


def awaits_backward(tensor: Any) -> bool:
    """Tell whether gradients could still flow through a tensor, which no checkpoint can keep."""
    if tensor.grad_fn is None:
        return False
    waiting, seen = [tensor.grad_fn], {tensor.grad_fn}
    while waiting:
        step = waiting.pop()
        try:
            for name in _saved_names(step.__class__):
                getattr(step, name)
        except RuntimeError:  # an earlier `backward` has freed what another would need
            return False
        earlier = {each for each, _ in step.next_functions if each is not None} - seen
        seen |= earlier
        waiting += earlier
    return True


@functools.cache
def _saved_names(step: Any) -> list[str]:
    return [name for name in dir(step) if name.startswith("_saved_") or name == "saved_tensors"]
