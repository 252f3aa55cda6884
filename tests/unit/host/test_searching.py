import errno
import os
import signal
import sys

import pytest

from boincwrap.host import host

PATHS = [f"file {number}" for number in range(5001)]
ENDS_AND_MIDDLE = {PATHS[0], PATHS[2499], PATHS[2500], PATHS[-1]}

has_helper = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a second process")


@pytest.mark.parametrize(
    "wanted", [set(), ENDS_AND_MIDDLE, *({p} for p in sorted(ENDS_AND_MIDDLE))]
)
def test_what_is_in_either_half_is_found(wanted):
    assert host.search(wanted.intersection, PATHS) == wanted


@has_helper
def test_a_half_with_nothing_to_find_is_left_to_the_helper():
    seen = []
    assert host.search(lambda paths: seen.extend(paths) or set(), PATHS) == set()
    assert seen == PATHS[:2500]


@has_helper
@pytest.mark.parametrize("fault", [lambda: os.kill(os.getpid(), 9), lambda: 1 / 0, sys.exit])
def test_a_helper_that_fails_is_not_believed(fault):
    launcher = os.getpid()

    def find(paths):
        if os.getpid() != launcher:
            fault()
        return ENDS_AND_MIDDLE.intersection(paths)

    assert host.search(find, PATHS) == ENDS_AND_MIDDLE


@has_helper
def test_at_the_process_limit_nothing_is_missed(monkeypatch):
    def refuse():
        raise OSError(errno.EAGAIN, "too many processes")

    monkeypatch.setattr(os, "fork", refuse)
    assert host.search(ENDS_AND_MIDDLE.intersection, PATHS) == ENDS_AND_MIDDLE


@has_helper
def test_a_helper_whose_status_is_lost_is_not_believed():
    usual = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert host.search(ENDS_AND_MIDDLE.intersection, PATHS) == ENDS_AND_MIDDLE
    finally:
        signal.signal(signal.SIGCHLD, usual)
