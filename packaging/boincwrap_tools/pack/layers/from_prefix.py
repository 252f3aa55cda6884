"""Turns an environment on disk, from whichever source, into layers."""

import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from boincwrap.formats import globs
from boincwrap.formats.job import MB, Layer, version_tuple
from boincwrap.formats.layer import FOLDER
from boincwrap_tools import cache, console
from boincwrap_tools.app import App
from boincwrap_tools.pack.layers import (
    bytecode,
    elf,
    host_libraries,
    placeholder,
    prune,
    site,
    spares,
    survey,
    unsteady,
    windows_paths,
)
from boincwrap_tools.pack.layers.groups import Groups, GroupWriter
from boincwrap_tools.pack.layers.items import Item
from boincwrap_tools.pack.sources import install

_OWN_LAYER_BYTES = 2 * MB
_SMALL_LAYERS = 8  # among which the other packages are divided
_UNOWNED = "other-files"
_SPARE = "spare-libraries"
_OLDEST_PYTHON = (3, 9)


@dataclass(frozen=True)
class Built:
    """An environment's layers, and what the rest of `pack` needs to know about it."""

    layers: tuple[Layer, ...]
    site: Layer  # boinctask, compiled for this Python
    python: str  # such as "3.12"
    activation: tuple[str, ...]
    variables: dict[str, str]
    glibc: str  # the newest that a binary needs; empty for Windows
    warnings: tuple[str, ...]
    host_needs: tuple[host_libraries.HostNeed, ...]
    pruned_modules: tuple[str, ...]  # to explain an import that fails
    console_scripts: dict[str, str]  # "module:function", or the path of a plain script
    has_torch_without_cuda: bool
    unsteady: tuple[str, ...] = ()  # why its arithmetic would differ between hosts
    spare: tuple[Layer, ...] = ()  # besides `layers`: libraries that only the app could load


def build(app: App, prefix: Path, built_at: Iterable[Path] = ()) -> Built:
    """Prune the environment in `prefix`, make it relocatable, and write its layers to the cache.

    `built_at` are paths that its files may hold, besides those that conda-pack has listed.
    """
    version = install.python_version(prefix, app.platform)
    if version_tuple(version) < _OLDEST_PYTHON:
        raise app.mistake(f"the environment has Python {version}, and boincwrap needs 3.9 or later")
    python = install.local_python(prefix, app.platform)
    stays_whole = globs.matcher(app.environment.keep)
    # In a fresh installation only conda's compiled packages have bytecode, such as torch. A prefix
    # that has been used has it for all, and would hide from `check` those that need their columns.
    is_fresh_trial = app.is_trial and app.environment.file
    options = bytecode.QUICK if is_fresh_trial else bytecode.WITHOUT_COLUMNS
    writer = GroupWriter(python, version, app.is_trial, stays_whole, options)
    with cache.scratch() as scratch:
        with console.working("Pruning the environment"):
            everything = survey.list_items(prefix, app.platform)
            kept = prune.prune(everything, app.environment.keep, app.environment.drop)
            with writer.starting_early(kept.values(), scratch):
                relocatable = _with_placeholder(prefix, kept, built_at, scratch)
                owners = survey.owners(prefix, set(kept))
                needs = _needs(kept)
                groups = _group(prefix, relocatable, owners, spares.find(kept, needs, stays_whole))
        if app.platform.is_windows:
            groups = _fit_for_windows(groups, app, version)
        written = writer.write(groups)
    glibc, warnings = _audit(needs)
    scripts, variables = survey.activation(prefix, app.platform)
    pruned = [path for path in everything.keys() - kept.keys() if path.endswith((".py", ".so"))]
    return Built(
        layers=tuple(layer for label, layer in written.items() if label != _SPARE),
        site=site.build(python, version, app.is_trial),
        python=version,
        activation=tuple(script for script in scripts if script in kept),
        variables=variables,
        glibc=glibc,
        warnings=warnings,
        host_needs=host_libraries.find(kept, needs, owners),
        pruned_modules=tuple(sorted(pruned)),
        console_scripts=survey.console_scripts(kept),
        has_torch_without_cuda=survey.has_torch_without_cuda(kept),
        unsteady=unsteady.reasons(needs),
        spare=(written[_SPARE],) if _SPARE in written else (),
    )


def _with_placeholder(
    prefix: Path, kept: dict[str, Item], built_at: Iterable[Path], scratch: Path
) -> list[Item]:
    """The items, with the placeholder wherever they held the path of the prefix."""
    listed = survey.packed_prefixes(prefix)
    forms = {os.fsencode(form) for path in built_at for form in (str(path), path.as_posix())}
    everywhere = sorted(forms, key=len, reverse=True)
    return [
        placeholder.normalize(item, [listed[path]] if path in listed else everywhere, scratch)
        for path, item in kept.items()
    ]


def _group(prefix: Path, kept: list[Item], owners: Mapping[str, str], spare: set[str]) -> Groups:
    """Divide the items among layers, so that hosts download and unpack only what has changed.

    Each large package has its own. A small one's follows from its name alone.
    """
    paths = {item.path for item in kept}
    packages = {_UNOWNED: [Item("conda-meta", kind=FOLDER)]}  # by which libraries recognise conda
    for item in kept:
        package = _SPARE if item.path in spare else owners.get(item.path, _UNOWNED)
        packages.setdefault(package, []).append(item)
    for item, package in survey.licences(prefix):
        if item.path not in paths:
            packages.setdefault(package, []).append(item)
    groups: Groups = {}
    for package, group in sorted(packages.items()):
        has_own = package == _SPARE or sum(item.size for item in group) >= _OWN_LAYER_BYTES
        shared = f"small-packages-{zlib.crc32(package.encode()) % _SMALL_LAYERS}"
        groups.setdefault(package if has_own else shared, []).extend(group)
    return groups


def _needs(kept: Mapping[str, Item]) -> dict[str, elf.Needs]:
    return {
        path: elf.needs(item.source)
        for path, item in kept.items()
        if item.source and elf.is_elf(item.source)
    }


def _audit(needs: Mapping[str, elf.Needs]) -> tuple[str, tuple[str, ...]]:
    """The newest glibc that a binary needs, and warnings about binaries that hosts may refuse."""
    newest = max((each.glibc for each in needs.values()), default=(0, 0))
    warnings = [
        f"{path} asks for an executable stack, which glibc 2.41 and later refuse"
        for path, each in sorted(needs.items())
        if each.executable_stack and ".so" in path
    ]
    major, minor = newest
    glibc = f"{major}.{minor}" if major else ""
    return glibc, tuple(warnings)


def _fit_for_windows(groups: Groups, app: App, version: str) -> Groups:
    """Shorten the paths that may be shortened, and refuse any that Windows still cannot hold."""
    groups = {
        label: [windows_paths.with_short_name(item) for item in group]
        for label, group in groups.items()
    }
    paths = [item.path for group in groups.values() for item in group]
    compiled = [bytecode.cached_path(path, version) for path in paths if path.endswith(".py")]
    windows_paths.refuse_unfit(paths + compiled, app)
    return groups
