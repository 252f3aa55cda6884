"""What a checkpoint must know of the GPU: its unfinished work, and its random state.

Nothing here starts CUDA in a process that has not used it, except to restore state from a GPU.
"""

from __future__ import annotations

import gc
import sys
import warnings
from collections.abc import Iterable
from typing import Any

CAPTURING = "a CUDA graph is being captured"

_restored: dict[str, Any] = {"dropout": None}  # what the last checkpoint had of cuDNN's


def is_in_use() -> bool:
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_initialized())


def is_capturing() -> bool:
    """Tell whether a CUDA graph is being captured. Any look at the GPU would then spoil it."""
    return is_in_use() and bool(sys.modules["torch.cuda"].is_current_stream_capturing())


def finish_work() -> None:
    """Wait for every stream. A tensor's copy waits for only one, and pinned memory for none."""
    if is_in_use():
        sys.modules["torch.cuda"].synchronize()


def move_optimizer_states(objects: Iterable[Any]) -> None:
    """Have each optimizer among these put its state on its parameters' device, as loading does."""
    for each in objects:
        if issubclass(type(each), sys.modules["torch"].optim.Optimizer):
            each.load_state_dict(each.state_dict())


def global_generator() -> Any:
    cuda = sys.modules["torch.cuda"]
    cuda.init()  # which also runs any `manual_seed` that was queued
    return cuda.default_generators[cuda.current_device()]


def read_random_state() -> dict[str, Any]:
    """The state of the global generator and of cuDNN's dropout, or nothing if no GPU is in use."""
    if not is_in_use():
        return {}
    return {"cuda": global_generator().get_state(), "cudnn": _read_dropout()}


def restore_random_state(saved: dict[str, Any]) -> None:
    _restored["dropout"] = saved.get("cudnn")
    if "cuda" in saved:
        set_generator(saved["cuda"])


def set_generator(state: Any) -> None:
    """Set the global generator, if there is a GPU. cuDNN's dropout stays as it was restored."""
    if not sys.modules["torch.cuda"].is_available():
        return
    generator = global_generator()
    if _restored["dropout"] is None or not _put_dropout(_restored["dropout"], generator, state):
        generator.set_state(state)


# cuDNN's recurrent layers share a buffer of generators for their dropout, which torch has no call
# to read or set. It seeds that buffer from the global generator, at the first use of such a layer
# after the global generator was set.


def _read_dropout() -> Any:
    """Return a copy of the buffer, or None if it is unused or is about to be seeded anew."""
    generator = global_generator()
    if not hasattr(generator, "get_offset") or not _has_recurrent_dropout():  # as before torch 2.1
        return None
    state, offset = generator.get_state(), generator.get_offset()
    buffer = _dropout_buffer()
    if generator.get_offset() != offset:  # our look has seeded it, so leave that to come again
        generator.set_state(state)
        return None
    return None if buffer is None else buffer.cpu()


def _put_dropout(saved: Any, generator: Any, state: Any) -> bool:
    """Give the buffer and the generator these states, and tell whether that could be done."""
    generator.set_state(state)
    offset = generator.get_offset()
    buffer = _dropout_buffer()
    drawn = generator.get_offset() - offset
    if buffer is None or buffer.shape != saved.shape or drawn > offset:  # as on another card
        return False
    # Setting the generator must not come last. So it starts one seed early, and draws that.
    generator.set_offset(offset - drawn)
    _dropout_buffer().copy_(saved)
    return True


def _has_recurrent_dropout() -> bool:
    """Tell whether any such layer exists. If none does, cuDNN need not even be loaded."""
    classes = [sys.modules["torch"].nn.RNNBase]
    for each in classes:
        classes += each.__subclasses__()
    layers = (each for each in gc.get_referrers(*classes) if type(each) in classes)
    return any(getattr(each, "dropout", 0) for each in layers)


def _dropout_buffer() -> Any:
    """Get the buffer from autograd's record of a single layer, which drops nothing out."""
    torch = sys.modules["torch"]
    with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the weights are not in one block
        options = {"dtype": torch.float32, "device": "cuda", "requires_grad": True}
        inputs, hidden = (torch.zeros(1, 1, 1, **options) for _ in range(2))
        weights = [torch.zeros(1, 1, **options) for _ in range(2)]
        output, _ = torch.rnn_tanh(
            inputs,
            hidden,
            weights,
            has_biases=False,
            num_layers=1,
            dropout=0.5,
            train=True,
            bidirectional=False,
            batch_first=False,
        )
    return getattr(output.grad_fn, "_saved_dropout_state", None)  # it has none if cuDNN is off
