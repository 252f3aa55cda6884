import collections
import gc
import os
import sys

import pytest
from hypothesis import settings

from boincwrap_tools.pack.layers import writer
from support.tasks import Workshop, processes_in

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault(writer.LEVEL_VARIABLE, "1")


def pytest_collection_modifyitems(items):
    """Keep the cores busy to the end.

    The longest tests come first. The launcher's, which mostly wait, are spread among those that
    compute, and the shortest come last.
    """
    stages = {"windows": 0, "real_client": 1, "resume": 2, "system": 3, "tools": 3, "launcher": 3}
    folders = collections.defaultdict(list)
    for item in items:
        folder = item.path.parent.name
        folders[folder if folder in stages and "unit" not in item.path.parts else ""].append(item)
    places = {
        item: (stages.get(folder, len(stages)), number / len(members))
        for folder, members in folders.items()
        for number, item in enumerate(members)
    }
    items.sort(key=places.get)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through every test and module again


@pytest.fixture(scope="session")
def shared_project(tmp_path_factory):
    """One project folder for many tasks, so that each environment is unpacked once."""
    return tmp_path_factory.mktemp("project")


@pytest.fixture
def workshop(tmp_path, shared_project, tmp_path_factory):
    """Makes apps and tasks. Whatever a test does, no process of theirs may be left after it."""
    made = Workshop(tmp_path, shared_project)
    if "PYTEST_XDIST_WORKER" in os.environ:
        made.large_projects = tmp_path_factory.getbasetemp().parent / "projects"
    else:
        made.large_projects = shared_project.with_name("projects")
    yield made
    made.kill_launchers()
    if sys.platform == "linux":
        assert not processes_in(tmp_path, patience=5)
    made.forget_slots()


@pytest.fixture
def small_disk(tmp_path):
    from support.system import Tmpfs

    mounted = []

    def mount(megabytes, inodes=100_000):
        mounted.append(Tmpfs(tmp_path / f"disk{len(mounted)}", megabytes, inodes))
        return mounted[-1]

    yield mount
    for each in mounted:
        each.unmount()
