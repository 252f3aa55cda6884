"""What the launcher needs of an operating system. `posix` and `windows` each provide all of it."""

import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


@dataclass(frozen=True)
class Space:
    """What is free on one file system."""

    device: int
    bytes: int
    inodes: int | None  # None where the file system has no limit
    total_bytes: int  # free or not


@dataclass(frozen=True)
class Command:
    """A program to start, with all that it starts in."""

    words: list[str] | str  # only Windows takes a line that is not split
    variables: dict[str, str]
    directory: Path
    priority: int | None = None  # BOINC's scale, from 0 for idle to 4; None inherits ours
    stdin: str = ""  # files to redirect to
    stdout: str = ""
    stderr: str = ""
    use_tstp: bool = False  # suspend by a signal that a program can catch
    cores: int | None = None  # how many all of a task's trees may keep busy together; None for any
    shm_record: Path | None = None  # a folder to make, for the names of the tree's shared memory
    has_bootstrap: bool = False  # its Python processes enter those names themselves


@dataclass(frozen=True)
class Member:
    """A process of a tree, at one moment."""

    pid: int
    name: str
    memory: int  # its share in bytes: over a tree, a shared page adds up to one
    status: int | None = None  # if it has ended and nobody has collected it


OnExit = Callable[[int, int], None]
"""Receives a pid and its status, negative for a signal, from another thread."""


class Lock(Protocol):
    """An exclusive lock of the kind that libboinc takes. Its file exists only while it is held."""

    def try_acquire(self) -> bool: ...

    def release(self) -> None: ...


class ProcessTree(Protocol):
    """A command's process and all its descendants. None can escape, or outlive the launcher."""

    pid: int  # of the main process
    cpu_seconds: float  # of all that it has ever held, as of the last `sample` or `end`

    def sample(self) -> list[Member]:
        """List the processes, and bring `cpu_seconds` up to date."""

    def wants_cpu(self) -> bool:
        """Tell whether any thread is running, or waiting for a core or the disk."""

    def suspend(self) -> None: ...

    def resume(self) -> None: ...

    def terminate_main(self) -> None:
        """Send the main process SIGTERM, or the nearest thing to it."""

    def request_stacks(self) -> Iterator[int]:
        """Ask one process after another to dump its stacks, yielding each pid just before."""

    def end(self) -> None:
        """Kill every process and remove its shared memory. Wait for that up to 10 seconds."""


