"""What the main program of an app version executes."""

import sys

from boincwrap.launcher import main

sys.exit(main(sys.argv[1:]))
