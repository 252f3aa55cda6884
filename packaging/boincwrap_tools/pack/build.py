"""Builds an app version. Its files stay in the cache until `publish` copies them out."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from boincwrap.formats import layout
from boincwrap.formats.job import Job, Layer, Limits, Output, Python, Tree, version_tuple
from boincwrap_tools import cache, console, settings
from boincwrap_tools.app import App, Replication, Resources
from boincwrap_tools.app_version import AppFile, AppVersion
from boincwrap_tools.pack import environment, proof, reproducible
from boincwrap_tools.pack.layers import site, spares
from boincwrap_tools.pack.layers.from_prefix import Built
from boincwrap_tools.pack.sources.lock import AppLock
from boincwrap_tools.pack.version import code, entrypoint, main_program, runtime
from boincwrap_tools.platforms import Platform
from boincwrap_tools.settings import Settings

_Record = TypeVar("_Record", Limits, Output)


@dataclass(frozen=True)
class Packed:
    """An app version, with what its templates and its plan class are made from."""

    version: AppVersion
    job: Job
    platform: Platform
    plan_class: str = ""  # empty for the default
    glibc: str = ""
    resources: Resources = Resources()
    replaces: Path | None = None  # a stock app version, whose templates and plan class still hold
    replication: Replication = Replication()
    settings: Settings | None = None  # only an `app.toml` gives more than the job has
    validator_code: dict[str, Path] = field(default_factory=dict)


def build(app: App, own_folders: Iterable[Path] = (), prove: bool = True) -> Packed:
    """Build the app version of an app that has an `app.toml`.

    `own_folders` are the command's, such as `--out`, and are not shipped. With `prove`, every file
    is checked against its hash, and the app's imports are tried in the packed environment.
    """
    entrypoint.check(app)
    built, launcher = _environment_and_launcher(app)
    shipped = code.list_files(app, own_folders)
    packed = _assemble(app, built, launcher, shipped)
    if prove and discard_damaged(packed):
        built, launcher = _environment_and_launcher(app)
        packed = _assemble(app, built, launcher, shipped)
    for warning in (*built.warnings, *reproducible.warnings(app, built)):
        console.warn(warning)
    if app.gpu and built.has_torch_without_cuda:  # no error, since another library may use the card
        console.warn(
            "this is a GPU target, but its torch is a CPU build, which cannot use the card"
        )
    if prove:
        proof.prove(app, packed.job, built)
    return packed


def discard_damaged(packed: Packed) -> bool:
    """Delete the version's damaged files from the cache. If this returns True, build it again."""
    return cache.discard_damaged(each.source for each in packed.version.files)


def _environment_and_launcher(app: App) -> tuple[Built, list[AppFile]]:
    """Build them side by side, since much of an environment's building uses only one core."""
    with console.meanwhile(lambda: runtime.build(app.platform, AppLock(app.folder))) as launcher:
        return environment.build(app), launcher.result()


def _assemble(app: App, built: Built, launcher: list[AppFile], shipped: dict[str, Path]) -> Packed:
    """Join the environment, the app's code, the job file and the launcher."""
    job = _job(app, built, shipped)
    if app.run.reproducible:
        job = reproducible.fixed(job, app)
    layers = [
        AppFile(cache.file(layer.name), str(layout.LAYERS / layer.name))
        for tree in job.trees
        for layer in tree.layers
    ]
    job_name = cache.keep_bytes(job.encode(), f"{job.name}-job", ".json")
    job_file = AppFile(cache.file(job_name), str(layout.JOB), gzip=True)
    version = with_main_program(job.name, app.platform, [*launcher, job_file, *layers])
    return Packed(
        version,
        job,
        app.platform,
        app.plan_class,
        built.glibc,
        app.resources,
        replication=app.replication,
        settings=settings.of(app),
        validator_code=code.for_validator(app, shipped),
    )


def with_main_program(name: str, platform: Platform, others: list[AppFile]) -> AppVersion:
    """An app version of the launcher's and the app's files, and a main program to start them."""
    return AppVersion((main_program.build(name, platform, others), *others))


def _job(app: App, built: Built, shipped: dict[str, Path]) -> Job:
    step = entrypoint.step(app, shipped, built.console_scripts)
    # -P reaches spawned workers too, which would otherwise import from the working folder.
    options = ["-P"] if version_tuple(built.python) >= (3, 11) else []
    python = Python(
        Tree((*_environment_layers(app, built, shipped), built.site), app.environment.location),
        code.build(app, shipped),
        (app.platform.python, *options),
        built.activation,
        built.variables,
        site.FOLDER,
    )
    return Job(
        app.table.name,
        app.table.version,
        (step,),
        python,
        app.inputs,
        tuple(_part(Output, each) for each in app.outputs),
        _part(Limits, app.run),
        app.errors,
        app.gpu,
        app.resources.memory_mb,
        app.resources.disk_mb,
    )


def _environment_layers(app: App, built: Built, shipped: dict[str, Path]) -> tuple[Layer, ...]:
    """The environment's layers, with its spare libraries if the app might load one itself."""
    has_unread_code = app.table.allow_unsigned_code or app.table.data
    variables = (*app.run.env.values(), *built.variables.values())
    if built.spare and (has_unread_code or spares.may_load(shipped.values(), variables)):
        return built.layers + built.spare
    return built.layers


def _part(kind: type[_Record], table: object) -> _Record:
    """Take from a table of `app.toml` the keys that the launcher needs."""
    return kind(**{each.name: getattr(table, each.name) for each in dataclasses.fields(kind)})
