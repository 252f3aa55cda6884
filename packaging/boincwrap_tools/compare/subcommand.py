"""`boincwrap compare`: gives the validator's verdict on folders of outputs."""

import traceback
from collections.abc import Sequence
from pathlib import Path

from boincwrap.diagnose.summary import counted
from boincwrap_tools import text
from boincwrap_tools.compare import verdict
from boincwrap_tools.compare.own_test import Undecided
from boincwrap_tools.errors import UserError
from boincwrap_tools.result_rules import Rules


def judge(rules: Rules, folders: Sequence[Path]) -> bool:
    """Print the verdict on one or two folders. Return whether they are valid, and agree."""
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder")
    results = [{each.name: folder / each.name for each in rules.outputs} for folder in folders]
    try:
        objections = [
            f"invalid: {folder}: {fault}"
            for folder, files in zip(folders, results, strict=True)
            for fault in verdict.faults(rules, files)
        ]
        if not objections and len(results) > 1:
            objections = _differences(rules, *results)
    except Exception as error:  # Python would exit with 1, which says that the result is bad
        if not isinstance(error, Undecided | OSError):
            traceback.print_exc()
        raise UserError(f"there is no verdict: {text.plain(str(error))}") from error
    approval = "valid" if len(results) == 1 else "both are valid, and they agree"
    print(text.plain("\n".join(objections or [approval])))
    return not objections


def _differences(rules: Rules, first: verdict.Files, second: verdict.Files) -> list[str]:
    found = verdict.agreement(rules, first, second)
    lines = [f"different: {each}" for each in found.differences]
    if found.count > len(lines):
        lines.append(f"and {counted(found.count - len(lines), 'more difference')}")
    return lines