class Host(Protocol):
    NAME: str  # as the summary gives it
    CUDA_LIBRARY: str
    NVML_LIBRARY: str
    KILL_STATUSES: tuple[int, ...]  # exit codes that a kill leaves, where it shows as no signal
    IGNORES_CASE: bool  # in the names of files
    HAS_LINKS: bool  # any account can make symbolic links, and the client counts them as empty
    RESTORES_APP_FILES: bool  # the main program does, if a power cut has damaged the slot's
    WRITE_FLAGS: int  # for os.open, to create a file and write bytes to it

    # The disk.

    def lock(self, path: Path, /) -> Lock: ...

    def space(self, path: Path, /) -> Space: ...

    def is_real_folder(self, found: os.stat_result, /) -> bool:
        """Tell a folder from everything else, links to folders included."""

    def statuses(self, root: Path, paths: Iterable[str], /) -> Iterator[os.stat_result | None]:
        """Yield what `lstat` says of each of many paths below `root`, or None where it fails."""

    def search(
        self, find: Callable[[Sequence[str]], set[str]], paths: Sequence[str], /
    ) -> set[str]:
        """Return `find(paths)`, perhaps sooner. It must change nothing, and mostly find nothing."""

    def make_hard_links(self, source: Path, target: Path, paths: Iterable[str], /) -> None:
        """Link each of many paths below `source` to the same path below `target`."""

    def make_link(self, target: str, path: Path, /) -> None:
        """Make a symbolic link, or raise OSError."""

    def unlink(self, path: Path | str, /) -> None:
        """Remove a file, even a read-only one."""

    def patiently(self, operation: Callable[..., object], /, *paths: Any) -> None:
        """Rename or remove, and try again for a while if another program is in the way."""

    def path_fault(self, path: str, /) -> str | None:
        """Say why this host cannot use the path, if it cannot."""

    def start_writeback(self, fd: int, offset: int, length: int, /) -> None:
        """Let the disk start on these bytes, so that little is left for a later sync."""

    def drop_from_cache(self, path: str, offset: int, length: int, /) -> None:
        """Wait for the writeback of these bytes, and free their memory. Raise if it has failed."""

    def sync_folder(self, path: Path, /) -> None:
        """Make a folder's list of names durable."""

    def sync_tree(self, root: Path, paths: list[str], pace: Callable[[], None] = ..., /) -> None:
        """Make these files, and their names, durable."""

    # The machine, and the launcher's own process.

    def take_over_process(self, on_stop_signal: Callable[[], None], stderr: Path | None, /) -> None:
        """Set up the launcher's signals and stderr, and its hold on every descendant."""

    def process_exists(self, pid: int, /) -> bool:
        """Tell whether a process is alive, whoever owns it."""

    def oom_kills(self) -> int:
        """Count the processes that the kernel has killed for memory."""

    def memory_free(self) -> int | None: ...

    def cpu_features(self) -> set[str] | None:
        """Return Linux's names for what the CPU can do, or None where that cannot be told."""

    def shm_free(self) -> int | None: ...

    def commit_free(self) -> int | None:
        """Return what RAM and the paging file can still back, where that is a limit."""

    def own_names(self) -> list[str]:
        """List the names of the account and of the computer."""

    def buffer(self, size: int, /) -> memoryview:
        """Allocate memory for data to pass through, in large pages where the system has them."""

    def return_freed_memory(self) -> None:
        """Give the system back what the allocator holds but no longer uses."""

    # The client.

    def decode_client_text(self, text: bytes, /) -> str: ...

    def encode_client_text(self, text: str, /) -> bytes: ...

    def open_segment(self, slot: Path, name: str, size: int, /) -> mmap.mmap | None:
        """Map the client's shared memory, if there is any."""

    def create_segment(self, slot: Path, name: str, size: int, /) -> mmap.mmap:
        """Make that shared memory as the client does, for the fake client."""

    # The app's processes.

    def standing_by(self) -> AbstractContextManager[None]:
        """Get ready for a `start` within the block, so that it takes less time."""

    def start(self, command: Command, output: int, on_exit: OnExit, /) -> ProcessTree:
        """Start a command, with stdout and stderr on `output`. Raise OSError if it cannot run."""

    def being_written(
        self, files: Mapping[Path, os.stat_result], pids: Iterable[int], /
    ) -> Path | None:
        """Find one of these files that one of these processes has open for writing."""

    def pipe_address(self, fd: int, /) -> str:
        """Name a pipe of ours so that any process of a tree can open it."""

    def host_variables(self, prefix: Path | None, /) -> dict[str, str]:
        """Return our own variables, with search paths that lead to `prefix` first."""

    def listable(self, path: Path, /) -> Path:
        """Name a path, if possible, without the character that parts the entries of PATH."""

    def home_variables(self, home: Path, tmp: Path, /) -> dict[str, str]:
        """Return the variables that name a program's user, home and temporary folder."""

    def program_command(
        self, program: str, line: str, expand: Callable[[str], str], /
    ) -> list[str] | str:
        """Make a command of a `job.xml`'s program and line. `expand` puts in its macros."""

    def activated(
        self,
        command: list[str],
        variables: dict[str, str],
        scripts: Sequence[Path],
        insisted: Iterable[str],
        /,
    ) -> tuple[list[str], dict[str, str]]:
        """Put a command under conda's activation scripts, which may not change `insisted`."""
