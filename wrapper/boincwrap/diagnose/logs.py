"""Evidence from a program's output alone, for processes that could not report for themselves."""

import re
from dataclasses import replace

from boinctask._wire import Error
from boincwrap.diagnose import printed, reshaping, statuses, symptoms, tracebacks
from boincwrap.diagnose.evidence import Evidence, Incident
from boincwrap.diagnose.printed import Chain

_FINAL_LINES = 40  # a traceback with more than this after it needs a sign that it was the end
_LAST_WORDS = 5
_HEAD_LINES = 3
_STEADY_WORK = 5  # lines of progress
_UNCAUGHT = (None, 1, 1 << 8)  # Python's status then, also as a raw wait status

_PROGRESS = re.compile(
    r"(?i)\b(?:epoch|step|iter|iteration|update|episode|batch|generation|frame|sample|round|cycle"
    r"|loss|reward|progress|(?:process|work|comput|train|simulat)(?:ed|ing)(?: \w{1,20})?)"
    r"[ :=#\[]{1,4}\d|\d%|\bit/s"
)
_GOING_ON = re.compile(
    r"(?i)\b(?:retry|trying|falling back|fall ?back|continuing|carrying on|skipping|ignoring"
    r"|recovered|resuming)"
)
_WINDING_DOWN = re.compile(
    r"(?i)\b(?:wandb:|clos(?:ed|ing)|stopp(?:ed|ing)|shut|terminat|clean|exit|flush|releas|destroy"
    r"|kill|cancel|abort|leak|upload|sync)"
)
_CRASHES = {
    "segmentation fault": statuses.SIGSEGV,
    "access violation": statuses.SIGSEGV,
    "stack overflow": statuses.SIGSEGV,
    "illegal instruction": statuses.SIGILL,
    "code 0xc000001d": statuses.SIGILL,
    "bus error": statuses.SIGBUS,
    "floating point exception": statuses.SIGFPE,
    "floating-point exception": statuses.SIGFPE,
    "aborted": statuses.SIGABRT,
    "killed": statuses.SIGKILL,
}
_CRASH = f"({'|'.join(_CRASHES)})"
_DUMPED_CRASH = re.compile(rf"(?i)fatal (?:python error|exception): {_CRASH}")
_SHELLS_CRASH = re.compile(rf"(?i)(?:^|line \d+: +\d+ ){_CRASH}(?:$| +\(core dumped\)|  )")
# Times, ranks and levels may stand before an exception's line, but no words of a sentence.
# Not possessive: Python 3.11.2, which Debian 12 has, would keep part of the repeat that failed.
_BARE_PREFIX = re.compile(r"(?:\[[^\]]{0,80}\]|[\W\d]|[A-Z]+(?![A-Za-z]))*")


def complete(evidence: Evidence) -> Evidence:
    """Fill in what the printed tracebacks and faulthandler's dumps tell."""
    main = evidence.main
    lines, parsed = reshaping.restore(evidence.output)
    chains = [each for each in parsed.chains if not each.is_ignored]
    has_exited = evidence.hung_since is None and main.status != 0
    may_have_raised = has_exited and not statuses.fatal(main.status)
    said = lines
    if may_have_raised:
        chains = chains or _cut_off(lines, main.status)
        if last := _fatal_chain(chains, lines, main.status):
            main = replace(main, chain=tuple(last.errors))
            chains = _of_workers(chains, last, main)
        elif chains:
            said = lines[chains[-1].end :]
            chains = [each for each in chains if not each.is_rank]
    if has_exited and main.status is None and not main.chain:
        main = replace(main, status=_crash(said))
    others = (_incident(each, main) for each in chains if each.owner)
    return replace(
        evidence,
        main=main,
        others=(*evidence.others, *others),
        stacks=evidence.stacks or "\n".join(lines),
        last_words="\n".join(said),
    )


def _fatal_chain(chains: list[Chain], lines: list[str], status: int | None) -> Chain | None:
    """Find the exception that ended the program: its main thread's last, or else another's."""
    of_main_thread = [each for each in chains if not each.owner]
    for chain in (*of_main_thread[-1:], *chains[-1:]):
        if not _was_survived(chain, lines[chain.end :], status):
            return chain
    return None


def _was_survived(chain: Chain, tail: list[str], status: int | None) -> bool:
    """Judge by the lines after an exception whether the program got past it."""
    looks_uncaught = status in _UNCAUGHT and _is_uncaught(chain)
    other = [line for line in tail if not _WINDING_DOWN.search(line)]
    work = sum(1 for line in other if _PROGRESS.search(line))
    if work and any(_GOING_ON.search(line) for line in other):
        return True
    if len(tail) <= _FINAL_LINES:
        has_died = looks_uncaught or (chain.owner and not chain.is_rank)
        return work >= _STEADY_WORK and not has_died
    if work >= _STEADY_WORK or _crash(tail):
        return True
    return not looks_uncaught and len(other) > len(tail) / 2


def _cut_off(lines: list[str], status: int | None) -> list[Chain]:
    """Find an exception that has lost all of its traceback, at the start or the end of a log."""
    last_words = max(0, len(lines) - _LAST_WORDS)
    # With a status, the diagnosis reads the last words itself.
    numbers = [*range(min(_HEAD_LINES, last_words))]
    if status is None:
        numbers += range(max(0, len(lines) - _FINAL_LINES), len(lines))
    for number in reversed(numbers):
        if error := _bare_error(lines[number : number + _LAST_WORDS]):
            return [Chain("", errors=[error], end=number + 1, is_cut=number < _HEAD_LINES)]
    return []


def _bare_error(lines: list[str]) -> Error | None:
    prefix = _BARE_PREFIX.match(lines[0])
    error = printed.usual_error(lines[0][prefix.end() if prefix else 0 :])
    if error is None or _GOING_ON.search(error.message):
        return None
    return error._replace(message="\n".join([error.message, *lines[1:]]))


def _of_workers(chains: list[Chain], fatal: Chain, main: Incident) -> list[Chain]:
    """Keep each worker's last exception. Under torchrun, ranks may print theirs with no name."""
    under_torchrun = symptoms.RANK_FAILED(fatal.errors[0], main.conditions)
    last: dict[object, Chain] = {}
    for chain in chains:
        if chain.owner and chain.owner != fatal.owner:
            last[chain.owner] = chain
        elif under_torchrun and chain is not fatal and _is_uncaught(chain):
            last[chain.end] = replace(chain, owner="a rank")
    return list(last.values())


def _is_uncaught(chain: Chain) -> bool:
    """Tell whether a traceback may start at the top of the script, and not at a handler."""
    return chain.is_cut or tracebacks.entry_script(chain.errors[0].frames) is not None


def _crash(lines: list[str]) -> int | None:
    """Read the signal that faulthandler reported, or that a shell did in the last lines."""
    dumped = [found for line in lines if (found := _DUMPED_CRASH.search(line))]
    told = [found for line in lines[-_LAST_WORDS:] if (found := _SHELLS_CRASH.search(line))]
    reports = dumped or told
    return _CRASHES.get(reports[-1][1].lower()) if reports else None


def _incident(chain: Chain, main: Incident) -> Incident:
    return replace(main, name=chain.owner, chain=tuple(chain.errors), status=None, oom_killed=False)
