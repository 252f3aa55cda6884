"""An environment, from each of its sources to its layers."""

import json
import os
import shutil
import subprocess

import pytest

from boincwrap_tools import app as app_file
from boincwrap_tools import cache
from boincwrap_tools.errors import UserError
from boincwrap_tools.pack import build, environment
from boincwrap_tools.pack.layers import elf
from boincwrap_tools.pack.version import code
from support import prefixes
from support.channels import write_wheel
from support.tasks import PYTHON, write_app, write_files

RELOCATED = """
import os, ssl, subprocess, sys, sysconfig
assert ssl.get_default_verify_paths().openssl_cafile == sys.prefix + "/ssl/cert.pem"
assert sysconfig.get_config_var("BINDIR") == sys.prefix + "/bin"
subprocess.run(["pydoc3", "len"], check=True)
names = "SET", "STATE", "OMP_NUM_THREADS"
open("out", "w").write(" ".join(os.environ.get(name, "-") for name in names))
"""

LOCAL_PACKAGE = {
    "tool/pyproject.toml": """
        [project]
        name = "tool"
        version = "1"
        dependencies = ["six"]
        scripts = {my-tool = "tool:main"}
    """,
    "tool/src/tool/__init__.py": "import six\ndef main():\n    open('out', 'w').write('first')\n",
    "tool/src/tool/tests/__init__.py": "",
}

WITH_LOCAL = PYTHON + "  - pip:\n      - -e ./tool\n"
# For tests of what is installed, which need not spend time on layers that they never run.
NOTHING_SHIPPED = {"file": "environment.yml", "drop": ["*"]}
# What the script above does not need. Compressing it would take most of each test's time.
BULK = """
    *.a *.pyc include/* share/* man/* */site-packages/* */config-* */test/* */idlelib/*
    */ensurepip/* */lib2to3/* */tkinter/* */lib-dynload/_test* */lib-dynload/_codecs*
    lib/libpython* lib/*tcl* lib/*tk* lib/*sqlite* bin/*sqlite* lib/libicu* lib/icu/*
    lib/libstdc++* lib/libgomp* lib/*curses* lib/libzstd* lib/*san.* bin/openssl bin/*zstd*
    bin/*-ld lib/libitm* lib/libquadmath* */lib-dynload/_decimal*
""".split()


def layer_names(folder):
    """Those of the environment and of the code. The launcher, which has none, is not built."""
    app = app_file.load(folder)
    built = environment.build(app)
    own = code.build(app, code.list_files(app))
    return {layer.name for layer in (*built.layers, built.site, *own.layers)}


def test_a_local_package_and_its_console_script(workshop):
    task = workshop.task("", WITH_LOCAL, files=LOCAL_PACKAGE, app={"entrypoint": "my-tool"})
    assert task.succeed() == "first"
    source = task.app / "tool/src/tool/__init__.py"
    source.write_text(source.read_text().replace("first", "again"))
    assert workshop.task_of(task.app).succeed() == "again"
    assert sorted(os.listdir(task.app / "tool")) == ["pyproject.toml", "src"]


def test_a_script_with_a_header_is_a_whole_app(workshop):
    header = (
        '# /// script\n# requires-python = "==3.12.*"\n# dependencies = ["six==1.15.0"]\n# ///\n'
    )
    script = "import six, sys\nopen('out', 'w').write(f'{sys.version_info[1]} {six.__version__}')"
    task = workshop.task(
        files={"own.py": header + script},
        app={"entrypoint": "own.py"},
        environment={"file": "own.py"},
    )
    assert task.succeed() == "12 1.15.0"


def test_the_lock_holds_packages_even_when_another_is_added(tmp_path):
    def locked(packages):
        app = write_app(tmp_path, packages=PYTHON + packages, environment=NOTHING_SHIPPED)
        environment.build(app_file.load(app))
        found = json.loads((app / "app.lock").read_text())["environments"][
            "environment.yml linux-64"
        ]
        return [name for name in found["conda"] if "/idna-" in name], found["pip"]

    before = locked("  - idna<3.10\n  - pip:\n      - six<1.16\n")
    assert len(before[0]) == 1
    assert before[1] == {"six": "1.15.0"}
    after = locked("  - idna\n  - pip:\n      - six<1.16\n      - mdurl==0.1.2\n")
    assert after == (before[0], before[1] | {"mdurl": "0.1.2"})
    assert "://" not in (tmp_path / "app.lock").read_text()


