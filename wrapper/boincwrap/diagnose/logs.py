"""Evidence from a program's output alone, for processes that could not report for themselves."""

from dataclasses import replace

from boincwrap.diagnose import statuses, tracebacks
from boincwrap.diagnose.evidence import Evidence, Incident

_FINAL_LINES = 40  # a traceback with more than this after it was one that the program survived


def complete(evidence: Evidence) -> Evidence:
    """Fill in what the printed tracebacks and faulthandler's dumps tell."""
    main, output = evidence.main, evidence.output
    printed = tracebacks.parse(output)
    final = [each for each in printed if each.end >= len(output.splitlines()) - _FINAL_LINES]
    unowned = [each for each in final if not each.owner]
    survived = statuses.fatal(main.status) or evidence.hung_since is not None or main.status == 0
    if unowned and not survived:
        main = replace(main, chain=tuple(unowned[-1].chain))
    others = [
        Incident(
            each.owner, tuple(each.chain), None, False, main.conditions, main.time, main.fraction
        )
        for each in printed
        if each.owner
    ]
    if final and not main.chain and not survived:
        main = replace(main, chain=others.pop().chain)  # a thread's exception is the last word
    return replace(
        evidence, main=main, others=(*evidence.others, *others), stacks=evidence.stacks or output
    )
