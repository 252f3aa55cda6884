"""Packs what was made for the stock wrapper: a folder with a `job.xml`, or an app version."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from boincwrap.formats import globs, layout
from boincwrap.formats.job import Input, Job, Output
from boincwrap.kinds.stock import adopt, job_xml
from boincwrap.kinds.stock.job_xml import StockJob
from boincwrap_tools import app, app_version, cache, platforms
from boincwrap_tools.app_version import AppFile, AppVersion
from boincwrap_tools.errors import UserError
from boincwrap_tools.pack.build import Packed, with_main_program
from boincwrap_tools.pack.layers import elf
from boincwrap_tools.pack.sources import lock
from boincwrap_tools.pack.version import code, runtime
from boincwrap_tools.platforms import Platform

_DEFAULT_THREADS = 4
_is_private = globs.matcher([".*", "__pycache__*", f"/{app.SAMPLES}/*", f"/{lock.FILE}"])


@dataclass(frozen=True)
class StockApp:
    """A `job.xml`, and the files that are shipped with it."""

    name: str
    version: str
    parsed: StockJob
    files: tuple[AppFile, ...]  # without a main program
    published: AppVersion | None  # if it is an app version already


def is_stock(folder: Path) -> bool:
    """Whether the folder was made for the stock wrapper, and not for or by boincwrap."""
    if (folder / app.FILE).exists():
        return False
    if (folder / app_version.FILE).exists():
        return app_version.read(folder).find(str(layout.JOB)) is None
    return (folder / layout.STOCK_JOB).exists()


def samples(folder: Path) -> dict[str, Path]:
    """The sample inputs in an app's folder, by logical name."""
    root = folder / app.SAMPLES
    return {
        path.relative_to(root).as_posix(): path
        for path in sorted(root.rglob("*"))
        if path.is_file()
    }


def read(folder: Path) -> StockApp:
    """Read a folder with a `job.xml`, or a stock app version."""
    name, version, published = app.name_for(folder), "1.00", None
    if (folder / app_version.FILE).exists():
        published = app_version.read(folder)
        found = [each for each in published.files if not each.is_ours]
        parent = folder.resolve().parent
        if re.fullmatch(r"\d+\.\d+", parent.name):  # it lies in apps/NAME/VERSION/
            name, version = parent.parent.name, parent.name
    else:
        found = _own_files(folder)
    job_file = AppVersion(tuple(found)).find(layout.STOCK_JOB)
    if not job_file:
        raise UserError(f"{folder} has no job.xml, and was not packed by boincwrap")
    try:
        parsed = job_xml.parse(job_file.source.read_bytes())
    except job_xml.BadJob as error:
        raise UserError(f"{job_file.source}: {error}") from error
    return StockApp(name, version, parsed, tuple(found), published)


def build(folder: Path, platform_name: str | None = None) -> Packed:
    """Build an app version in which our launcher runs the folder's `job.xml`."""
    stock = read(folder)
    _refuse_unsupported(folder, stock.parsed)
    platform, plan_class = _platform_and_class(folder, stock, platform_name)
    job = _job(folder, stock)
    if stock.published:
        # A lock file in the app version's folder would be published with the rest.
        launcher = runtime.build(platform, lock.AppLock(cache.folder("stock")))
        version = with_main_program(job.name, platform, [*launcher, *stock.files])
        version = replace(version, flags=stock.published.flags)
        return Packed(version, job, platform, plan_class, replaces=folder)
    own = [_named_by_content(each, stock) for each in stock.files]
    launcher = runtime.build(platform, lock.AppLock(folder))
    return Packed(with_main_program(job.name, platform, [*launcher, *own]), job, platform)


def _refuse_unsupported(folder: Path, parsed: StockJob) -> None:
    if tags := ", ".join(f"<{tag}>" for tag in dict.fromkeys(parsed.unsupported)):
        raise UserError(f"{folder}: job.xml has {tags}, which boincwrap does not support")
    if any("--sporadic" in step.args[0].split() for step in parsed.steps):
        raise UserError(f"{folder}: job.xml uses --sporadic, which boincwrap does not support")


def _platform_and_class(folder: Path, stock: StockApp, wanted: str | None) -> tuple[Platform, str]:
    """The platform and plan class to pack for. An app version's folder is named for both."""
    own, _, plan_class = folder.resolve().name.partition("__")
    if not stock.published or own not in platforms.PLATFORMS:
        return platforms.named(wanted or platforms.here().name), ""
    if wanted not in (None, own):
        raise UserError(f"{folder} is for {own}, not {wanted}")
    return platforms.named(own), plan_class


def _job(folder: Path, stock: StockApp) -> Job:
    """The job from which the templates are made. The samples stand for the work unit's inputs."""
    job = adopt.as_job(stock.parsed, stock.name, stock.version)
    shipped = {each.name_in_slot for each in stock.files}
    archives = [each for each in job.inputs if each.name not in shipped]
    others = [Input(name) for name in samples(folder) if name not in stock.parsed.unzip]
    return replace(
        job,
        inputs=(*archives, *others),
        outputs=tuple(Output(each.name) for each in job.outputs),
        limits=replace(job.limits, threads=_DEFAULT_THREADS),
    )


def _own_files(folder: Path) -> list[AppFile]:
    """The files to ship from a folder that is not an app version yet."""
    found = []
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        parents = [folder / parent for parent in Path(name).parents[:-1]]
        if path.is_file() and not _is_private(name) and not any(map(code.is_made_by_tool, parents)):
            found.append(AppFile(path, name, executable=_is_program(path)))
    return found


def _is_program(path: Path) -> bool:
    """Judge by the file's start as well as its mode, which a checkout on Windows loses."""
    with open(path, "rb") as file:
        start = file.read(len(elf.MAGIC))
    return start.startswith((b"#!", elf.MAGIC)) or app_version.is_executable(path)


def _named_by_content(file: AppFile, stock: StockApp) -> AppFile:
    """Copy a file into the cache, under a physical name that holds its hash.

    Programs open files by name and know nothing of links, so the client is told to copy most files
    into the slot.
    """
    name = file.logical_name
    lines = " ".join(step.args[0] for step in stock.parsed.steps)
    only_resolved = 0 < lines.count(f"boinc_resolve({name})") == lines.count(name)
    linked = only_resolved or name in (layout.STOCK_JOB, *stock.parsed.unzip)
    label = f"{stock.name}-{name}-x" if file.executable else f"{stock.name}-{name}"
    return replace(
        file,
        source=cache.file(cache.keep_copy(file.source, label, Path(name).suffix)),
        copy_file=not linked,
    )
