"""`check` on real environments. The launcher tier has its verdicts on faulty scripts."""

import json

from support import scripts
from support.tasks import copy_reference_app
from support.web import serving

NEEDS_THE_NETWORK = """
import urllib.request, boinctask
urllib.request.urlopen("{url}")
for step in boinctask.steps(5):
    pass
open("out", "w").write("done")
"""


def test_the_reference_app_passes_everything(boincwrap, tmp_path):
    app = copy_reference_app(tmp_path / "app", scripts.NO_COLLECTOR)
    (app / "samples/config.json").write_text('{"total_steps": 6000}')
    before = (app / "app.toml").read_text()
    result = boincwrap("check", app, "--json")
    report = json.loads(result.stdout)
    assert [each for each in report["checks"] if each["status"] != "pass"] == []
    assert (result.returncode, report["passed"], len(report["checks"])) == (0, True, 17)
    assert report["suggested"]["memory_mb"] > report["measured"]["memory_bytes"] / 2**20 > 200
    assert (app / "app.toml").read_text() == before


def test_needing_the_network_fails_only_the_bare_host(boincwrap, workshop):
    with serving(lambda _: (200, {}, b"")) as url:
        result = boincwrap("check", workshop.app(NEEDS_THE_NETWORK.format(url=url)))
    assert result.returncode == 1
    assert [
        line.split("  ")[0].strip() for line in result.stdout.splitlines() if " fail " in line
    ] == ["bare host"]
    assert "[resources]" in result.stdout
