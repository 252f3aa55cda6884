"""What an app version asks of a result. `compare` applies it, and is slow to import."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from boincwrap_tools.app import App, Output


@dataclass(frozen=True)
class Rules:
    outputs: tuple[Output, ...]
    chain: Mapping[str, str]
    function: str  # `validate.function`, or empty
    code: Path  # the folder that it is imported from

    @classmethod
    def of(cls, app: App) -> "Rules":
        return cls(app.outputs, app.chain, app.validate.function, app.folder)
