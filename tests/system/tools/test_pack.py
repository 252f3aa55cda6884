"""What `pack` writes, and what it refuses."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from xml.etree import ElementTree

import pytest
import zstandard

from boincwrap_tools import app as app_file
from boincwrap_tools import app_version, cache, settings
from boincwrap_tools.pack import build
from support import scripts, system
from support.tasks import PYTHON, ROOT, write_app, write_files


@pytest.fixture
def pack(boincwrap):
    def succeed(app, out, *options):
        result = boincwrap("pack", app, "--out", out, *options)
        assert result.returncode == 0, result.stderr
        return result

    return succeed


def test_what_the_server_gets(pack, tmp_path):
    inputs = ["a", {"name": "b", "sticky": True}]
    outputs = [
        {"name": "out", "max_bytes": 99},
        {"name": "log", "optional": True, "compare": False},
    ]
    app = write_app(
        tmp_path / "app é",
        scripts.QUICK,
        app={"inputs": inputs, "outputs": outputs, "exclude": ["judge"]},
        run={"threads": 3},
        resources={"memory_mb": 100},
        replication={"quorum": 2},
        validate={"function": "judge.score:check"},
        files={"judge/score.py": "def check(folder): pass", "judge/notes.txt": ""},
    )
    out = write_files(
        tmp_path / "out",
        {
            "plan_class_spec.xml": "<plan_classes><!-- ours -->"
            "<plan_class><name>old</name></plan_class></plan_classes>"
        },
    )
    report = pack(app, out).stdout
    assert re.search(r"python +[\d.]+ MB +\d+ MB", report)
    assert "need glibc 2.17" in report
    (folder,) = out.glob("apps/test/1.00/x86_64-pc-linux-gnu__mt3_glibc217")
    version = ElementTree.parse(folder / "version.xml")
    assert {each.text for each in version.iter("physical_name")} | {"version.xml"} == set(
        os.listdir(folder)
    )
    assert (len(version.findall("*/main_program")), version.findtext("api_version")) == (
        1,
        "7.20.5",
    )
    for path in set(folder.iterdir()) - {folder / "version.xml"}:
        assert re.fullmatch(rf"[\w.-]+_{cache.file_digest(path)[:16]}[a-z.]*", path.name)

    template = ElementTree.parse(out / "templates/test_1.00_in")
    assert [each.find("sticky") is not None for each in template.iter("file_info")] == [False, True]
    assert [each.text for each in template.iter("open_name")] == ["a", "b"]
    assert template.findtext("*/rsc_memory_bound") == str(100 << 20)
    assert template.findtext("*/min_quorum") == "2"
    for_server = settings.folder(out, "test", "1.00")
    assert settings.read(for_server) == settings.of(app_file.load(app))
    assert {path.name for path in for_server.rglob("*.*")} == {
        "settings.json",
        "score.py",
        "train.py",
    }
    text = (out / "templates/test_1.00_out").read_text()
    assert text.startswith(
        "<output_template>\n    <file_info>\n        <name><OUTFILE_0/></name>\n"
    )
    assert (
        text.count("<url><UPLOAD_URL/></url>"),
        text.count("<optional/>"),
        text.count(">99<"),
    ) == (2, 1, 1)
    classes = ElementTree.parse(out / "plan_class_spec.xml").getroot()
    assert [(c.findtext("name"), c.findtext("max_threads")) for c in classes] == [
        ("old", None),
        ("mt3_glibc217", "3"),
    ]
    assert "<!-- ours -->" in (out / "plan_class_spec.xml").read_text()


def test_a_new_script_is_a_small_download_and_signatures_are_kept(pack, tmp_path):
    app, out = write_app(tmp_path / "app", scripts.QUICK), tmp_path / "app/out"
    pack(app, out)
    (layer,) = out.glob("apps/test/1.00/*/python_*.tar.zst")
    layer.with_name(f"{layer.name}.sig").write_text("signed")
    assert "warning" not in pack(app, out).stderr
    assert layer.with_name(f"{layer.name}.sig").exists()
    write_app(app, scripts.QUICK + "\n", app={"version": "1.01"})
    assert re.search(r"A host that has version 1.00 must download \d\d? kB", pack(app, out).stdout)


def test_a_gpu_target_and_the_slot_location_change_the_class_and_the_bound(
    pack, tmp_path, monkeypatch
):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "")  # so that both targets have one environment
    gpu = {"memory_mb": 4000, "min_capability": 7.5, "min_driver": "525.60"}
    targets = {"cpu": {}, "gpu": {"gpu": gpu, "environment": {"location": "slot"}}}
    app, out, bounds = write_app(tmp_path / "app", target=targets), tmp_path / "out", []
    for target in ("cpu", "gpu", "cpu"):
        pack(app, out, "--target", target)
        bounds.append(
            int(ElementTree.parse(out / "templates/test_1.00_in").findtext("*/rsc_disk_bound"))
        )
    environment = build.build(app_file.load(app, "gpu"), prove=False).job.python.environment
    assert bounds[0] + environment.disk_bytes <= bounds[1] == bounds[2]
    found = {
        child.tag: child.text
        for child in ElementTree.parse(out / "plan_class_spec.xml").getroot()[1]
    }
    assert found["name"].startswith("cuda_mt4")
    assert (found["min_nvidia_compcap"], found["min_driver_version"]) == ("705", "52560")


def test_only_code_is_shipped(tmp_path):
    unwanted = [
        "samples/in",
        ".env",
        ".git/config",
        "venv/pyvenv.cfg",
        "notes/a.md",
        "x/__pycache__/a.pyc",
    ]
    app = write_app(
        tmp_path,
        files=dict.fromkeys([*unwanted, "x/a.py", "big/d"], ""),
        app={"exclude": ["*.md"], "data": ["big"]},
    )
    found = {}
    for layer in build.build(app_file.load(app), prove=False).job.python.code.layers:
        with (
            zstandard.open(cache.file(layer.name)) as stream,
            tarfile.open(fileobj=stream, mode="r|") as tar,
        ):
            found[layer.name.partition("_")[0]] = tar.getnames()
    code = ["app/notes", "app/train.py", "app/x/a.py"]  # a script may write into the emptied folder
    assert found == {"test-code": code, "test-data-big": ["app/big/d"]}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"script": "import helper", "files": {"helper.py": "from nope import x"}},
            "helper.py imports nope.x",
        ),
        ({"script": "def ("}, "train.py does not compile"),
        ({"script": "import test.support"}, "test was pruned, so list it in environment.keep"),
        ({"app": {"entrypoint": "trian.py"}}, "there is no file trian.py"),
        ({"app": {"entrypoint": "-m nope"}}, "imports nope"),
        ({"app": {"entrypoint": "run.py", "inputs": ["run.py"]}}, "allow_unsigned_code"),
        ({"app": {"data": ["gone"]}}, "there is no gone"),
        ({"packages": PYTHON + "  - python=3.11\n"}, "environment.yml: Cannot solve"),
        (
            {"packages": PYTHON + "  - pip:\n      - six==99\n"},
            "environment.yml: No solution .*six==99",
        ),
        ({"environment": {"archive": "train.py"}}, "not a whole tar or zip"),
        ({"environment": {"prefix": "."}}, "holds no Python"),
        ({"files": {"app.lock": '{"format": 9}'}}, "upgrade boincwrap"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_output(boincwrap, tmp_path, options, words):
    result = boincwrap("pack", write_app(tmp_path / "app", **options), "--out", tmp_path / "a/out")
    (error,) = [line for line in result.stderr.splitlines() if not line.endswith(("...", "%"))]
    assert re.match(f"error: .*{words}", error)
    assert result.returncode == 2
    assert not (tmp_path / "a").exists()


def test_a_package_that_another_platform_lacks_names_that_platform(boincwrap, tmp_path):
    app = write_app(tmp_path / "app", packages=PYTHON + "  - libnsl\n")
    result = boincwrap("pack", app, "--out", tmp_path / "out", "--platform", "windows_x86_64")
    assert re.search(r"error: .*libnsl.*for win-64; a \[target.NAME\] can", result.stderr)


def test_imports_that_the_app_is_ready_to_miss_pass(pack, tmp_path):
    script = (
        "import sys; sys.path.append('lib'); import own\ntry: import nope\nexcept ImportError: pass"
    )
    assert (
        "Wrote"
        in pack(
            write_app(tmp_path / "app", script, files={"lib/own.py": ""}), tmp_path / "out"
        ).stdout
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_packs_and_runs_outside_the_checkout(tmp_path, source):
    system.require(shutil.which("git") and (ROOT / ".git").exists(), "git and a clone")
    listed = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    copy = write_files(
        tmp_path / "copy",
        {n: (ROOT / n).read_bytes() for n in listed.splitlines() if (ROOT / n).exists()},
    )

    def run(*command, cwd=tmp_path):
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--installer=uv", copy)
        (package,) = copy.glob("dist/*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test commit -m all"):
            run("git", *command.split(), cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, "venv")
    run(sys.executable, "-m", "uv", "pip", "install", "--python", "venv", package)
    shutil.rmtree(copy)
    command = tmp_path / "venv/bin/boincwrap"
    write_app(tmp_path / "app", scripts.QUICK)
    run(command, "pack", "app", "--out", "out")
    (version,) = tmp_path.glob("out/apps/*/*/*")
    run(command, "run", version, "--out", "results", "--project-dir", "project")
    assert (tmp_path / "results/out").read_text() == "done"
    sources = {
        p.relative_to(ROOT / top)
        for top in ("wrapper", "packaging")
        for p in (ROOT / top).rglob("*.py")
    }
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    assert not [name for name in sources if not (site / name).exists()]
    run(command, "triage", "results", "--html", "report.html")  # its template is installed too
    assert "<h1>Triage</h1>" in (tmp_path / "report.html").read_text("utf-8")
    assert app_version.read(version).job().name == "test"
