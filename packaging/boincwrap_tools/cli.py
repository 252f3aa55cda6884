"""The command line. Each command imports its own code, so that none starts slowly for another."""

import contextlib
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import boincwrap
from boincwrap_tools.errors import UserError

USAGE_ERROR = 2

cli = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    add_completion=False,
    rich_markup_mode=None,
)

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
TargetOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A [target.NAME]; by default the platform's first."),
]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"boincwrap {boincwrap.__version__}")
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Runs Python and PyTorch apps under BOINC."""


@cli.command()
def init(
    folder: Annotated[Path, typer.Argument(help="A new folder, a script, or a job.xml's folder.")],
) -> None:
    """Make a small working app, or draft the app.toml of what is there."""
    from boincwrap_tools.init import command

    command.init(folder)


@cli.command()
def pack(
    app: Annotated[Path, typer.Argument(help="A folder with an app.toml or a job.xml.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Receives apps/ and templates/.")],
    target: TargetOption = None,
    platform: Annotated[
        str | None, typer.Option(metavar="P", help="A BOINC platform; by default this machine's.")
    ] = None,
) -> None:
    """Build an app version for update_versions, with its templates and plan class."""
    from boincwrap_tools import app as app_file
    from boincwrap_tools.pack import build, publish, stock

    _require_folders(out=out)
    if stock.is_stock(app):
        packed = stock.build(app, platform)
    else:
        packed = build.build(app_file.load(app, target, platform), own_folders=[out])
    publish.report(packed, publish.publish(packed, out))


@cli.command()
def run(
    app: Annotated[Path, typer.Argument(help="An app's folder, or a packed app version's.")],
    args: Annotated[
        list[str] | None, typer.Argument(help="After --: the work unit's arguments.")
    ] = None,
    slot: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the slot here, to resume.")
    ] = None,
    project_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default in the cache.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME=PATH", help="By default from samples/."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Receives the outputs.")] = None,
    ncpus: Annotated[float | None, typer.Option(metavar="N", help="By default every core.")] = None,
    target: TargetOption = None,
) -> None:
    """Run one task in a fake slot. Exits with the task's code, or 75 if interrupted."""
    from boincwrap_tools import cache
    from boincwrap_tools.standalone import run as running
    from boincwrap_tools.standalone import subject
    from boincwrap_tools.standalone.slot import Slot

    if ncpus is not None and not 0 < ncpus < float("inf"):
        raise UserError("--ncpus must be more than 0")
    _require_folders(slot=slot, project_dir=project_dir, out=out)
    folders = [path for path in (slot, project_dir, out) if path]
    loaded = subject.load(app, target, _named_paths(inputs or []), args or [], folders)
    project = project_dir or cache.folder("projects") / loaded.job.name
    with contextlib.nullcontext(slot) if slot else cache.scratch() as folder:
        laid_out = Slot(folder, project, loaded.version, loaded.work)
        code = running.run(laid_out, loaded.settings(ncpus or os.cpu_count() or 1), out)
    if code == running.INTERRUPTED:
        hint = "The same command resumes it." if slot else "With --slot DIR it could be resumed."
        print(f"The task is not finished. {hint}", file=sys.stderr)
    raise typer.Exit(code)


@cli.command()
def check(
    app: Annotated[Path, typer.Argument(help="An app's folder, with its samples/.")],
    as_json: JsonOption = False,
    target: TargetOption = None,
) -> None:
    """Rehearse an app under quits, kills and odd hosts. Exits with 1 if a check fails."""
    from boincwrap_tools.check import command
    from boincwrap_tools.standalone import subject

    loaded = subject.load(app, target, prove=True)
    if loaded.job.python is None:
        raise UserError(f"check needs an app.toml; `boincwrap init {app}` drafts one")
    raise typer.Exit(0 if command.check(loaded, as_json) else 1)


@cli.command()
def triage(
    sources: Annotated[list[str], typer.Argument(help="Logs, folders, table exports or links.")],
    as_json: JsonOption = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page.")] = None,
) -> None:
    """Group the failures among many results by their cause."""
    from boincwrap_tools.triage import command

    _require_folders(html=html and html.parent)
    command.triage(sources, as_json, html)


@cli.command(context_settings={"ignore_unknown_options": True})  # a code may be negative
def explain(code_or_cause: str) -> None:
    """Say what an exit code or a cause means, and what to do about it."""
    from boincwrap_tools import explain as explaining

    print(explaining.explain(code_or_cause))


def _named_paths(pairs: list[str]) -> dict[str, Path]:
    found = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not path or name in found:
            raise UserError(f"--input {pair}: give each input once, as NAME=PATH")
        found[name] = Path(path).expanduser()
    return found


def _require_folders(**options: Path | None) -> None:
    """Before the long work, not after it."""
    for name, path in options.items():
        existing = path and next(each for each in (path, *path.absolute().parents) if each.exists())
        if existing and not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise UserError(
                f"--{name.replace('_', '-')}: {existing} is not a folder that you can write to"
            )


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        cli(prog_name="boincwrap")
    except (UserError, OSError) as error:
        print(f"error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(USAGE_ERROR if isinstance(error, UserError) else 1)
