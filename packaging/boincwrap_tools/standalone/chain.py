"""`boincwrap run --links`: rehearses a chain, with the validator's test after each link."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from boincwrap import files
from boincwrap_tools import console, text
from boincwrap_tools.compare import verdict
from boincwrap_tools.compare.own_test import Undecided
from boincwrap_tools.errors import UserError
from boincwrap_tools.result_rules import Rules
from boincwrap_tools.standalone import run as running
from boincwrap_tools.standalone.slot import Slot
from boincwrap_tools.standalone.subject import Subject

INVALID = 1


def run(
    subject: Subject,
    links: int,
    slots: Path,
    project: Path,
    settings: Mapping[str, object],
    out: Path | None,
    keep_slots: bool,
) -> int:
    """Run the links, each in a slot below `slots`, and return the command's exit code.

    A slot whose task has succeeded only says so again, so a second call resumes the chain.
    """
    rules, work = subject.rules, subject.work
    if rules is None or (links > 1 and not rules.chain):
        raise UserError("--links needs an app's folder, whose app.toml has a [chain]")
    for link in range(1, links + 1):
        with console.working(f"Laying out link {link} of {links}"):
            slot = Slot(slots / _name(link), project, subject.version, work)
        if not keep_slots:
            files.remove(slots / _name(link - 1))
        if code := running.run(slot, settings, out / _name(link) if out else None):
            return code
        outputs = slot.outputs()
        if faults := _faults(rules, outputs):
            console.messages.print(text.plain(f"Link {link} is invalid: {'; '.join(faults)}"))
            return INVALID
        if absent := sorted(rules.chain.keys() - outputs.keys()):
            console.messages.print(f"The chain ends here: link {link} wrote no {absent[0]}.")
            break
        handed_on = {target: outputs[source] for source, target in rules.chain.items()}
        work = replace(work, inputs={**work.inputs, **handed_on})
    if out:
        running.copy_outputs(slot, out)
    return 0


def _name(link: int) -> str:
    return f"link{link}"


def _faults(rules: Rules, outputs: verdict.Files) -> list[str]:
    try:
        return verdict.faults(rules, outputs)
    except Undecided as error:
        raise UserError(str(error)) from error
