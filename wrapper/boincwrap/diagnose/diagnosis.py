"""From evidence to the true cause."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from boinctask._wire import Error, Frame
from boincwrap.diagnose import fingerprint, rules, statuses, symptoms, tracebacks
from boincwrap.diagnose.causes import CAUSES, RESTART, RESTART_ONCE, Blame, Diagnosis, Response
from boincwrap.diagnose.evidence import Evidence, Incident
from boincwrap.diagnose.matching import Test, of_type, raised
from boincwrap.diagnose.rules import Rule
from boincwrap.diagnose.symptoms import IS_SYMPTOM, MAY_BE_SYMPTOM, RANK_FAILED
from boincwrap.formats.job import MB

_BURST_SECONDS = 10  # an incident longer before the next one was survived, and is no cause
_AT_ONCE_SECONDS = 2

# How many of the last lines of output may explain each ending.
_LINES_BEFORE_EXIT, _LINES_BEFORE_ABORT, _LINES_BEFORE_INTERRUPT = 5, 30, 200
_LONGEST_LINE = 4000
_COMPLAINT = r"(?i)error|exception|fail|fatal|invalid|usage:|cannot|can't|could not|must |missing"
_CARD_WARNING = r"(?m)^.*(with CUDA capability sm_|of compute capability).*(\n.*support.*)?"
# CUDA prints this for each thread of a kernel whose `assert` has failed.
_KERNEL_ASSERTION = r"(?m)block: \[[\d,]+\], thread: \[[\d,]+\] (Assertion .{1,300} failed)\.\r?$"
_IS_GROUP = raised("ExceptionGroup", "BaseExceptionGroup")
_INTERRUPTED = raised("KeyboardInterrupt", "ImportError")


def finding(
    cause: str,
    detail: str,
    kind: object = "",
    advice: str = "",
    blame: Blame | None = None,
    response: Response | None = None,
) -> Diagnosis:
    """Make a diagnosis that needs no inference. `kind` tells apart the faults of one cause."""
    usual = CAUSES[cause]
    return Diagnosis(
        usual,
        detail,
        fingerprint.of(cause, kind),
        blame or usual.blame,
        advice or usual.advice,
        response or usual.response,
    )


def diagnose(evidence: Evidence, app_errors: Mapping[str, str]) -> Diagnosis:
    """Find the cause of a failed attempt. `app_errors` maps the app's exceptions to causes."""
    reader = _Reader(evidence, app_errors)
    if evidence.main.chain:
        found = reader.of_exception()
    elif evidence.hung_since is not None:
        found = reader.of_hang(evidence.hung_since)
    elif evidence.missing_output:
        found = reader.of_missing_output()
    else:
        found = reader.of_exit()
    found = reader.of_refused_thread(found) or reader.of_failed_kernel(found) or found
    if evidence.paused and found.cause.name == "app-error":
        return reader.after_pause(found)
    return found


def host_fault(
    incident: Incident, app_errors: Mapping[str, str], output: str = ""
) -> Diagnosis | None:
    """Diagnose a thread's or worker's exception if it is the host's doing, and not the app's."""
    if not incident.chain:
        return None
    reader = _Reader(Evidence(incident, output=output), app_errors)
    found = reader.of_other(incident)
    found = reader.of_failed_kernel(found) or found
    is_hosts = (
        found.cause.name in ("disk-full", "out-of-memory", "shared-memory-full")
        or found.cause.name.startswith("gpu-")
        or found.advice == rules.DISK_ERROR.advice
    )
    return found if is_hosts else None


def of_worker(incident: Incident, stacks: str, output: str) -> Diagnosis:
    """Diagnose a worker's death by itself, whatever the script has made of it."""
    return _Reader(Evidence(incident, stacks=stacks, output=output), {}).of_other(incident)


