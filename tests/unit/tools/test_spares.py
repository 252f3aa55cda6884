"""Which libraries are left out because nothing can load them."""

import pytest

from boincwrap_tools.pack.layers import spares
from boincwrap_tools.pack.layers.elf import Needs
from boincwrap_tools.pack.layers.items import Item

SITE = "lib/python3.12/site-packages"
MODULE = f"{SITE}/tool/_core.so"


@pytest.fixture
def find(tmp_path):
    """A binary is given as the libraries that it links to, and its constants are in `texts`."""

    def of(binaries, texts={}, links={}, keep=()):  # noqa: B006
        items = {path: Item(path, link=link) for path, link in links.items()}
        for number, path in enumerate(binaries | texts):
            items[path] = Item(path, tmp_path / str(number))
            symbols = "\0libsymbols" if path in binaries else ""
            items[path].source.write_text(texts.get(path, "") + symbols)
        needs = {
            path: Needs(tuple(names), constants=((0, len(texts.get(path, ""))),))
            for path, names in binaries.items()
        }
        return spares.find(items, needs, keep.__contains__)

    return of


def test_links_are_followed_from_modules_and_programs(find):
    binaries = {
        MODULE: ["liba.so.1"],
        "bin/program": ["libc.so"],
        "lib/liba.so.1.2": ["libb.so"],
        "lib/libb.so": [],
        "lib/libc.so": [],
        "lib/libd.so.1": ["libe.so"],
        "lib/libe.so": ["libd.so"],
    }
    links = {"lib/liba.so.1": "liba.so.1.2", "lib/libd.so": "libd.so.1"}
    assert find(binaries, links=links) == {"lib/libd.so.1", "lib/libd.so", "lib/libe.so"}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (f"{SITE}/tool/load.py", "find_library('zbar')"),
        (f"{SITE}/tool/load.py", 'CDLL(f"libzbar{suffix}")'),
        ("etc/conda/activate.d/z.sh", "export LD_PRELOAD=$CONDA_PREFIX/lib/libzbar.so"),
        (MODULE, "\0libzbar_%s.so\0"),
        (MODULE, "\0zbar\0"),
    ],
)
def test_a_name_keeps_its_whole_family_and_what_that_names(find, path, text):
    binaries = {MODULE: [], "lib/libzbar_ops.so.9": [], "lib/libinner.so": [], "lib/libx.so": []}
    texts = {path: text, "lib/libzbar_ops.so.9": "libinner.so"}
    assert find(binaries, texts) == {"lib/libx.so"}


def test_a_family_stays_together(find):
    folder = f"{SITE}/nvidia/cu13/lib"
    names = "libcudnn.so.9", "libcudnn_ops.so.9", "libcudnnMg.so"
    binaries = {MODULE: ["libcudnn.so.9"]} | {f"{folder}/{name}": [] for name in names}
    assert find(binaries) == {f"{folder}/libcudnnMg.so"}


def test_another_build_of_a_library_stays_only_for_its_own_name(find):
    others = {"lib/libnvrtc.alt.so.13", "lib/libnvrtc-builtins.alt.so.13.0"}
    binaries = {path: [] for path in (*others, "lib/libnvrtc.so.13", "lib/libnvrtc-builtins.so")}
    assert find(binaries | {MODULE: ["libnvrtc.so.13"]}) == others
    assert not find(binaries | {MODULE: ["libnvrtc.so.13", "libnvrtc.alt.so.13"]})
    assert not find(binaries, {f"{SITE}/tool/load.py": "CDLL('libnvrtc.alt.so.13')"})


def test_prose_lists_of_files_and_symbols_name_nothing(find):
    texts = {
        f"{SITE}/tool/a.py": "# as zbar does, or 'zbarcam'",
        f"{SITE}/tool-1.dist-info/RECORD": "libzbar.so",
    }
    binaries = {MODULE: [], "lib/libzbar.so": [], "lib/libsymbols.so": []}
    assert find(binaries, texts) == {"lib/libzbar.so", "lib/libsymbols.so"}


def test_plugins_kept_files_and_a_compilers_libraries_stay(find):
    binaries = {"lib/plugins/libp.so": [], f"{SITE}/tool/libq.so": [], "lib/libr.so": []}
    assert find(binaries) == {"lib/libr.so"}
    assert not find(binaries, keep=["lib/libr.so"])
    assert not find(binaries | {"bin/gcc": []})


@pytest.mark.parametrize(
    ("code", "value", "expected"),
    [
        (b"import torch; x.sort()", "1", False),
        (b"from ctypes import CDLL", "", True),
        (b"\x7fELF", "", True),
        (b"", "{env}/lib/libjemalloc.so.2", True),
    ],
)
def test_an_app_that_may_load_one_gets_them(tmp_path, code, value, expected):
    (tmp_path / "file").write_bytes(code)
    assert spares.may_load([tmp_path, tmp_path / "file"], [value, 3]) == expected
