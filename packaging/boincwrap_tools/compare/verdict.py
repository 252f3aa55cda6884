"""Is one result valid, and do two agree? This is the validator's core, and needs no server.

A result is given as the paths of its outputs, by logical name. A path may lead to no file.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

from boincwrap_tools.app import Output
from boincwrap_tools.compare import formats, own_test
from boincwrap_tools.compare.condition import examine
from boincwrap_tools.compare.differences import Comparison, Difference, compare
from boincwrap_tools.compare.numbers import Tolerance
from boincwrap_tools.result_rules import Rules

Files = Mapping[str, Path]


def faults(rules: Rules, files: Files) -> list[str]:
    """Say why a result is not valid. The list is empty if it is.

    Whatever this raises, such as `own_test.Undecided` or an OSError, is not the result's fault.
    """
    present = _present(rules, files)
    found: list[str] = []
    for output in rules.outputs:
        if output.name in present:
            found += _faults_of(output, present[output.name], output.name in rules.chain)
        elif not output.optional:
            found.append(f"{output.name} is missing")
    if found or not rules.function:
        return found
    objection = own_test.objection(rules.function, rules.code, present)
    return [f"{rules.function} refuses it: {objection}"] if objection else []


def agreement(rules: Rules, first: Files, second: Files) -> Comparison:
    """Compare two results, each output within its own tolerances."""
    ours, theirs = _present(rules, first), _present(rules, second)
    parts = []
    for output in rules.outputs:
        name = output.name
        if output.compare and name in ours and name in theirs:
            tolerance = Tolerance(output.rtol, output.atol)
            parts.append(compare(ours[name], theirs[name], name, tolerance))
        elif output.compare and (name in ours or name in theirs):
            which = "first" if name in ours else "second"
            parts.append(Comparison((Difference(name, f"only the {which} has it"),), 1))
    return Comparison(
        tuple(difference for part in parts for difference in part.differences),
        sum(part.count for part in parts),
        all(part.is_identical for part in parts),
    )


def _present(rules: Rules, files: Files) -> dict[str, Path]:
    names = (output.name for output in rules.outputs)
    return {name: files[name] for name in names if name in files and files[name].is_file()}


def _faults_of(output: Output, path: Path, is_chained: bool) -> Iterator[str]:
    name, size = output.name, path.stat().st_size
    if size > output.max_bytes:  # a new BOINC project accepts an upload of any size
        yield f"{name} has {size} bytes, and its max_bytes is {output.max_bytes:.0f}"
        return
    if not output.compare:
        return
    if not size and formats.is_promised(name):
        yield f"{name} cannot be read: it has no bytes"
    condition = examine(path, name)
    if condition.unreadable:
        yield f"{name} cannot be read: {condition.unreadable}"
    if condition.nan:
        yield f"{condition.nan} is NaN"
    if is_chained and condition.has_pickle:
        yield (
            f"{name} holds a pickle, which could run code on the next link's host; "
            "chain through safetensors, .npy or JSON"
        )
