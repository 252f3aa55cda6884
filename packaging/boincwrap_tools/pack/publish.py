"""Writes a packed app into a project's folder layout, whole or not at all, and reports on it."""

import contextlib
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.table import Table

from boincwrap import files
from boincwrap.diagnose.summary import size
from boincwrap.formats.job import version_tuple
from boincwrap_tools import boinc_xml, cache, console, settings
from boincwrap_tools.errors import UserError
from boincwrap_tools.pack.build import Packed
from boincwrap_tools.pack.version import names, plan_classes, templates


def publish(packed: Packed, out: Path) -> Path:
    """Write the app version, and what a server needs with it. Return the version's folder."""
    # All versions in `out` share the file of plan classes, and a version's targets its templates.
    with cache.lock("out", str(out.resolve())):
        return _write(packed, out)


def _write(packed: Packed, out: Path) -> Path:
    job = packed.job
    plan_class, texts = (packed.plan_class, {}) if packed.replaces else _server_files(packed, out)
    name = f"{packed.platform.name}__{plan_class}" if plan_class else packed.platform.name
    folder = out / "apps" / job.name / job.version / name
    if packed.replaces and packed.replaces.resolve() == folder.resolve():
        raise UserError(f"that would replace {folder} itself; choose another --out")
    with _staging(out) as staging:
        packed.version.write(staging / "new")
        _keep_signatures(packed.replaces or folder, staging / "new")
        moves = {folder: staging / "new"}
        if not packed.replaces:
            moves[settings.folder(out, job.name, job.version)] = _write_settings(packed, staging)
        for path, text in texts.items():
            moves[path] = staging / path.name
            moves[path].write_bytes(text)
        for path in moves:
            path.parent.mkdir(parents=True, exist_ok=True)
        for number, (path, staged) in enumerate(moves.items()):
            if path.is_dir():
                os.replace(path, staging / f"old{number}")
            os.replace(staged, path)
    return folder


@contextlib.contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """Yield a temporary folder in `out`. Folders made for it are removed if they stay empty."""
    new_folders = [path for path in (out, *out.parents) if not path.exists()]
    out.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".boincwrap-", dir=out))  # update_versions skips dots
    try:
        yield staging
    finally:
        files.remove(staging)
        for path in new_folders:
            with contextlib.suppress(OSError):
                path.rmdir()


def _write_settings(packed: Packed, staging: Path) -> Path:
    """Write the folder that the server's validator and assimilator read."""
    folder = staging / "settings"
    folder.mkdir()
    (folder / settings.FILE).write_bytes(_settings(packed).encode())
    for name, source in packed.validator_code.items():
        copy = folder / settings.CODE / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    return folder


def _settings(packed: Packed) -> settings.Settings:
    return packed.settings or settings.of_job(packed.job)


def _server_files(packed: Packed, out: Path) -> tuple[str, dict[Path, bytes]]:
    """The plan class's name, and the templates and the plan classes by their paths."""
    job, chosen = packed.job, _settings(packed)
    names.refuse_unfit(chosen, packed.plan_class, job.gpu is not None)
    plan_class, spec = _with_plan_class(packed, out)
    template_in, disk = out / chosen.input_template, templates.disk_bound(packed.version, job)
    return plan_class, {
        template_in: templates.input_template(
            job, packed.resources, packed.replication, disk, template_in
        ),
        out / chosen.output_template: templates.output_template(job),
        spec.path: spec.encode(),
    }


def _with_plan_class(packed: Packed, out: Path) -> tuple[str, plan_classes.Spec]:
    """The name of the version's plan class, and the file of classes in `out` with it."""
    job, spec = packed.job, plan_classes.Spec(out)
    added = plan_classes.for_job(packed.plan_class, job, packed.platform, packed.glibc)
    name = added.findtext("name", "")
    earlier = spec.get(name)
    if earlier and earlier.children != [(child.tag, child.text or "") for child in added]:
        for other in (out / "apps" / job.name / job.version).glob(f"*__{name}"):
            if other.name != f"{packed.platform.name}__{name}":
                raise UserError(
                    f"{other} has another plan class named {name}, and all platforms share a "
                    "class; give each target a plan_class of its own"
                )
    if (out / "config.xml").exists() and not spec.path.exists():
        console.warn(
            f"{spec.path} switches off BOINC's built-in plan classes, for all apps. "
            "`boincwrap publish`, from another --out, keeps them"
        )
    spec.put(name, boinc_xml.as_text(added))
    return name, spec


def _keep_signatures(old: Path, new: Path) -> None:
    """Copy the signatures of unchanged files, and warn if the version's files have changed."""
    if not old.exists():
        return
    for name in os.listdir(new):
        if (old / f"{name}.sig").exists():
            shutil.copyfile(old / f"{name}.sig", new / f"{name}.sig")
    if set(os.listdir(new)) != set(os.listdir(old)):
        console.warn(f"this differs from {old}; if a server has that, give it a new version number")


def report(packed: Packed, folder: Path) -> None:
    """Print what the app version in `folder` will cost a host."""
    downloads = {each.source.name: each.download_bytes() for each in packed.version.files}
    Console(markup=False).print(_size_table(packed, downloads))
    if packed.glibc:
        print(f"Its binaries need glibc {packed.glibc}.")
    if previous := _previous(folder, packed.platform.name):
        fresh = sum(count for name, count in downloads.items() if not (previous / name).exists())
        print(f"A host that has version {previous.parent.name} must download {size(fresh)}.")
    print(f"Wrote {folder}")


def _size_table(packed: Packed, downloads: dict[str, int]) -> Table:
    """A row for each layer or file of the app, and one for all the launcher's files."""
    layer_bytes = {each.name: each.disk_bytes for tree in packed.job.trees for each in tree.layers}
    downloaded: Counter[str] = Counter()
    unpacked: Counter[str] = Counter()
    for each in packed.version.files:
        name = each.source.name
        is_launchers = each.is_ours and name not in layer_bytes
        label = "launcher" if is_launchers else re.sub(r"_[0-9a-f]{16}.*", "", name)
        downloaded[label] += downloads[name]
        unpacked[label] += layer_bytes.get(name, each.source.stat().st_size)
    table = Table("layer", "download", "unpacked", box=None)
    table.columns[1].justify = table.columns[2].justify = "right"
    for label, count in downloaded.most_common():
        table.add_row(label, size(count), size(unpacked[label]))
    table.add_row("total", size(downloaded.total()), size(unpacked.total()), style="bold")
    return table


def _previous(folder: Path, platform: str) -> Path | None:
    """The folder of the newest older version for this platform, in the same class if any."""
    older = [
        path
        for path in folder.parent.parent.glob(f"*/{platform}*")
        if re.fullmatch(r"\d+\.\d+", path.parent.name)
        and version_tuple(path.parent.name) < version_tuple(folder.parent.name)
    ]
    return max(
        older,
        key=lambda path: (version_tuple(path.parent.name), path.name == folder.name),
        default=None,
    )
