"""What pruning leaves out of an environment, and what it must not."""

import pytest

from boincwrap_tools import platforms
from boincwrap_tools.pack.layers import prune, survey
from support.tasks import write_files

SITE = "lib/python3.12/site-packages"
ARCHIVE = "!<arch>\n/               0  "
SUITE = {"__init__.py": "", "helper.py": "", "test_it.py": "", "data/sample.csv": "1,2"}


@pytest.fixture
def pruned(tmp_path):
    """Makes an environment of the files, and returns the paths that are left out."""

    def left_out(files, keep=(), drop=()):
        items = survey.list_items(write_files(tmp_path, files), platforms.LINUX)
        return items.keys() - prune.prune(items, keep, drop).keys()

    return left_out


def suite(folder, **sources):
    files = SUITE | {f"{name}.py": text for name, text in sources.items()}
    return {f"{SITE}/{folder}/{name}": text for name, text in files.items()}


def test_keep_wins_over_drop_and_licences_stay(pruned):
    kept = ["share/doc/z/LICENSE", "include/wanted.h", f"{SITE}/a/small.txt"]
    dropped = ["include/x.h", "share/x", f"{SITE}/a/big.csv", f"{SITE}/a/__pycache__/x.pyc"]
    files = dict.fromkeys(kept + dropped, "")
    assert pruned(files, ["wanted.h", "*.pyc"], ["a/*.csv", "share", "*.h"]) == set(dropped)


def test_build_products_are_told_by_their_content(pruned):
    products = {
        "lib/libx.a": ARCHIVE,
        "libs/python312.lib": ARCHIVE,
        "python.pdb": "Microsoft C/C++ MSF 7.00\r\n\x1aDS",
    }
    data = {
        f"{SITE}/openmm/app/data/tip3p.pdb": "CRYST1   30.000   30.000   30.000",
        f"{SITE}/parmed/modeller/data/standard_residues.lib": '!!index array str\n "ALA"',
        f"{SITE}/a/matrix.a": "1 2 3",
        f"{SITE}/a/empty.lib": "",
        f"{SITE}/a/amber.lib/table.txt": "a folder with such a name",
        "lib/libcudadevrt.a": ARCHIVE,
    }
    assert pruned(products | data) == products.keys()


@pytest.mark.skipif(platforms.ON_WINDOWS, reason="makes a symbolic link")
def test_a_link_goes_with_its_static_library(pruned, tmp_path):
    write_files(tmp_path, {"lib/libopenblas.a": ARCHIVE})
    (tmp_path / "lib/libblas.a").symlink_to("libopenblas.a")
    assert pruned({}) == {"lib/libblas.a", "lib/libopenblas.a"}


def test_names_that_only_resemble_a_rule_stay(pruned):
    names = ["a/include/k.cl", "a/doc/x.py", "a/man/x", "a/test/test_x.py", "a/testing/x.py"]
    names += ["a/torch/test/x.py", "bin/__init__.py", "torch/bin/torch_shm_manager"]
    names += ["a/tests/__init__.py", "a/tests/kolmogorov.py", "tests/test_x.py"]
    assert not pruned({f"{SITE}/{name}": "" for name in names} | {"bin/activate_licence": ""})


def test_what_only_packagers_use_goes(pruned):
    files = ["etc/conda/test-files/a/1/run.py", "lib/libarcher.so.bak", "bin/protoc-35.1.0"]
    files += ["lib/python3.12/site-packages/torch/bin/protoc"]
    assert pruned(dict.fromkeys([*files, "bin/protocol", "bin/protoc-wrapper"], "")) == set(files)


def test_commands_that_were_installed_for_another_platform_go(pruned):
    assert pruned({"Lib/site-packages/bin/tqdm": ""}, keep=["*"]) == {"Lib/site-packages/bin/tqdm"}


@pytest.mark.parametrize(
    ("program", "can_compile"),
    [
        ("bin/x86_64-conda-linux-gnu-g++", True),
        ("Library/mingw-w64/bin/gcc.exe", True),
        (f"{SITE}/cupy/__init__.py", True),
        ("bin/clang-format", False),
        ("bin/nvcc", False),
    ],
)
def test_a_compiler_keeps_what_it_reads(pruned, program, can_compile):
    files = {"include/python3.12/Python.h": "", "lib/gcc/libgcc.a": ARCHIVE}
    assert pruned(files | {program: ""}) == (set() if can_compile else files.keys())


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("a/testing/utils.py", "from a.core.tests.helper import x"),
        ("a/core/__init__.py", "from . import tests"),
        ("a/core/x.py", "def f():\n\tfrom .tests import helper"),
        ("a/other/x.py", "if x: from ..core.tests import *"),
        ("a/x.py", "import os, a.core.tests.helper as helper"),
        ("a/x.py", "from a.core import (\r\n  b as c,  # (why)\r\n  tests,\r\n)"),
        ("a/x.py", "from a.core \\\n  import b, \\\n  tests"),
        ("a/x.py", "importlib.import_module('a.core.tests.helper')"),
        ("a/core/x.py", "importlib.import_module('.tests.helper', __package__)"),
        ("b.py", "type Later[T] = list[T]\nimport a.core.tests"),
    ],
)
def test_a_suite_stays_if_other_code_imports_from_it(pruned, module, source):
    unused = suite("a/lib/tests")
    assert pruned(suite("a/core/tests") | unused | {f"{SITE}/{module}": source}) == unused.keys()


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("a/x.py", "# import a.tests\nrun = 'the tests'"),
        ("a/conftest.py", "import a.tests"),
        ("b/x.py", "from .tests import helper"),
    ],
)
def test_a_mere_mention_keeps_no_suite(pruned, module, source):
    assert pruned(suite("a/tests") | {f"{SITE}/{module}": source}) == suite("a/tests").keys()


def test_imports_are_followed_from_suite_to_suite(pruned):
    files = suite("a/tests", helper="from . import more", more="import b.tests")
    files |= suite("b/tests", test_it="import c.tests") | suite("c/tests")
    assert pruned(files | {f"{SITE}/a/x.py": "import a.tests.helper"}) == suite("c/tests").keys()


def test_a_suite_in_keep_brings_those_that_it_imports(pruned):
    assert not pruned(suite("a/tests", helper="import b.tests") | suite("b/tests"), ["a/tests"])


@pytest.mark.parametrize("path", ["join(HERE, 'tests', 'data')", 'f"io/tests/data/{name}"'])
def test_the_data_of_a_suite_stays_if_other_code_names_its_folder(pruned, path):
    files = suite("a/io/tests")
    modules = {name for name in files if name.endswith(".py")}
    assert pruned(files | {f"{SITE}/a/io/util.py": path}) == modules


@pytest.mark.parametrize("library", ["lib/python3.12", "Lib"])
def test_pythons_own_extras_stay_if_a_package_imports_them(pruned, library):
    names = "test/support/__init__.py", "idlelib/tooltip.py", "ensurepip/__init__.py"
    files = {f"{library}/{name}": "" for name in names}
    files[f"{library}/site-packages/a.py"] = "from test import support\nimport idlelib.tooltip"
    files[f"{library}/venv/__init__.py"] = "import ensurepip"
    assert pruned(files) == {f"{library}/ensurepip/__init__.py"}
