"""`init_data.xml`, which is not reliably XML, and the options that the client adds to a command."""

import dataclasses
import math
import re
import time
from dataclasses import dataclass
from pathlib import Path

from boincwrap import files
from boincwrap.host import host

FILE = "init_data.xml"
_END = b"</app_init_data>"
_REWRITE_POLLS, _REWRITE_POLL_SECONDS = 20, 0.1
_SECONDS_PER_DAY = 86400
_LEAST_WORK_BUFFER_SECONDS = 180  # the client's own floor
_PERIOD_FOR_ZERO = 300.0  # what libboinc makes of a `checkpoint_period` of 0
_PROJECT_BLOCK = b"project_preferences"
_OTHER_BLOCKS = (b"host_info", b"proxy_info", b"global_preferences")
_PRIVATE = (
    "authenticator user_name team_name domain_name ip_addr http_user_name "
    "http_user_passwd socks5_user_name socks5_user_passwd"
).split()


class Incomplete(Exception):
    """The client has written the file, but it is cut short or cannot be read."""


@dataclass(frozen=True)
class DiskLimits:
    """The volunteer's preferences for all of BOINC's files, by their tags. 0 is no limit."""

    disk_max_used_gb: float = 0.0
    disk_max_used_pct: float = 0.0
    disk_min_free_gb: float = 0.0


@dataclass(frozen=True)
class InitData:
    """What the client says of a task, by the names of its tags. Defaults are for no client."""

    app_name: str = "app"
    app_version: int = 0
    result_name: str = "standalone"
    project_dir: str = ""
    boinc_dir: str = ""
    comm_obj_name: str = ""
    client_pid: int = 0
    wu_cpu_time: float = 0.0
    checkpoint_period: float = 60.0
    ncpus: float = 0.0
    gpu_type: str = ""
    gpu_device_num: int = -1
    rsc_disk_bound: float = 0.0
    computation_deadline: float = 0.0
    no_priority_change: int = 0
    process_priority: int = -1
    app_files: tuple[str, ...] = ()  # physical names
    private: tuple[str, ...] = ()  # what must never reach stderr
    work_buffer_seconds: float = 0.0
    disk_limits: DiskLimits = DiskLimits()

    @property
    def deadline(self) -> float:
        """The Unix time by which the server wants the result, or 0 if there is none.

        `computation_deadline` is earlier by the volunteer's work buffer, and may always be past.
        """
        if not self.computation_deadline:
            return 0
        return self.computation_deadline + self.work_buffer_seconds


def read(slot: Path, is_expected: bool = False) -> InitData | None:
    """Read the slot's file, or raise Incomplete. Return None if there is none, and so no client.

    To change the file, the client deletes it and writes it anew. So wait a while for its last tag,
    and for the file itself if it `is_expected`.
    """
    for _ in range(_REWRITE_POLLS):
        try:
            data = files.read(slot / FILE)
        except FileNotFoundError:
            data = None
        except OSError as error:
            raise Incomplete(f"{FILE} cannot be read: {error.strerror}") from error
        if data is None and not is_expected:
            return None
        if data and data.rstrip().endswith(_END) and b"\0" not in data:
            return parse(data)
        time.sleep(_REWRITE_POLL_SECONDS)
    if data is None:
        return None
    raise Incomplete(f"the client's {FILE} is empty or cut short")


def parse(data: bytes) -> InitData:
    """Take the fields from the file's bytes. One that is missing or damaged keeps its default."""
    # The project's block goes first: it is verbatim, and may hold any other tag.
    data = _without(_PROJECT_BLOCK, data)
    private = [_unescape(value) for tag in _PRIVATE for value in _values(tag, data)]
    work_buffer_seconds = _work_buffer_seconds(data)
    disk_limits = _disk_limits(data)
    for block in _OTHER_BLOCKS:
        data = _without(block, data)
    fields: dict[str, object] = {
        "app_files": tuple(map(host.decode_client_text, _values("app_file", data))),
        "private": tuple(filter(None, private)),
        "work_buffer_seconds": work_buffer_seconds,
        "disk_limits": disk_limits,
    }
    for field in dataclasses.fields(InitData):
        if field.name not in fields and (found := _values(field.name, data)):
            fields[field.name] = _convert(found[0], field.default)
    if re.search(rb"<no_priority_change\s*/>", data):
        fields["no_priority_change"] = 1
    if fields.get("checkpoint_period") == 0:
        fields["checkpoint_period"] = _PERIOD_FOR_ZERO
    return InitData(**fields)  # type: ignore[arg-type]


def _work_buffer_seconds(data: bytes) -> float:
    found = _values("work_buf_min_days", data)
    days = _number(found[0]) if found else None
    if days is None:
        return 0.0
    return float(max(days * _SECONDS_PER_DAY, _LEAST_WORK_BUFFER_SECONDS))


def _disk_limits(data: bytes) -> DiskLimits:
    found = {field.name: _values(field.name, data) for field in dataclasses.fields(DiskLimits)}
    return DiskLimits(**{tag: max(_number(each[0]) or 0, 0) for tag, each in found.items() if each})


def _without(block: bytes, data: bytes) -> bytes:
    before, opened, rest = data.partition(b"<%s>" % block)
    _, closed, after = rest.rpartition(b"</%s>" % block)
    return before + after if opened and closed else data


def _values(tag: str, data: bytes) -> list[bytes]:
    """List what stands between the tag and its end, wherever both are on one line."""
    opening, closing = f"<{tag}>".encode(), f"</{tag}>".encode()
    parts = (rest.partition(closing) for rest in data.split(opening)[1:])
    return [value.strip() for value, is_closed, _ in parts if is_closed and b"\n" not in value]


def _convert(value: bytes, default: object) -> object:
    if isinstance(default, str):
        return host.decode_client_text(value)  # paths and task names are not escaped
    number = _number(value)
    if number is None:
        return default
    return int(number) if isinstance(default, int) else number


def _number(value: bytes) -> float | None:
    try:
        number = float(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _unescape(value: bytes) -> str:
    value = re.sub(rb"&#(\d{1,3});", lambda found: bytes([int(found[1]) % 256]), value)
    for name, character in ((b"&lt;", b"<"), (b"&gt;", b">"), (b"&amp;", b"&")):
        value = value.replace(name, character)
    return value.decode(errors="replace")


@dataclass(frozen=True)
class Arguments:
    """The options that are meant for the launcher, and the `rest` of the command line."""

    nthreads: float | None
    device: int | None
    rest: tuple[str, ...]
    # Only for a job.xml.
    trickle_seconds: float = 0
    use_tstp: bool = False


def parse_arguments(arguments: list[str]) -> Arguments:
    """Take out `--nthreads N` and `--device N`. A `--device cuda` is the script's own."""
    found: dict[str, float] = {}
    rest: list[str] = []
    for word in arguments:
        if rest and rest[-1] in ("--nthreads", "--device") and re.fullmatch(r"\d+(\.\d*)?", word):
            found[rest.pop()] = float(word)
        else:
            rest.append(word)
    device = found.get("--device")
    return Arguments(found.get("--nthreads"), None if device is None else int(device), tuple(rest))
