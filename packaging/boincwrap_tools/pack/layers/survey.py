"""Reads an installed or extracted environment: its files, their packages, and its activation."""

import ast
import csv
import json
import os
import posixpath
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from boincwrap import files
from boincwrap.formats import layer
from boincwrap_tools import console
from boincwrap_tools.errors import UserError
from boincwrap_tools.pack.layers import items
from boincwrap_tools.pack.layers.items import Item
from boincwrap_tools.platforms import Platform

_EDITABLE = re.compile(r"site-packages/(?:__editable__\.(.+)\.pth|(.+)\.egg-link)$")
_RUNS_PYTHON = re.compile(rb"#!(/bin/sh\n'''exec')?.*python")
_SHEBANG_BYTES = 600


def list_items(prefix: Path, platform: Platform) -> dict[str, Item]:
    """The files and links in a prefix, by their paths in it."""
    if (prefix / "pyvenv.cfg").exists():
        raise UserError(f"{prefix} is a venv, which holds no Python of its own; use a conda prefix")
    found = {}
    for path, status in files.walk(prefix):
        name = path.removeprefix(f"{prefix}{os.sep}").replace(os.sep, "/")
        if editable := _EDITABLE.search(name):
            package = editable[1] or editable[2]
            raise UserError(
                f"{package} is installed as editable, outside {prefix}; install it without -e"
            )
        if stat.S_ISREG(status.st_mode):
            found[name] = items.of_file(name, Path(path), status)
        elif stat.S_ISLNK(status.st_mode) and (item := _link(prefix, name, platform)):
            found[name] = item
    return found


def _link(prefix: Path, name: str, platform: Platform) -> Item | None:
    """The item for a link, or None if it cannot be shipped. Windows gets a copy of the file."""
    target = Path(os.path.realpath(prefix / name))
    if target.is_relative_to(prefix) and not platform.is_windows:
        if not target.exists():
            return None
        relative = os.path.relpath(target, (prefix / name).parent)
        return Item(name, kind=layer.LINK, link=Path(relative).as_posix())
    if target.is_relative_to(prefix) and target.is_file():
        return items.of_file(name, target)
    console.warn(f"{name} is left out: it links to {target}, which a host will not have")
    return None


def owners(prefix: Path, names: set[str]) -> dict[str, str]:
    """The package that each file came from."""
    found: dict[str, str] = {}
    for record in _conda_records(prefix):
        for path in record.get("files", ()):
            found[path.replace("\\", "/")] = record["name"]
    for name in sorted(names):
        if name.endswith(".dist-info/RECORD") and name not in found:
            found |= _pip_files(prefix, name)
    return found


def _pip_files(prefix: Path, record: str) -> dict[str, str]:
    """The files that a wheel's RECORD lists, each with the package's name."""
    site_packages, dist_info, _ = record.rsplit("/", 2)
    package = dist_info.partition("-")[0].lower()
    with open(prefix / record, newline="", encoding="utf-8", errors="replace") as file:
        paths = [row[0] for row in csv.reader(file) if row]
    return {posixpath.normpath(f"{site_packages}/{path}"): package for path in paths}


def licences(prefix: Path) -> Iterator[tuple[Item, str]]:
    """Yield each licence file of the conda packages, with its package's name.

    conda keeps them in its cache, not in the prefix.
    """
    for record in _conda_records(prefix):
        extracted = Path(record.get("extracted_package_dir") or prefix / "conda-meta")
        folder = extracted / "info" / "licenses"
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            name = f"share/licenses/{record['name']}/{path.relative_to(folder).as_posix()}"
            yield Item(name, path), record["name"]


def _conda_records(prefix: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = json.loads(path.read_bytes())
        if "name" in record:
            yield record


def packed_prefixes(prefix: Path) -> dict[str, bytes]:
    """For each file that holds an install path, that path, as conda-pack's script lists them."""
    for script in (prefix / "bin/conda-unpack", prefix / "Scripts/conda-unpack-script.py"):
        if script.exists():
            listed = re.search(r"(?ms)^_prefix_records = (\[.*?^\])", script.read_text("utf-8"))
            records = ast.literal_eval(listed[1]) if listed else ()
            return {path.replace("\\", "/"): old.encode() for path, old, _ in records}
    return {}


def activation(prefix: Path, platform: Platform) -> tuple[tuple[str, ...], dict[str, str]]:
    """The scripts that `conda activate` would source, and the variables that it would set."""
    pattern = "etc/conda/activate.d/*." + ("bat" if platform.is_windows else "sh")
    scripts = sorted(path.relative_to(prefix).as_posix() for path in prefix.glob(pattern))
    variables: dict[str, object] = {}
    for path in sorted(prefix.glob("etc/conda/env_vars.d/*.json")):
        variables |= json.loads(path.read_bytes())
    if (state := prefix / "conda-meta/state").exists():
        variables |= json.loads(state.read_bytes()).get("env_vars", {})
    return tuple(scripts), {name: str(value) for name, value in variables.items()}


def has_torch_without_cuda(found: Mapping[str, Item]) -> bool:
    return any(
        re.search(rb"(?m)^cuda\b.*= None", item.source.read_bytes())
        for path, item in found.items()
        if item.source and path.endswith("site-packages/torch/version.py")
    )


def console_scripts(found: Mapping[str, Item]) -> dict[str, str]:
    """What each command's name stands for: a function, or else the path of a Python script."""
    import importlib.metadata  # slow to load, and needed only for a new environment

    scripts = {}
    for path, item in found.items():
        if item.source and re.fullmatch(r"(bin|Scripts)/[^/]+", path):
            with open(item.source, "rb") as file:
                if _RUNS_PYTHON.match(file.read(_SHEBANG_BYTES)):
                    scripts[path.partition("/")[2]] = path
    for path, item in sorted(found.items()):
        if item.source and re.search(r"site-packages/[^/]+-info/entry_points.txt$", path):
            points = importlib.metadata.PathDistribution(item.source.parent).entry_points
            for point in points.select(group="console_scripts"):
                scripts[point.name] = f"{point.module}:{point.attr}"
    return scripts
