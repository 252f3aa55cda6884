"""Keeps a GPU task from falling back to the CPU in silence."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._errors import GpuUnavailable
from .imports import after_import


def install() -> None:
    after_import("torch", _insist_on_cuda)


def _insist_on_cuda(torch: Any) -> None:
    for name in ("is_available", "device_count"):  # Lightning goes by the count
        if hasattr(torch.cuda, name):
            setattr(torch.cuda, name, _insisting(torch.cuda, getattr(torch.cuda, name)))


def _insisting(cuda: Any, ask: Callable[[], int]) -> Callable[[], int]:
    @functools.wraps(ask)
    def answer_or_raise() -> int:
        if answer := ask():
            return answer
        try:
            getattr(cuda, "init", bool)()  # raises the reason, where the check only warns
        except Exception as error:
            raise GpuUnavailable(f"torch cannot use the assigned GPU: {error}") from error
        raise GpuUnavailable("torch cannot use the assigned GPU")

    return answer_or_raise
