"""The command line. Each command imports its own code, so that none starts slowly for another."""

import contextlib
import gc
import io
import math
import os
import sys
from pathlib import Path

import click

import boincwrap
from boincwrap_tools.errors import UserError

FAILURE = 1
USAGE_ERROR = 2

_OBJECTS_PER_COLLECTION = 50_000  # at Python's default, it searches the imports' objects often

_PATH = click.Path(path_type=Path)
_app = click.argument("app", type=_PATH)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
_project = click.option(
    "--project", type=_PATH, required=True, metavar="DIR", help="The BOINC project's folder."
)
_html = click.option(
    "--html", type=click.Path(path_type=Path, dir_okay=False), help="Also write a page."
)
_target = click.option(
    "--target", metavar="NAME", help="A [target.NAME]; by default the platform's first."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(boincwrap.__version__, message="boincwrap %(version)s")
def cli() -> None:
    """Runs Python and PyTorch apps under BOINC."""


@cli.command()
@click.argument("path", type=_PATH)
@click.argument("args", nargs=-1)
@click.option("--watch", is_flag=True, help="Run the script once, to see which files it uses.")
def init(path: Path, args: tuple[str, ...], watch: bool) -> None:
    """Make a small working app, or draft an app.toml.

    PATH is a new folder, a script, a notebook, or a folder with one of these or a job.xml.
    ARGS, after --, are the script's arguments.
    """
    from boincwrap_tools.init import subcommand

    subcommand.init(path, args, watch)


@cli.command()
@_app
@click.option("--out", type=_PATH, required=True, metavar="DIR", help="Receives apps/, templates/.")
@_target
@click.option("--platform", metavar="P", help="A BOINC platform; by default this machine's.")
def pack(app: Path, out: Path, target: str | None, platform: str | None) -> None:
    """Build an app version, its templates and its plan class.

    APP is a folder with an app.toml or a job.xml, or an app version of the stock wrapper.
    """
    from boincwrap_tools import app as app_file
    from boincwrap_tools import settings
    from boincwrap_tools.pack import build, publish, stock_app
    from boincwrap_tools.pack.version import names

    _require_folders(out=out)
    if stock_app.is_stock(app):
        packed = stock_app.build(app, platform)
        if build.discard_damaged(packed):
            packed = stock_app.build(app, platform)
    else:
        loaded = app_file.load(app, target, platform)
        names.refuse_unfit(settings.of(loaded), loaded.plan_class, loaded.gpu is not None)
        packed = build.build(loaded, own_folders=[out])
    publish.report(packed, publish.publish(packed, out))


@cli.command()
@click.argument("release", type=_PATH)
@click.option("--key", type=_PATH, required=True, metavar="FILE", help="code_sign_private.")
def sign(release: Path, key: Path) -> None:
    """Sign a release, on the machine that holds the project's key.

    RELEASE is the folder that pack has written.
    """
    from boincwrap_tools.server import release as releases

    releases.sign(release, key)


@cli.command("publish")
@click.argument("release", type=_PATH)
@_project
@click.option("--dry-run", is_flag=True, help="Only show what would change.")
def publish_release(release: Path, project: Path, dry_run: bool) -> None:
    """Install a signed release in a project, and retire the versions that it replaces."""
    from boincwrap_tools.server.publish import subcommand

    subcommand.publish(release, project, dry_run)


@cli.command()
@click.argument("app")
@click.argument("jobs", type=_PATH)
@_project
@click.option("--batch", metavar="NAME", help="By default the name of JOBS.")
@click.option("--links", type=click.IntRange(1), default=1, metavar="N", help="Chains of N links.")
def submit(app: str, jobs: Path, project: Path, batch: str | None, links: int) -> None:
    """Make a work unit of each row of a table. Run again, it makes only those that are missing.

    APP is a published app's name, or its folder. JOBS is CSV or JSON Lines. A column is an input,
    "name", "args", or an option for the script.
    """
    from boincwrap_tools.server import submit as submitting

    submitting.submit(app, project, jobs, batch, links)


@cli.command()
@_app
@click.argument("args", nargs=-1)
@click.option("--slot", type=_PATH, metavar="DIR", help="Keep the slot here, to resume it.")
@click.option("--project-dir", type=_PATH, metavar="DIR", help="By default one in the cache.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=PATH", help="Instead of samples/.")
@click.option("--out", type=_PATH, metavar="DIR", help="Receives the outputs.")
@click.option("--ncpus", type=float, default=os.cpu_count() or 1, metavar="N", help="The grant.")
@click.option("--links", type=click.IntRange(min=1), metavar="N", help="Rehearse a [chain] of N.")
@_target
def run(
    app: Path,
    args: tuple[str, ...],
    slot: Path | None,
    project_dir: Path | None,
    inputs: tuple[str, ...],
    out: Path | None,
    ncpus: float,
    links: int | None,
    target: str | None,
) -> None:
    """Run one task in a fake slot.

    APP is an app's folder or a packed app version's. ARGS, after --, are the work unit's arguments.
    It exits with the task's exit code, or with 75 if it was interrupted.
    """
    from boincwrap_tools import cache, console
    from boincwrap_tools.standalone import run as running
    from boincwrap_tools.standalone import subject
    from boincwrap_tools.standalone.slot import Slot

    if not 0 < ncpus < math.inf:
        raise UserError("--ncpus must be more than 0")
    _require_folders(slot=slot, project_dir=project_dir, out=out)
    folders = [path for path in (slot, project_dir, out) if path]
    try:
        loaded = subject.load(app, target, _named_paths(inputs), args, folders)
        project = project_dir or cache.entry("projects", loaded.job.name)
        with contextlib.nullcontext(slot) if slot else cache.scratch() as folder:
            settings = loaded.settings(ncpus)
            if links:
                from boincwrap_tools.standalone import chain

                code = chain.run(loaded, links, folder, project, settings, out, bool(slot))
            else:
                with console.working("Laying out the slot"):
                    laid_out = Slot(folder, project, loaded.version, loaded.work)
                code = running.run(laid_out, settings, out)
    except KeyboardInterrupt:  # before the task has started
        code = running.INTERRUPTED
    if code == running.INTERRUPTED:
        hint = "The same command resumes it." if slot else "With --slot DIR it could be resumed."
        print(f"The task is not finished. {hint}", file=sys.stderr)
    sys.exit(code)


@cli.command()
@_app
@_json
@_target
def check(app: Path, as_json: bool, target: str | None) -> None:
    """Rehearse an app under quits, kills and odd hosts.

    It uses the inputs in APP/samples, and exits with 1 if a check fails.
    """
    from boincwrap_tools.check import subcommand
    from boincwrap_tools.standalone import subject

    loaded = subject.load(app, target, prove=True)
    if loaded.job.python is None:
        raise UserError(f"check needs an app.toml; `boincwrap init {app}` drafts one")
    if not subcommand.check(loaded, as_json):
        sys.exit(FAILURE)


@cli.command()
@_app
@click.argument("first", type=_PATH, metavar="DIR")
@click.argument("second", type=_PATH, metavar="[DIR]", required=False)
def compare(app: Path, first: Path, second: Path | None) -> None:
    """Say whether a folder of outputs is valid, or whether two agree.

    It exits with 0 if so and with 1 if not, as the validator would decide. Any other exit means
    that there is no verdict.
    """
    from boincwrap_tools import app as app_file
    from boincwrap_tools.compare import subcommand
    from boincwrap_tools.result_rules import Rules

    rules = Rules.of(app_file.load(app))
    if not subcommand.judge(rules, [first, second] if second else [first]):
        sys.exit(FAILURE)


@cli.command()
@_project
@click.option("--batch", metavar="NAME", help="Only this batch; by default all work.")
@_json
@_html
def status(project: Path, batch: str | None, as_json: bool, html: Path | None) -> None:
    """Show a project's progress, throughput, failures and daemons."""
    from boincwrap_tools.server.status import subcommand

    _require_folders(html=html.parent if html else None)
    subcommand.status(project, batch, as_json, html)


@cli.command()
@click.argument("sources", nargs=-1)
@click.option("--project", type=_PATH, metavar="DIR", help="Read this BOINC project's database.")
@_json
@_html
def triage(
    sources: tuple[str, ...], project: Path | None, as_json: bool, html: Path | None
) -> None:
    """Group the failures among many results by their cause.

    SOURCES are stderr files, folders, exports of the result table, and result.php links.
    """
    from boincwrap_tools.triage import intake, subcommand

    if bool(sources) == bool(project):
        raise click.UsageError("Give either SOURCES or --project.")
    _require_folders(html=html.parent if html else None)
    if project:
        from boincwrap_tools.server import database, rows
        from boincwrap_tools.server.project import Project

        with database.connect(Project(project)) as opened:
            subcommand.triage(rows.results(opened), as_json, html)
    else:
        subcommand.triage(intake.read(sources), as_json, html)


@cli.command(context_settings={"ignore_unknown_options": True})  # a code may be negative
@click.argument("code_or_cause")
def explain(code_or_cause: str) -> None:
    """Say what an exit code or a cause means."""
    from boincwrap_tools import explain as explaining

    print(explaining.explain(code_or_cause))


@cli.command("cache")
@click.option("--trim", is_flag=True, help="Remove what has not been used for --days.")
@click.option(
    "--days", type=float, default=30, metavar="N", help="By default 30; 0 stands for all."
)
def show_or_trim_cache(trim: bool, days: float) -> None:
    """Show the cache's size, or trim it.

    Trimming is safe beside other commands: whatever they use stays.
    """
    from boincwrap_tools.cache import trim as trimming

    if not 0 <= days < math.inf:
        raise UserError("--days must be 0 or more")
    if trim:
        trimming.trim(days)
    else:
        trimming.show(days)


def _named_paths(pairs: tuple[str, ...]) -> dict[str, Path]:
    found = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not path or name in found:
            raise UserError(f"--input {pair}: give each input once, as NAME=PATH")
        found[name] = Path(path).expanduser()
    return found


def _require_folders(**options: Path | None) -> None:
    """Refuse an option whose folder cannot be made or written to, before the long work starts."""
    for name, path in options.items():
        if path is None:
            continue
        existing = next(each for each in (path, *path.absolute().parents) if each.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise UserError(
                f"--{name.replace('_', '-')}: {existing} is not a folder that you can write to"
            )


def main() -> None:
    """Run the command. A mistake of the user's ends it with one line, and no traceback."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="boincwrap", windows_expand_args=False)
    except (UserError, OSError) as error:
        print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(USAGE_ERROR if isinstance(error, UserError) else FAILURE)
