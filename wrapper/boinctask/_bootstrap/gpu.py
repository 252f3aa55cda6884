"""Keeps a GPU task from falling back to the CPU in silence."""

from __future__ import annotations

import functools
from typing import Any

from .._errors import GpuUnavailable
from .imports import after_import


def install() -> None:
    after_import("torch", _insist_on_cuda)


def _insist_on_cuda(torch: Any) -> None:
    is_available = torch.cuda.is_available

    @functools.wraps(is_available)
    def available_or_raise() -> bool:
        if is_available():
            return True
        try:
            getattr(torch.cuda, "init", bool)()  # raises the reason, where the check only warns
        except Exception as error:
            raise GpuUnavailable(f"torch cannot use the assigned GPU: {error}") from error
        raise GpuUnavailable("torch cannot use the assigned GPU")

    torch.cuda.is_available = available_or_raise
