"""The validator daemon: it runs BOINC's `script_validator`, and answers its questions.

BOINC's program keeps the quorum and grants the credit. But it has no answer for "I cannot tell":
a script that fails condemns the result, and "try later" counts as a disagreement. It writes
nothing of a result before it has its answers, though. So where we have no verdict, we end it
unanswered, take that work unit off its list for a while, and start it again.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from boincwrap import files
from boincwrap_tools import cache
from boincwrap_tools.compare import verdict
from boincwrap_tools.errors import UserError
from boincwrap_tools.result_rules import Rules
from boincwrap_tools.server import daemon, notes, rows
from boincwrap_tools.server.daemon import Daemon, log
from boincwrap_tools.server.database import Row
from boincwrap_tools.server.project import ServerError

CHECK, COMPARE = "boincwrap_check", "boincwrap_compare"

# It has the validator's stdin and stdout, which are our pipes. It runs no Python, since an exit
# status that was not meant would be a verdict.
_SCRIPT = b"""#!/bin/sh
# Passes a question of script_validator's on to boincwrap's validator, which has written this file.
trap '' HUP INT PIPE TERM
echo "${0##*/} $*" && read -r status && exit "$status"
kill -KILL 0
"""
_OUTPUT_PATH = re.compile(r"/([^/\s]+)_r\d+_\d+(?!\S)")  # holds its result's name
_YES, _NO = b"0\n", b"1\n"


def serve(this: Daemon) -> None:
    for name in CHECK, COMPARE:
        _install(this.project.folder / "bin" / name)
    while not this.must_stop:
        with _script_validator(this) as boinc:
            _answer_until_a_fault(this, boinc)


def _install(path: Path) -> None:
    if not (os.access(path, os.X_OK) and path.read_bytes() == _SCRIPT):
        partial = path.with_suffix(f".{os.getpid()}")  # another app's validator may do the same
        with files.replacing(path, partial) as file:
            file.write(_SCRIPT)
            partial.chmod(0o755)


@contextlib.contextmanager
def _script_validator(this: Daemon) -> Iterator[subprocess.Popen[bytes]]:
    """Run BOINC's program. Once our pipes close, its next question kills its process group."""
    tools = this.project.folder / "bin"
    scripts = ["--init_script", CHECK, "--compare_script", COMPARE]
    with subprocess.Popen(
        [tools / "script_validator", "--app", this.app, *scripts],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=tools,  # it looks for the scripts in ../bin
        env=os.environ | {"BOINC_PROJECT_DIR": str(this.project.folder)},
        start_new_session=True,
    ) as boinc:
        try:
            yield boinc
        finally:
            boinc.send_signal(signal.SIGHUP)  # as `bin/stop` does, so that it finishes any writing


def _answer_until_a_fault(this: Daemon, boinc: subprocess.Popen[bytes]) -> None:
    assert boinc.stdin
    assert boinc.stdout
    next_release = time.monotonic() + daemon.PAUSE_SECONDS
    while not this.must_stop:
        if time.monotonic() >= next_release:
            _release(this)
            next_release = time.monotonic() + daemon.PAUSE_SECONDS
        if not this.pause(boinc.stdout):
            continue
        line = boinc.stdout.readline().decode(errors="replace")
        if not line and not this.must_stop:
            raise ServerError(f"bin/script_validator has exited, with status {boinc.wait()}")
        question, _, paths = line.partition(" ")
        if question not in (CHECK, COMPARE):
            continue
        if (is_yes := _answer(this, question, paths)) is None:
            return
        boinc.stdin.write(_YES if is_yes else _NO)


def _answer(this: Daemon, question: str, paths: str) -> bool | None:
    """Judge the results that these paths belong to, or hold their work unit back and give None."""
    if not paths.strip():  # an app may have no outputs
        return True
    results = [_result(this, name) for name in dict.fromkeys(_OUTPUT_PATH.findall(paths))]
    if not results:
        raise ServerError(f"bin/script_validator asks about files of no result: {paths}")
    try:
        return _judge(this, question, results)
    except Exception as error:
        workunit = results[0]["workunitid"]
        this.hold_back(notes.UNVALIDATED, workunit, results[0]["workunit"], error)
        this.database.execute("update workunit set need_validate = 0 where id = %s", workunit)
        return None


def _release(this: Daemon) -> None:
    """Put the work units that have been held back for long enough on BOINC's list again."""
    for workunit, is_due in this.holds(notes.UNVALIDATED).items():
        if is_due:
            this.database.execute(
                "update workunit set need_validate = 1 where id = %s and error_mask = 0", workunit
            )
            notes.remove(this.database, notes.UNVALIDATED, workunit)


def _result(this: Daemon, name: str) -> Row:
    found = this.database.row(
        """select result.id, result.name, xml_doc_in, workunitid, workunit.name as workunit,
            workunit.app_version_num, result.id = canonical_resultid as is_canonical
        from result join workunit on workunit.id = workunitid where result.name = %s""",
        name,
    )
    if found is None:
        raise ServerError(f"bin/script_validator asks about {name}, which is no result")
    return found


def _judge(this: Daemon, question: str, results: list[Row]) -> bool:
    project = this.project
    if not any(project.upload_dir.iterdir()):
        raise ServerError(f"{project.upload_dir} is empty; is its disk mounted?")
    chosen = rows.settings_of(project, this.app, results[0]["app_version_num"])
    code = project.code(this.app, chosen.version)
    rules = Rules(chosen.outputs, chosen.chain, chosen.validate_function, code)
    declared = rows.outputs(project, results[0])
    if lacking := {each.name for each in rules.outputs} - declared.keys():
        raise UserError(f"its template lacks {min(lacking)}, an output of version {chosen.version}")
    if question == CHECK:
        # BOINC would blame a late result for whatever is wrong with the canonical one.
        return results[0]["is_canonical"] or _is_valid(this, rules, results[0])
    if len(results) != 2:
        raise UserError("the app has more outputs than script_validator's command line can hold")
    found = verdict.agreement(rules, *(_validated_outputs(this, each) for each in results))
    for result in results if found.count else ():
        _object(this, result, str(found.differences[0]))
    return not found.count


def _is_valid(this: Daemon, rules: Rules, result: Row) -> bool:
    outputs = {k: path for k, path in rows.outputs(this.project, result).items() if path.is_file()}
    digests = json.dumps({name: cache.file_digest(path) for name, path in outputs.items()})
    if faults := verdict.faults(rules, outputs):
        _object(this, result, "; ".join(faults))
        return False
    notes.write(this.database, notes.DIGESTS, result["id"], result["workunitid"], digests)
    return True


def _validated_outputs(this: Daemon, result: Row) -> dict[str, Path]:
    """The outputs that a result had at its check. One that has gone since is the server's fault."""
    paths = rows.outputs(this.project, result)
    if (checked := notes.digests(this.database, result["id"])) is None:
        return paths
    return {name: paths[name].resolve(strict=True) for name in checked}


def _object(this: Daemon, result: Row, objection: str) -> None:
    log.info("%s: %a", result["name"], objection)
    this.note(notes.OBJECTION, result["id"], result["workunitid"], objection)


if __name__ == "__main__":
    daemon.main(serve)