class _Reader:
    """Weighs the evidence of one attempt."""

    def __init__(self, evidence: Evidence, app_errors: Mapping[str, str]) -> None:
        self._evidence = evidence
        self._others = _without_felled_ranks(evidence)
        mapped = (Rule(cause, of_type(name)) for name, cause in app_errors.items())
        self._rules = (*mapped, *rules.RULES)

    def of_exception(self) -> Diagnosis:
        """Diagnose the script's own exception, or the trouble that it is a symptom of."""
        main = self._evidence.main
        own = self._of_chain(main)
        symptom = _matching(IS_SYMPTOM, main)
        if suspect := symptom or _matching(MAY_BE_SYMPTOM, main):
            root = self._root() if symptom else self._recent_root() or self._recent_report()
            found = self.of_other(root) if root else None
            if found and (found.cause.name != "worker-died" or own.cause.name == "app-error"):
                return self._with_symptom(found, suspect, own)
        if symptom and own.cause.name == "app-error":
            return self._with_symptom(self._of_unseen_death(main), symptom, own)
        return own

    def of_hang(self, since: float) -> Diagnosis:
        """Diagnose a hang, which may be a wait for a worker that has died."""
        evidence = self._evidence
        quiet = f"no sign of life for {evidence.main.time - since:.0f} s{_at(evidence.main)}"
        stack = tracebacks.main_stack(evidence.stacks)
        found = finding("hang", quiet + _in(stack))
        found = replace(found, fingerprint=fingerprint.of_stack("hang", "", stack))
        root = self._root() or next(iter(self._others), None)
        if not root:
            return found
        earlier = self.of_other(root)
        just_before = (
            root.time >= since - _BURST_SECONDS and root.fraction == evidence.main.fraction
        )
        if just_before and _is_grave(root) and earlier.cause.name != "app-error":
            return replace(earlier, symptom=f"a hang: {quiet}")
        if not root.chain:
            return found
        return replace(
            found,
            detail=f"{quiet}; likely cause: {earlier.detail}",
            fingerprint=fingerprint.of("hang", earlier.fingerprint),
            traceback=earlier.traceback,
        )

    def of_missing_output(self) -> Diagnosis:
        """Diagnose a script that ended well but left an output unwritten."""
        missing = self._evidence.missing_output
        detail = f"the script ended without writing {missing}"
        if root := self._recent_root():
            return replace(self.of_other(root), symptom=detail)
        return finding("bad-output", detail, missing)

    def of_exit(self) -> Diagnosis:
        """Diagnose a script that ended badly with no exception."""
        main = self._evidence.main
        own = self.of_ending(main, is_main=True)
        if own.cause.name == "app-error" and (root := self._recent_root(_AT_ONCE_SECONDS)):
            return replace(self.of_other(root), symptom=own.detail)  # `if p.exitcode: sys.exit(1)`
        return own

    def of_ending(self, incident: Incident, is_main: bool) -> Diagnosis:
        """Diagnose a process by its status, as it has no exception to tell why it ended."""
        status, fatal = incident.status or 0, statuses.fatal(incident.status)
        kind = fatal.kind if fatal else f"status {status}"
        native = bool(fatal) and kind != statuses.KILL
        stack = tracebacks.faulting_stack(self._evidence.stacks) if native else ()
        detail = f"{incident.name} {statuses.describe(status)}{_in(stack)}{_at(incident)}"
        if kind == statuses.KILL and incident.conditions.memory is not None:
            detail += f", with {incident.conditions.memory // MB} MB of RAM free"
        if incident.oom_killed or kind == statuses.NO_MEMORY:
            return finding("out-of-memory", f"{detail}: the system was out of memory")
        if kind == statuses.BUS and rules.nearly_full(incident.conditions.disk):
            return finding("disk-full", detail)
        if kind == statuses.BUS and (rules.nearly_full(incident.conditions.shm) or not is_main):
            return finding("shared-memory-full", detail)
        if kind in (statuses.ILLEGAL, statuses.NO_LIBRARY):
            lack = "an instruction of the CPU" if kind == statuses.ILLEGAL else "a system library"
            return finding("host-incompatible", f"{detail}: this host lacks {lack}", kind)
        if kind == statuses.ABORT or (is_main and not fatal):
            lines = _LINES_BEFORE_ABORT if fatal else _LINES_BEFORE_EXIT
            if said := self._of_last_words(incident, lines):
                return replace(said, symptom=detail)
        if not is_main:
            found = finding("worker-died", detail)
        elif fatal:
            found = finding("crash", detail)
        else:
            found = self._of_error_code(detail)
        return replace(found, fingerprint=fingerprint.of_stack(found.cause.name, kind, stack))

    def of_refused_thread(self, found: Diagnosis) -> Diagnosis | None:
        """Diagnose the process limit, if a library met it and then felled its own process."""
        interrupted = _matching(_INTERRUPTED, self._evidence.main) and found.blame == "app"
        if not interrupted and found.cause.name not in ("crash", "worker-died"):
            return None
        for line in self._last_lines(_LINES_BEFORE_INTERRUPT):
            if any(words in line for words in rules.NO_MORE_THREADS):
                limit = self._by_rule(rules.PROCESS_LIMIT, Error(("",), line), line[:400])
                return replace(limit, symptom=found.detail, traceback=found.traceback)
        return None

    def of_failed_kernel(self, found: Diagnosis) -> Diagnosis | None:
        """Diagnose a kernel's failed assertion, which the next call reports in words of its own.

        cuBLAS says the same after one as it does of a faulty card or a full one.
        """
        if not found.cause.name.startswith("gpu-") and "device-side assert" not in found.detail:
            return None
        printed = re.search(_KERNEL_ASSERTION, self._evidence.output)
        if not printed:
            return None
        error = Error(("",), printed[1])
        rule, _ = next(self._matches((error,), self._evidence.main), (rules.OTHERWISE, error))
        own = self._by_rule(rule, error, f"in a GPU kernel: {error.message}")
        if own.cause == found.cause:  # projects know it by its place
            own = replace(own, fingerprint=found.fingerprint)
        return replace(own, symptom=found.detail, traceback=found.traceback)

    def after_pause(self, found: Diagnosis) -> Diagnosis:
        """Give an app's error another try, since the script's clocks ran on while it stood."""
        raisers = (each for each in (self._evidence.main, *self._others) if each.chain)
        blamed = (each for each in raisers if self._of_chain(each).fingerprint == found.fingerprint)
        if not any(_matching(symptoms.IS_TIME_OUT, each) for each in blamed):
            return replace(found, response=RESTART_ONCE)
        late = finding(
            "hang",
            f"a time-out passed while the task was suspended or the computer slept: {found.detail}",
            kind="time-out after a pause",
            advice="suspend tasks less often; or the project can lengthen the script's time-outs",
            blame="host",
            response=RESTART,
        )
        return replace(late, symptom=found.symptom, traceback=found.traceback)

    def _of_error_code(self, detail: str) -> Diagnosis:
        """Blame the app for an exit only if it complained, as a kill can give the same status."""
        if any(re.search(_COMPLAINT, line) for line in self._last_lines(_LINES_BEFORE_EXIT)):
            return finding("app-error", detail)
        advice = "nothing says why it ended; see if `boincwrap run` repeats it with these inputs"
        return finding("app-error", detail, advice=advice, blame="unknown")

    def _root(self) -> Incident | None:
        """Find the first to go wrong in the last burst of trouble, but for those that it felled."""
        causes = [each for each in self._others if not _matching(IS_SYMPTOM, each)]
        burst = [
            each
            for each in causes
            if each.time >= causes[-1].time - _BURST_SECONDS
            and each.fraction == causes[-1].fraction
        ]
        # A side thread's end, or a helper's exit code, seldom stops a script.
        return min(burst, key=lambda each: (not _is_grave(each), each.is_thread), default=None)

    def _recent_root(self, seconds: float = _BURST_SECONDS) -> Incident | None:
        """Find a root that is evidence enough where the script shows no symptom of its own."""
        root, main = self._root(), self._evidence.main
        if root is None or not _is_grave(root):
            return None
        stalled = main.fraction is not None and root.fraction == main.fraction < 1
        return root if stalled or root.time >= main.time - seconds else None

    def _recent_report(self) -> Incident | None:
        """Find torchrun's report of a failed rank, where torchrun is a child of the script."""
        since = self._evidence.main.time - _BURST_SECONDS
        recent = (each for each in self._others if each.time >= since)
        return next((each for each in recent if _matching(RANK_FAILED, each)), None)

    def of_other(self, incident: Incident) -> Diagnosis:
        """Diagnose what befell a worker or a thread."""
        if not incident.chain:
            return self.of_ending(incident, is_main=False)
        found = self._of_chain(incident)
        if found.cause.name == "app-error" and _matching(IS_SYMPTOM, incident):
            return self._of_unseen_death(incident)
        return replace(found, detail=f"{incident.name} raised {found.detail}")

    def _of_unseen_death(self, survivor: Incident) -> Diagnosis:
        """Diagnose a death of which only a symptom was recorded, which may name the signal."""
        unknown = finding("worker-died", f"a worker had gone{_at(survivor)}; how is not known")
        status = symptoms.workers_status(survivor.chain)
        if status is None:
            return unknown
        worker = replace(survivor, name="a worker", chain=(), status=status)
        found = self.of_ending(worker, is_main=False)
        if found.cause == unknown.cause and _matching(symptoms.LOKY_WORKER_DIED, survivor):
            return replace(unknown, detail=found.detail)  # projects know it by this fingerprint
        return found

    @staticmethod
    def _with_symptom(found: Diagnosis, symptom: Error, own: Diagnosis) -> Diagnosis:
        text = tracebacks.headline(symptom._replace(message=""))
        return replace(found, symptom=text, traceback=found.traceback or own.traceback)

    def _of_chain(self, incident: Incident) -> Diagnosis:
        chain = tuple(tracebacks.with_remote(incident.chain))
        rule, error = next(self._matches(chain, incident), (rules.OTHERWISE, chain[0]))
        # A pool raises its worker's exception again; the worker's copy has the real place.
        error = [each for each in chain if _is_copy(each, error)][-1]
        return replace(
            self._by_rule(rule, error, tracebacks.headline(error)),
            traceback=tracebacks.render(chain),
        )

    def _of_last_words(self, incident: Incident, lines: int) -> Diagnosis | None:
        last = self._last_lines(lines)
        errors = tuple(Error((line.partition(":")[0],), line.strip()) for line in last)
        for rule, error in self._matches(errors, incident):
            return self._by_rule(rule, error, error.message[:400])
        return None

    def _last_lines(self, count: int) -> list[str]:
        evidence = self._evidence
        text = evidence.output if evidence.last_words is None else evidence.last_words
        lines = [line for line in text.splitlines() if line.strip()]
        return [line[:_LONGEST_LINE] for line in lines[-count:]]

    def _matches(self, chain: tuple[Error, ...], at: Incident) -> Iterator[tuple[Rule, Error]]:
        # No member of a group was handled, so all of them count as raised last.
        last = chain if chain and _IS_GROUP(chain[0], at.conditions) else chain[:1]
        pairs = (
            (rule, error) for rule in self._rules for error in (last if rule.last_only else chain)
        )
        return ((rule, error) for rule, error in pairs if rule.test(error, at.conditions))

    def _by_rule(self, rule: Rule, error: Error, detail: str) -> Diagnosis:
        # torch names both architectures only in a warning.
        output = self._evidence.output
        if rule.cause == "gpu-unsupported" and (named := re.search(_CARD_WARNING, output)):
            detail += f" ({' '.join(named[0].split())[-400:]})"
        found = finding(rule.cause, detail, rule.advice, rule.advice, rule.blame, rule.response)
        if rule.told_apart_by == "nothing":
            return found
        error = error if rule.told_apart_by == "place" else error._replace(frames=())
        return replace(found, fingerprint=fingerprint.of_error(rule.cause, error))


