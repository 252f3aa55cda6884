"""The app's environment as layers, from an environment file, an archive or a prefix."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from boincwrap import archive_entries, archives, files
from boincwrap.formats import globs
from boincwrap.host import host
from boincwrap.store.relocate import PLACEHOLDER
from boincwrap_tools import app as app_file
from boincwrap_tools import cache, console, platforms
from boincwrap_tools.app import App
from boincwrap_tools.pack import layers, sources
from boincwrap_tools.pack.layers import bytecode, from_prefix, site, writer
from boincwrap_tools.pack.layers.from_prefix import Built
from boincwrap_tools.pack.sources import foreign, install, pip, reading, solving
from boincwrap_tools.pack.sources.lock import AppLock, Locked
from boincwrap_tools.pack.sources.request import Request

# The code that decides what an environment's layers hold. An edit to it builds them again.
_CODE = (
    __file__,
    Path(sources.__file__).parent,
    Path(layers.__file__).parent,
    bytecode.COMPILER,
    site.PACKAGE,
    archive_entries.__file__,
    archives.__file__,
    globs.__file__,
    platforms.__file__,
)


def build(app: App) -> Built:
    """The environment's layers, from the cache if they have been built before."""
    if app.environment.file:
        return _build_from_file(app)
    if urlsplit(app.environment.archive).scheme in ("http", "https"):
        return _build_from_url(app)
    if app.environment.archive:
        return _build_from_archive(app)
    return _build_from_prefix(app)


def _key(app: App, *source: object) -> str:
    """The cache key of an environment whose contents `source` identifies."""
    choices = app.environment.keep, app.environment.drop, app.platform.name
    # On Windows, the location decides how long a path may be.
    location = app.environment.location if app.platform.is_windows else ""
    code = cache.code_digest(*_CODE), writer.recipe_digest(app.is_trial), PLACEHOLDER
    return cache.digest(source, choices, location, code)


def _recall(app: App, *source: object) -> Built | None:
    """Find the environment in the cache. For a trial, the layers of a release will do as well."""
    found = cache.recall(Built, _key(app, *source))
    if found is None and app.is_trial:
        return _recall(replace(app, is_trial=False), *source)
    return found


def _remember(app: App, *source: object, make: Callable[[], Built]) -> Built:
    return _recall(app, *source) or cache.remember(Built, _key(app, *source), make)


def _build_from_file(app: App) -> Built:
    wanted = reading.for_app(app)
    for note in wanted.notes:
        console.warn(f"{wanted.path}: {note}")
    request = Request.for_app(wanted, app.platform, app.gpu is not None)
    lock = AppLock(app.folder)
    entry = _lock_entry(app.environment.file, app, uses_cuda=bool(request.cuda))
    own = lock.path, app.folder / app_file.FILE
    local = [(pip.local_digest(each, own), each.suffix) for each in wanted.local]
    earlier = lock.get(entry)
    locked = solving.solve(request, earlier)
    # After a new solve, only installing tells which pip packages there will be.
    is_settled = locked is earlier or not (request.has_pip or locked.pip)
    built = _recall(app, locked, local) if is_settled else None
    if built is None:
        if locked is earlier:
            locked = solving.before_installing(request, locked)
        with cache.scratch() as scratch:
            prefix = scratch / "prefix"
            locked = install.install(request, locked, earlier, prefix)
            built = _remember(
                app, locked, local, make=lambda: from_prefix.build(app, prefix, [prefix])
            )
    lock.put(entry, locked)
    if request.is_for_cpu and foreign.holds_cuda([*locked.conda, *locked.pip]):
        pinned_by = wanted.path if wanted.exact else f"{lock.path} (delete its entry to solve anew)"
        console.warn(f"this CPU target ships CUDA libraries, as they are pinned by {pinned_by}")
    return replace(built, variables=built.variables | wanted.variables)


def _build_from_prefix(app: App) -> Built:
    given = app.folder / Path(app.environment.prefix).expanduser()
    if not given.is_dir():
        raise app.mistake(f"environment.prefix: there is no folder {given}")
    prefix = given.resolve()
    stamps = sorted(
        (path, found.st_size, found.st_mtime_ns)
        for path, found in files.walk(prefix)
        if "__pycache__" not in path and not host.is_real_folder(found)
    )
    built_at = [prefix, given.absolute()]
    return _remember(app, stamps, make=lambda: from_prefix.build(app, prefix, built_at))


def _build_from_archive(app: App) -> Built:
    archive = _existing_file(app, "archive", app.environment.archive)
    expected = app.environment.sha256.lower()

    def verify_and_build() -> Built:
        if expected and (found := cache.file_digest(archive)) != expected:
            raise app.mistake(
                f"environment.sha256 is not that of {archive.name}, which has {found}"
            )
        return _extract_and_build(app, archive)

    return _remember(app, cache.stamp(archive), expected, make=verify_and_build)


def _build_from_url(app: App) -> Built:
    from boincwrap_tools.pack.sources import download  # slow to import

    lock = AppLock(app.folder)
    entry = _lock_entry("archive", app, uses_cuda=app.gpu is not None)
    request = (cache.digest(app.environment.archive),)  # not the URL, which may hold a token
    earlier = lock.get(entry)
    sha256, pinned_by = app.environment.sha256.lower(), "environment.sha256"
    if not sha256 and earlier and earlier.request == request:
        sha256, pinned_by = earlier.sha256, f"{lock.path} (delete its entry to accept a new file)"
    built = _recall(app, sha256)
    if built is None:
        archive, sha256 = download.fetch(app.environment.archive, sha256, pinned_by)
        built = _remember(app, sha256, make=lambda: _extract_and_build(app, archive))
    lock.put(entry, Locked(request, sha256=sha256))
    return built


def _extract_and_build(app: App, archive: Path) -> Built:
    with cache.scratch() as scratch:
        try:
            with console.working("Extracting the archive"):
                archives.extract(archive, scratch, files.unpaced, trusted=True)
        except archives.BadArchive as error:
            raise app.mistake(f"environment.archive: {error}") from error
        inside = list(scratch.iterdir())
        has_root_folder = len(inside) == 1 and inside[0].is_dir()  # conda-pack's --arcroot
        return from_prefix.build(app, inside[0] if has_root_folder else scratch)


def _lock_entry(source: str, app: App, uses_cuda: bool) -> str:
    """The name under which `app.lock` holds this environment."""
    name = f"{source} {app.platform.subdir}"
    return f"{name} cuda" if uses_cuda else name


def _existing_file(app: App, key: str, given: str) -> Path:
    path = app.folder / Path(given).expanduser()
    if not path.is_file():
        raise app.mistake(f"environment.{key}: there is no file {path}")
    return path
