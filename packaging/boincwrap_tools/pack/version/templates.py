"""What the project's server needs to make a work unit: its two templates."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from boincwrap.formats.job import MB, Input, Job
from boincwrap.task import shipped
from boincwrap_tools.app import Replication, Resources
from boincwrap_tools.app_version import AppVersion, serialize
from boincwrap_tools.boinc_xml import element

DEFAULTS = Resources(memory_mb=2048, disk_mb=4096, fpops=1e14, deadline_days=7)
BOUND_PER_ESTIMATE = 1000  # the client divides the bound by a GPU's flops, which are huge
DAY_SECONDS = 86400
_DEFAULT_ERRORS = 3
_SPARE_REPLICAS = 4  # for tasks that time out or disagree
_LAUNCHER_BYTES = 8 * MB  # logs and the like


def with_defaults(declared: Resources) -> Resources:
    """The declared resources, with a default for each that is 0."""
    return Resources(**{key: value or vars(DEFAULTS)[key] for key, value in vars(declared).items()})


def disk_bound(version: AppVersion, job: Job) -> int:
    """A task's disk bound in bytes: the app's own files, and all of ours that go in the slot."""
    ours = sum(tree.disk_bytes for tree in job.trees if tree.location == "slot") + _LAUNCHER_BYTES
    ours += sum(each.source.stat().st_size for each in version.files if each.copy_file)
    can_link = version.main_program.source.suffix != ".exe"
    layers = {each.source.name: each.source for each in version.files}
    ours += shipped.most_room(job, shipped.read(job, layers.__getitem__, can_link)).bytes
    return int((job.disk_mb or DEFAULTS.disk_mb) * MB) + ours


def is_copied(each: Input, job: Job) -> bool:
    """Whether the client must copy this input into the slot, and not link it.

    A job.xml's programs know nothing of links. For any other job the launcher follows them.
    """
    return job.python is None and not each.unpack


def input_template(
    job: Job, resources: Resources, replication: Replication, disk: int, earlier: Path
) -> bytes:
    """The template that gives a work unit its inputs, its bounds and its replicas.

    All targets of a version share it, so it keeps the disk bound of `earlier` if that is larger.
    """
    root, workunit = Element("input_template"), Element("workunit")
    for number, each in enumerate(job.inputs):
        root.append(element("file_info", number=number, sticky=each.sticky, no_delete=each.sticky))
        copied = is_copied(each, job)
        workunit.append(
            element("file_ref", file_number=number, open_name=each.name, copy_file=copied)
        )
    resources = with_defaults(resources)
    bounds = element(
        "",
        rsc_fpops_est=f"{resources.fpops:.0f}",
        rsc_fpops_bound=f"{resources.fpops * BOUND_PER_ESTIMATE:.0f}",
        rsc_memory_bound=int(resources.memory_mb * MB),
        rsc_disk_bound=max(disk, _disk_bound_in(earlier)),
        delay_bound=int(resources.deadline_days * DAY_SECONDS),
        **_limits(replication),
    )
    workunit.extend(bounds)
    root.append(workunit)
    return serialize(root)


def _limits(declared: Replication) -> dict[str, int]:
    """The limits on a work unit's replicas. With BOINC's defaults, no task is ever tried again."""
    errors = declared.max_errors or _DEFAULT_ERRORS
    total = declared.max_total or declared.quorum + errors + _SPARE_REPLICAS
    return {
        "min_quorum": declared.quorum,
        "target_nresults": declared.quorum,
        "max_error_results": min(errors, total),
        "max_total_results": total,
        "max_success_results": min(declared.quorum + _SPARE_REPLICAS, total),
    }


def _disk_bound_in(template: Path) -> int:
    text = template.read_text("utf-8") if template.exists() else ""
    found = re.search(r"<rsc_disk_bound>(\d+)<", text)
    return int(found[1]) if found else 0


def output_template(job: Job) -> bytes:
    """The template that says what a task uploads."""
    root, result = Element("output_template"), Element("result")
    for number, each in enumerate(job.outputs):
        name = f"@OUTFILE_{number}@"
        flags = {"generated_locally": True, "upload_when_present": True}
        root.append(
            element(
                "file_info", name=name, **flags, max_nbytes=int(each.max_bytes), url="@UPLOAD_URL@"
            )
        )
        flags = {"optional": each.optional, "no_validate": not each.compare}
        result.append(element("file_ref", file_name=name, open_name=each.name, **flags))
    root.append(result)
    # The server replaces these as strings, so they must stand on their parent's line.
    return re.sub(rb"@(OUTFILE_\d+|UPLOAD_URL)@", rb"<\1/>", serialize(root))
