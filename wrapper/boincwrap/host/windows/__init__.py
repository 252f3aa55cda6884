"""Windows."""

from boincwrap.host.windows.disk import (
    Lock,
    is_real_folder,
    make_link,
    path_fault,
    patiently,
    space,
    start_writeback,
    sync_folder,
    sync_tree,
    unlink,
)
from boincwrap.host.windows.machine import (
    CUDA_LIBRARY,
    KILL_STATUSES,
    NVML_LIBRARY,
    commit_free,
    decode_client_text,
    encode_client_text,
    oom_kills,
    own_names,
    process_exists,
    return_freed_memory,
    shm_free,
    take_over_process,
)
from boincwrap.host.windows.pipes import create_segment, open_segment, pipe_address
from boincwrap.host.windows.shell import activated, home_variables, host_variables, program_command
from boincwrap.host.windows.tree import ProcessTree

__all__ = [
    "CUDA_LIBRARY",
    "KILL_STATUSES",
    "NVML_LIBRARY",
    "Lock",
    "ProcessTree",
    "activated",
    "commit_free",
    "create_segment",
    "decode_client_text",
    "encode_client_text",
    "home_variables",
    "host_variables",
    "is_real_folder",
    "make_link",
    "oom_kills",
    "open_segment",
    "own_names",
    "path_fault",
    "patiently",
    "pipe_address",
    "process_exists",
    "program_command",
    "return_freed_memory",
    "shm_free",
    "space",
    "start_writeback",
    "sync_folder",
    "sync_tree",
    "take_over_process",
    "unlink",
]
