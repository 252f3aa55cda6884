"""The attempt's state machine and its verdicts, under any order of events."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boincwrap.supervise import machine
from boincwrap.supervise.ending import OutputState, Verdict, judge
from boincwrap.supervise.machine import (
    Allow,
    Conclude,
    Do,
    EntrypointEnded,
    Finished,
    Looked,
    MainExited,
    Phase,
    Plain,
    SignalHandled,
    Spoiled,
    Terms,
    TreeEnded,
)

TERMS = Terms(patience=100, quit_seconds=30)
SUCCESSES = {Verdict.SUCCEEDED, Verdict.SUCCEEDED_THEN_CRASHED, Verdict.SUCCEEDED_BUT_STAYED}
ALL_WELL = TreeEnded(output_is_missing=False, disk_is_full=False)
SECONDS = st.sampled_from([0, 30, 100, 400])
STATUSES = st.sampled_from([0, 0, 0, 1, -9, -11])
EVENTS = st.lists(
    st.one_of(
        st.sampled_from([each for each in Plain if each is not Plain.STARTED]),
        st.sampled_from([EntrypointEnded(0), Finished(), MainExited(0)]),
        st.builds(Finished, st.booleans()),
        st.builds(EntrypointEnded, st.sampled_from([0, 1])),
        st.builds(MainExited, STATUSES),
        st.just(SignalHandled(-15)),
        st.builds(Spoiled, st.booleans()),
        st.builds(Looked, SECONDS, SECONDS, st.booleans(), st.sampled_from(OutputState)),
        st.builds(TreeEnded, st.booleans(), st.booleans()),
    ),
    max_size=12,
)
ANY_TERMS = st.builds(Terms, st.just(100), st.just(30), st.sampled_from([0, 50]), st.booleans())


class Run:
    """Stands in for attempt.py. It sends TIME_UP only when the machine has set a timer."""

    def __init__(self, events, terms=TERMS):
        self.now, self.terms, self.actions, self.timer = machine.Situation(), terms, [], None
        self.heard = []
        for event in (Plain.STARTED, *events):
            self.send(event)

    def send(self, event):
        if event is Plain.TIME_UP:
            if self.timer is None:
                return
            self.timer = None
        if self.now.phase is not Phase.OVER:
            self.heard.append(event)
        self.now, actions = machine.advance(self.now, event, self.terms)
        self.actions += actions
        for action in actions:
            if isinstance(action, Allow):
                self.timer = min(action.seconds, self.timer or action.seconds)

    def fall_silent(self):
        """The app does nothing more, so only time passes. Returns the verdict."""
        self.send(Plain.RESUME)
        for event in (Looked(1e9, 1e9, True), Plain.TIME_UP, Plain.TIME_UP, ALL_WELL):
            self.send(event)
        (conclusion,) = [each for each in self.actions if isinstance(each, Conclude)]
        return judge(conclusion.ending)


@settings(max_examples=200)
@given(EVENTS, ANY_TERMS, EVENTS)
def test_every_run_ends_and_is_concluded_once(events, terms, later):
    run = Run(events, terms)
    run.fall_silent()
    assert run.now.phase is Phase.OVER
    assert run.actions.count(Do.END_TREE) == 1
    assert run.actions[-2] is Do.END_TREE
    before = list(run.actions)
    for event in later:
        run.send(event)
    assert run.actions == before


@settings(max_examples=200)
@given(EVENTS, ANY_TERMS, st.sampled_from([Plain.QUIT, Plain.ABORT]), EVENTS)
def test_a_stop_is_always_obeyed(events, terms, stop, later):
    run = Run(events, terms)
    was_ending = run.now.phase in (Phase.ENDING, Phase.OVER)
    run.send(stop)
    assert stop is Plain.QUIT or Do.END_TREE in run.actions
    for event in later:
        run.send(event)
    if Do.END_TREE not in run.actions:
        assert Do.ASK_TO_STOP in run.actions
        assert run.actions.count(Do.SUSPEND) == run.actions.count(Do.RESUME)
        assert run.timer <= terms.quit_seconds
        run.send(Plain.TIME_UP)
        assert Do.END_TREE in run.actions
    assert was_ending or run.fall_silent() in (Verdict.STOPPED, Verdict.STOPPED_LATE)


@settings(max_examples=200)
@given(EVENTS)
def test_a_success_needs_an_end_and_no_mishap(events):
    run = Run(events)
    if run.fall_silent() in SUCCESSES:
        heard = [repr(each) for each in run.heard]
        assert {"EntrypointEnded(status=0)", "MainExited(status=0)"} & set(heard)
        assert not any(each.startswith(("Spoiled", "SignalHandled")) for each in heard)
        assert "EntrypointEnded(status=1)" not in heard


RETURNED, EXITED = EntrypointEnded(0), MainExited(0)
FINISHED = [RETURNED, Finished()]
ALONE = Looked(0)
OPEN, MISSING = OutputState.OPEN, OutputState.MISSING


@pytest.mark.parametrize(
    ("events", "verdict"),
    [
        ([*FINISHED, EXITED, ALONE], Verdict.SUCCEEDED),
        ([EXITED, ALONE], Verdict.SUCCEEDED),
        ([*FINISHED, MainExited(-11), ALONE], Verdict.SUCCEEDED_THEN_CRASHED),
        ([RETURNED, MainExited(-11)], Verdict.FAILED),
        ([*FINISHED, MainExited(120)], Verdict.FAILED),
        ([*FINISHED, MainExited(-9), Looked(0, outputs=MISSING)], Verdict.FAILED),
        ([EntrypointEnded(3), Plain.TIME_UP], Verdict.FAILED),
        ([SignalHandled(-15), *FINISHED, EXITED], Verdict.SIGNALLED),
        ([Plain.SAVED_AND_STOPPED, RETURNED, EXITED], Verdict.SIGNALLED),
        ([Spoiled(end_now=True)], Verdict.SPOILED),
        ([*FINISHED, EXITED, ALONE, Spoiled(end_now=True)], Verdict.SPOILED),
        ([Spoiled(end_now=False), EntrypointEnded(1), MainExited(1)], Verdict.FAILED),
        ([Looked(100), Plain.STACKS_DUMPED], Verdict.HUNG),
        ([RETURNED, Looked(100, outputs=OPEN), Plain.TIME_UP], Verdict.HUNG),
        ([RETURNED, Plain.THREADS_BLOCKED, Looked(30)], Verdict.SUCCEEDED_BUT_STAYED),
        ([*FINISHED, Looked(30)], Verdict.SUCCEEDED_BUT_STAYED),
        ([*FINISHED, EXITED, Looked(0, 400, True)], Verdict.SUCCEEDED_BUT_STAYED),
        ([*FINISHED, EXITED, Looked(100, 100, True, OPEN), Plain.TIME_UP], Verdict.HUNG),
        ([*FINISHED, EXITED, Looked(0, outputs=OPEN)], Verdict.OUTPUT_OPEN),
        ([*FINISHED, EXITED, Looked(100, 100, True, MISSING), Plain.TIME_UP], Verdict.HUNG),
        ([*FINISHED, EXITED, Looked(0, outputs=MISSING)], Verdict.OUTPUT_MISSING),
        ([*FINISHED, EXITED, ALONE, TreeEnded(False, disk_is_full=True)], Verdict.DISK_FULL),
        ([Plain.QUIT, *FINISHED, EXITED], Verdict.STOPPED),
        ([Plain.QUIT, Plain.SAVED_AND_STOPPED, Plain.TIME_UP], Verdict.STOPPED),
        ([Plain.QUIT, Plain.SAVED_AND_STOPPED, *FINISHED], Verdict.STOPPED),
        ([Plain.QUIT, Plain.TIME_UP], Verdict.STOPPED_LATE),
        ([MainExited(0xC000026B)], Verdict.SHUT_DOWN),
    ],
)
def test_the_verdict(events, verdict):
    run = Run(events)
    assert run.now.phase in (Phase.ENDING, Phase.OVER)
    assert run.fall_silent() is verdict


@pytest.mark.parametrize(
    "events",
    [
        [RETURNED, Looked(99, 1e9)],
        [RETURNED, Plain.THREADS_BLOCKED, Looked(99, outputs=OPEN)],
        [*FINISHED, Looked(99, 99, has_children=True)],
        [*FINISHED, EXITED, Looked(0, 399, True)],
        [*FINISHED, EXITED, Looked(0, 1e9, True, MISSING)],
    ],
)
def test_it_goes_on_waiting_for_what_may_still_write(events):
    assert Run(events).actions == []


@pytest.mark.parametrize(
    "events",
    [
        FINISHED,
        [Plain.SAVED_AND_STOPPED, RETURNED],
        [Plain.SAVED_AND_STOPPED, RETURNED, Finished(has_open_files=True)],
    ],
)
def test_a_script_that_quits_has_its_time_while_it_may_have_more_to_write(events):
    assert Run([Plain.QUIT, *events]).now.phase is Phase.LEAVING


def test_a_program_is_ended_with_its_children_unless_one_has_an_output_open():
    terms = TERMS._replace(waits_for_children=False)
    assert Run([EXITED, Looked(0, 0, True)], terms).actions == [Do.END_TREE]
    assert Run([EXITED, Looked(0, 0, True, OPEN)], terms).actions == []
