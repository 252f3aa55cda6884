"""Benchmarks and the soak. They use the test suite's helpers, and are no part of it."""

from typing import NamedTuple


class Row(NamedTuple):
    measure: str
    baseline: str
    ours: str
    result: str
    target: str
    met: bool