def _without_felled_ranks(evidence: Evidence) -> tuple[Incident, ...]:
    """List the other incidents, but for the ranks that fell after the one that torchrun names."""
    reports = (each for each in (evidence.main, *evidence.others) if _matching(RANK_FAILED, each))
    report = next(reports, None)
    if report is None:
        return evidence.others
    first = symptoms.workers_status(report.chain)
    if statuses.fatal(first) and first != statuses.SIGABRT:  # a rank may raise, and then abort
        return tuple(each for each in evidence.others if each is report or each.status == first)
    return tuple(each for each in evidence.others if each.chain or each.status != statuses.SIGTERM)


def _is_grave(incident: Incident) -> bool:
    """Tell an exception or a kill from a mere error code, which is for the script to deal with."""
    return bool(incident.chain or statuses.fatal(incident.status))


def _matching(test: Test, incident: Incident) -> Error | None:
    return next((error for error in incident.chain if test(error, incident.conditions)), None)


def _is_copy(error: Error, of: Error) -> bool:
    return error is of or (
        error.types[0] == of.types[0]
        and (error.message.partition("\n")[0] in of.message or of.message.startswith("Caught "))
    )


def _at(incident: Incident) -> str:
    return "" if incident.fraction is None else f" at {incident.fraction:.0%}"


def _in(stack: tuple[Frame, ...]) -> str:
    frame = tracebacks.innermost(stack)
    return f" in {tracebacks.file_name(frame)}:{frame.line}" if frame else ""
