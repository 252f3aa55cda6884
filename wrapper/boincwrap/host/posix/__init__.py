"""The `Host` for Linux. mypy checks that these modules add up to all of it."""

from boincwrap.host.posix.disk import *
from boincwrap.host.posix.guardians import standing_by as standing_by
from boincwrap.host.posix.locks import *
from boincwrap.host.posix.machine import *
from boincwrap.host.posix.pipes import *
from boincwrap.host.posix.searching import search as search
from boincwrap.host.posix.shell import *
from boincwrap.host.posix.tree import *
from boincwrap.host.posix.writers import *
