"""Our code on the system's Python. Debian 12's 3.11.2 matches some patterns unlike later ones."""

import os
import subprocess

from support import system
from support.tasks import ROOT

PYTHON = "/usr/bin/python3"
CHECK_VERSION = "import sys; sys.exit(sys.version_info < (3, 11))"
PRINT_ERRORS = """
import sys
from boincwrap.diagnose import logs
from boincwrap.diagnose.evidence import Evidence, Incident
evidence = logs.complete(Evidence(Incident(""), output=sys.argv[1]))
print(*(error.types[0] for error in evidence.main.chain))
"""


def test_an_exception_that_starts_with_capitals_is_read_whole():
    is_usable = os.path.exists(PYTHON) and subprocess.call([PYTHON, "-c", CHECK_VERSION]) == 0
    system.require(is_usable, f"3.11 or later as {PYTHON}")
    log = "[rank1]: ERROR OSError: [Errno 28] No space left on device: 'states.bin'"
    command = [PYTHON, "-B", "-c", PRINT_ERRORS, log]
    assert subprocess.check_output(command, cwd=ROOT / "wrapper", text=True) == "OSError\n"
