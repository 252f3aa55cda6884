"""What to run, as frozen data. `pack` writes it and the launcher reads it."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Literal

from boincwrap.formats import records

FORMAT = 1
MB = 1 << 20

Location = Literal["shared", "slot"]


@dataclass(frozen=True)
class Layer:
    name: str  # the physical name; the logical one is `layout.LAYERS/name`
    index_sha256: str  # the index in turn holds the hash of every frame
    disk_bytes: int
    entries: int


@dataclass(frozen=True)
class Tree:
    """Layers that are unpacked into one folder."""

    layers: tuple[Layer, ...]
    location: Location = "shared"

    @property
    def disk_bytes(self) -> int:
        return sum(layer.disk_bytes for layer in self.layers)

    @property
    def entries(self) -> int:
        return sum(layer.entries for layer in self.layers)


@dataclass(frozen=True)
class Python:
    """The app's environment and code."""

    environment: Tree
    code: Tree  # holds `app/`, and has no layer if nothing is shipped
    interpreter: tuple[str, ...]  # relative to the environment, then its options
    activation: tuple[str, ...] = ()  # scripts to source, relative to the environment
    variables: dict[str, str] = field(default_factory=dict)
    site: str = ""  # boinctask's folder in the environment. If empty, it is `site/` in the code


@dataclass(frozen=True)
class Step:
    kind: Literal["script", "module", "function", "program"]
    target: str  # a script's path starts with {app}, {work} or {env}
    args: tuple[str, ...] = ()  # a program's are joined into a line, to be split as BOINC does
    variables: dict[str, str] = field(default_factory=dict)
    progress_file: str = ""
    checkpoint_file: str = ""
    # Only a job.xml sets the rest.
    weight: float = 1
    daemon: bool = False
    directory: str = ""
    stdin: str = ""
    stdout: str = ""
    stderr: str = ""
    time_limit: float = 0
    priority: int | None = None
    forward_slashes: bool = False


@dataclass(frozen=True)
class Input:
    name: str
    unpack: bool = False
    sticky: bool = False
    optional: bool = False


@dataclass(frozen=True)
class Output:
    name: str
    files: tuple[str, ...] = ()  # to zip: globs, or for a job.xml regular expressions
    optional: bool = False
    max_bytes: float = 1000 * MB
    compare: bool = True


@dataclass(frozen=True)
class Limits:
    threads: int = 4
    worker_threads: int = 1
    stall_seconds: float = 1800
    quit_seconds: float = 30
    max_restarts: int = 3


@dataclass(frozen=True)
class Gpu:
    memory_mb: int = 0
    min_capability: float | str = 0
    min_driver: float | str = 0


@dataclass(frozen=True)
class Job:
    name: str
    version: str
    steps: tuple[Step, ...]
    python: Python | None = None  # a job.xml brings its own programs
    inputs: tuple[Input, ...] = ()
    outputs: tuple[Output, ...] = ()
    limits: Limits = Limits()
    errors: dict[str, str] = field(default_factory=dict)
    gpu: Gpu | None = None
    memory_mb: float = 0  # 0 where app.toml declares none
    disk_mb: float = 0
    format: int = FORMAT
    cpu_features: tuple[str, ...] = ()  # that the host must have

    @property
    def trees(self) -> tuple[Tree, ...]:
        """All that must be unpacked before a step can start."""
        both = (self.python.environment, self.python.code) if self.python else ()
        return tuple(tree for tree in both if tree.layers)

    def encode(self) -> bytes:
        return json.dumps(asdict(self), indent=1).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Job":
        fields = json.loads(data)
        if isinstance(fields, dict) and fields.get("format") != FORMAT:
            raise ValueError(f"its format is {fields.get('format')}; this release reads {FORMAT}")
        return records.load(cls, fields)


def version_tuple(version: float | str) -> tuple[int, int]:
    """Split a driver's version or a compute capability into major and minor."""
    major, minor, *_ = *str(version).split("."), "0"
    return int(major), int(minor)


def fill(text: str, places: Mapping[str, object]) -> str:
    """Put in `{app}` and its like. Any other brace is the text's own."""
    return re.sub(r"\{(\w+)\}", lambda found: str(places.get(found[1], found[0])), text)
