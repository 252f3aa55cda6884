"""Resolves and installs the pip part of an environment, for any platform, with uv."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path

from boincwrap import files
from boincwrap_tools import cache, console
from boincwrap_tools.pack.sources import uv
from boincwrap_tools.pack.sources.spec import LocalPackage, Spec, pip_name

_COPY = "package"
_BUILD_PRODUCTS = re.compile(
    r"^(build|dist|venv)(/|$)|(^|/)(__pycache__|\.venv|\.pixi|[^/]*\.egg-info)(/|$)"
    r"|(^|/)\.app\.lock\.\d+$"  # while the launcher's entry is being written
)
_LARGEST_SOURCE_BYTES = 1 << 20


def install(
    spec: Spec, options: list[str], pins: Mapping[str, str], left_out: Collection[str]
) -> dict[str, str]:
    """Install the spec's pip packages, and return the version of each that came from an index.

    `options` tell uv where to install. The conda packages that are there count as installed.
    """
    # With ==, another build of the version would do, such as torch's "+cpu".
    constraints = [f"{name}==={version}" for name, version in pins.items()]
    with console.working("Installing pip packages"):
        result = _run(spec, ["install", *options, "-r", "-"], constraints, left_out)
    # From uv's own report: conda's packages may also name uv as their installer.
    return _versions(r"(?m)^ \+ (\S+)==(\S+)$", result.stderr)


def resolve(
    spec: Spec, options: list[str], constraints: Collection[str], left_out: Collection[str]
) -> dict[str, str]:
    """The versions that would be installed from an index, found without installing them."""
    result = _run(
        spec, ["compile", "--no-annotate", "--no-header", *options, "-"], constraints, left_out
    )
    return _versions(r"(?m)^([\w.-]+)===?([^\s;]+)", result.stdout)


def _versions(pattern: str, report: str) -> dict[str, str]:
    return {pip_name(name): version for name, version in sorted(re.findall(pattern, report))}


def _run(
    spec: Spec, arguments: list[str], constraints: Collection[str], left_out: Collection[str]
) -> subprocess.CompletedProcess[str]:
    """Run `uv pip` on the spec's requirements, as if none were for a package in `left_out`."""
    options = [f"--find-links={each}" for each in os.environ.get("PIP_FIND_LINKS", "").split()]
    options.append("--index-strategy=unsafe-best-match")  # as pip chooses among several indexes
    if spec.pip_is_complete:
        options.append("--no-deps")
    lists = {
        "constraints": [*spec.constraints, *constraints],
        "overrides": spec.overrides,
        "excludes": left_out,
    }
    with cache.scratch() as scratch:
        for option, lines in lists.items():
            if lines:
                (scratch / option).write_text("\n".join(lines), encoding="utf-8")
                # uv cuts the path of such a file at its spaces, which a URL does not have.
                options.append(f"--{option}={(scratch / option).as_uri()}")
        local = [_copy(each, scratch / str(number)) for number, each in enumerate(spec.local)]
        wanted = [line for line in spec.pip if pip_name(line) not in left_out]
        try:
            return uv.run(spec.path, ["pip", *arguments, *options], "\n".join([*wanted, *local]))
        except uv.UvError as error:
            raise type(error)(spec.path, _with_local_names(error.report, spec, scratch)) from error


def _with_local_names(report: str, spec: Spec, scratch: Path) -> str:
    """uv's report with the user's folders in it. uv knows only their copies, and often no name."""
    for number, each in enumerate(spec.local):
        report = report.replace((scratch / str(number) / _COPY).as_uri(), str(each.path))
    folders = " or ".join(str(each.path) for each in spec.local)
    if not folders or "Failed to build" in report:
        return report
    return report.replace("The build backend", f"The build backend of {folders}", 1)


def local_digest(package: LocalPackage, app_files: Collection[Path]) -> str:
    """A hash of a local package's sources, without the app's own files that may lie among them."""
    if package.path.is_file():
        return cache.file_digest(package.path)
    skipped = {path.resolve() for path in app_files}
    paths = sorted(Path(path) for path, _ in files.walk(package.path))
    named = {path.relative_to(package.path).as_posix(): path for path in paths}
    return cache.digest(
        {
            name: _identity(path)
            for name, path in named.items()
            if not _BUILD_PRODUCTS.search(name) and not name.startswith(".git/")
            if path.is_file() and path not in skipped
        }
    )


def _identity(path: Path) -> object:
    """The package may be a whole repository, whose data is too large to read at each pack."""
    is_large = path.stat().st_size > _LARGEST_SOURCE_BYTES
    return cache.stamp(path) if is_large else cache.file_digest(path)


def _copy(package: LocalPackage, folder: Path) -> str:
    """Copy a local package into `folder`, and return the requirement that installs the copy.

    Building in place would litter the user's folder, and reuse stale files from earlier builds.
    """

    def products(parent: str, names: list[str]) -> list[str]:
        relative = Path(parent).relative_to(package.path)
        return [name for name in names if _BUILD_PRODUCTS.search((relative / name).as_posix())]

    path = package.path
    if path.is_dir():
        path = shutil.copytree(path, folder / _COPY, ignore=products, ignore_dangling_symlinks=True)
    return path.as_uri() + package.suffix
