"""Starts the packed launcher with a faster clock: `rigged.py HASTE CODE MAIN_PROGRAM ARG...`.

It runs on the launcher's own Python, in place of the main program. CODE runs first, to set up a
fault inside the launcher that nothing outside could cause at the right moment.
"""

import gc
import sys
import time

from boincwrap import quick_imports

gc.disable()  # as the main program does
quick_imports.install()
from boincwrap import launcher  # noqa: E402
from boincwrap.clock import Clock  # noqa: E402

gc.freeze()
gc.enable()


class HastyClock(Clock):
    def __init__(self, haste):
        self._haste = haste

    def now(self):
        return time.monotonic() * self._haste

    def real_seconds(self, seconds):
        return seconds / self._haste


haste, code, _, *arguments = sys.argv[1:]
exec(code)
sys.exit(launcher.main(arguments, HastyClock(float(haste))))
