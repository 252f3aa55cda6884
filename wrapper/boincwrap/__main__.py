"""What the main program of an app version executes."""

import gc
import sys

from boincwrap import quick_imports

# What imports make lasts for ever, so looking for garbage in it would only slow the start.
gc.disable()
quick_imports.install()
from boincwrap.clock import Clock  # noqa: E402
from boincwrap.launcher import main  # noqa: E402

gc.freeze()
gc.enable()
sys.exit(main(sys.argv[1:], Clock()))