def write_torch_wheel(folder, version, cuda):
    write_wheel(
        folder, "torch", version, files={"torch/version.py": f"cuda: str | None = {cuda!r}\n"}
    )


def test_a_cpu_build_is_kept_out_by_the_lock_and_else_warned_of(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))

    def warns(name, drop=("*",)):
        packages = PYTHON + "  - pip:\n      - torch==0.0.1\n"
        source = NOTHING_SHIPPED | {"keep": ["torch"], "drop": list(drop)}
        target = {"cuda": {"gpu": {"memory_mb": 1}}}
        app = write_app(tmp_path / name, "", packages, environment=source, target=target)
        build.build(app_file.load(app), prove=False)
        return "its torch is a CPU build" in " ".join(capfd.readouterr().err.split())

    write_torch_wheel(tmp_path, "0.0.1", "13.0")
    assert not warns("locked")
    write_torch_wheel(tmp_path, "0.0.1+cpu", None)
    assert not warns("locked", drop=["*", "more"])  # so that it is installed anew
    assert warns("unlocked")


def test_the_same_packages_give_the_same_bytes_from_any_folder(tmp_path, use_empty_cache):
    first = write_app(tmp_path / "first", packages=WITH_LOCAL, files=LOCAL_PACKAGE)
    names = layer_names(first)
    use_empty_cache()
    assert layer_names(shutil.copytree(first, tmp_path / "sécond one")) == names


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    made = prefixes.installed(tmp_path_factory.mktemp("conda") / "env", "python=3.12")
    script = 'export SET="${CONDA_PREFIX:+active}" OMP_NUM_THREADS=64\n'
    return write_files(
        made,
        {
            "etc/conda/activate.d/a.sh": script,
            "conda-meta/state": '{"env_vars": {"STATE": "kept"}}',
        },
    )


@pytest.mark.xdist_group("prefix")
def test_from_an_installed_prefix(workshop, prefix):
    assert (
        workshop.task(RELOCATED, environment={"prefix": str(prefix)}).succeed(variables={})
        == "active kept 1"
    )


@pytest.mark.xdist_group("prefix")
@pytest.mark.parametrize("kind", ["tar.gz", "tar.bz2", "tar.xz", "tar.zst", "zip"])
def test_from_a_conda_pack_archive(workshop, prefix, kind):
    options = ["--compress-level=1", "-j2", *(f"--exclude={each}" for each in BULK)]
    if kind == "zip":
        options.append("--zip-symlinks")
    archive = prefixes.conda_packed(prefix, workshop.folder / f"env.{kind}", *options)
    source = {"archive": str(archive), "sha256": cache.file_digest(archive)}
    assert workshop.task(RELOCATED, environment=source).succeed(variables={}).split()[::2] == [
        "active",
        "1",
    ]
    with pytest.raises(UserError, match="sha256 is not that of"):
        workshop.task(environment=source | {"sha256": "0" * 64})


def test_a_stripped_binary_is_smaller_and_still_works(tmp_path):
    python = prefixes.unrelocated("python=3.9", "pytest") / "bin/python"
    stripped = tmp_path / "python"
    stripped.write_bytes(elf.without_symbols(python))
    stripped.chmod(0o755)
    assert stripped.stat().st_size < python.stat().st_size / 2
    assert elf.needs(stripped) == elf.needs(python) != elf.Needs()
    home = {"PYTHONHOME": str(python.parents[1])}
    assert subprocess.check_output([stripped, "-c", "print(6 * 7)"], env=home) == b"42\n"
    stripped.write_bytes(python.read_bytes() + b"a payload")
    assert elf.without_symbols(stripped) is None
