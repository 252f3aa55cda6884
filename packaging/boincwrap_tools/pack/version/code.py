"""The app's own tree: its code, and a layer for each piece of data."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from boincwrap.formats import globs
from boincwrap.formats.job import Layer, Tree
from boincwrap_tools import app as app_file
from boincwrap_tools import cache, settings
from boincwrap_tools.app import App
from boincwrap_tools.pack.layers import items, windows_paths, writer
from boincwrap_tools.pack.sources import lock, reading
from boincwrap_tools.pack.version import plan_classes

_NOT_CODE = (
    ".*",
    "__pycache__",
    "*.egg-info",
    "/build",
    f"/{app_file.SAMPLES}",
    "/app.toml",
    f"/{lock.FILE}",
)
# Environment files that are shipped all the same: a script with a header, and what marks a root.
_ALSO_CODE = (".py", "pyproject.toml")
# Each marks a folder that a tool made: an environment, a slot, a project folder, an app version.
_MARKS = (
    "pyvenv.cfg",
    "conda-meta",
    "init_data.xml",
    "bwstore",
    plan_classes.FILE,
    "version.xml",
)


def list_files(app: App, others: Iterable[Path] = ()) -> dict[str, Path]:
    """What is shipped as code, by its path in the app. `others` are the command's own folders."""
    sources = [path for path in app.environment_paths if not path.endswith(_ALSO_CODE)]
    named = [app.folder / path for path in (*sources, *app.table.data)]
    if app.environment.file:
        script = (app.folder / app.table.entrypoint).resolve()
        local = (each.path for each in reading.for_app(app).local)
        named += [path for path in local if path not in script.parents]
    skipped = {path.resolve() for path in (*named, *others)}
    if (app.folder / plan_classes.FILE).exists():  # it was packed into itself
        packed = ("apps", "templates", settings.OWN_FOLDER, plan_classes.FILE)
        skipped |= {(app.folder / name).resolve() for name in packed}
    is_excluded = globs.matcher([*_NOT_CODE, *app.table.exclude])

    def is_code(name: str, path: Path) -> bool:
        return not (is_excluded(name) or is_made_by_tool(path) or path.resolve() in skipped)

    return dict(_walk(app, app.folder, "", is_code))


def for_validator(app: App, shipped: dict[str, Path]) -> dict[str, Path]:
    """The files that `validate.function` may need: the code, and modules that hosts do not get."""
    if not app.validate.function:
        return {}
    is_private = globs.matcher(_NOT_CODE)

    def is_module(name: str, path: Path) -> bool:
        if not path.exists() or _links_to_a_parent(path) or is_private(name):
            return False
        return not is_made_by_tool(path) if path.is_dir() else path.suffix == ".py"

    modules = dict(_walk(app, app.folder, "", is_module))
    if (app.folder / plan_classes.FILE).exists():
        own = f"{settings.OWN_FOLDER}/"
        modules = {name: path for name, path in modules.items() if not name.startswith(own)}
    return {name: path for name, path in (shipped | modules).items() if path.is_file()}


def is_made_by_tool(path: Path) -> bool:
    return path.is_dir() and any((path / mark).exists() for mark in _MARKS)


def build(app: App, shipped: dict[str, Path]) -> Tree:
    """Write the layers of the app's tree. `shipped` is its code, from `list_files`."""
    groups = {f"{app.table.name}-code": shipped}
    for given in app.table.data:
        name = Path(os.path.normpath(given)).as_posix()
        found = _data_files(app, given, name)
        if any(found.keys() & group.keys() for group in groups.values()):
            raise app.mistake(f"app.data: {given} overlaps another entry")
        groups[f"{app.table.name}-data-{name}"] = found
    if app.platform.is_windows:
        paths = [f"app/{name}" for group in groups.values() for name in group]
        logical_names = [each.name for each in app.inputs] + [each.name for each in app.outputs]
        windows_paths.refuse_unfit(paths + logical_names, app)
    written = [_layer(label, group, app.is_trial) for label, group in groups.items() if group]
    # Code alone is small and changes often, so it is not worth a place in the shared store.
    return Tree(tuple(written), app.environment.location if app.table.data else "slot")


def _data_files(app: App, given: str, name: str) -> dict[str, Path]:
    """The files of one entry of `app.data`, whose normalized path is `name`."""
    path = app.folder / given
    if not path.exists() or name.startswith(("..", "/")) or name == ".":
        raise app.mistake(f"app.data: there is no {given} inside {app.folder}")
    if not path.is_dir():
        return {name: path}
    is_excluded = globs.matcher([".*", "__pycache__", *app.table.exclude])
    return dict(_walk(app, path, f"{name}/", lambda each, _: not is_excluded(each))) or {name: path}


def _walk(
    app: App, folder: Path, prefix: str, wanted: Callable[[str, Path], bool]
) -> Iterator[tuple[str, Path]]:
    """Yield the wanted files below `folder`, named from `prefix` on, and folders with none.

    Links are followed, so that what they point to is shipped.
    """
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        if not wanted(name, path):
            continue
        if not path.exists() or _links_to_a_parent(path):
            raise app.mistake(
                f"{name} is a link that leads nowhere, or in a circle; list it in app.exclude"
            )
        if path.is_dir():
            yield from list(_walk(app, path, f"{name}/", wanted)) or [(name, path)]
        elif path.is_file():
            yield name, path


def _links_to_a_parent(path: Path) -> bool:
    return path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve())


def _layer(label: str, group: dict[str, Path], quickly: bool) -> Layer:
    stamps = {name: cache.stamp(path) for name, path in group.items()}
    contents = [items.of_file(f"app/{name}", path) for name, path in group.items()]
    key = cache.digest(label, stamps, writer.recipe_digest(quickly))
    return cache.remember(Layer, key, lambda: writer.write(label, contents, quickly=quickly))
