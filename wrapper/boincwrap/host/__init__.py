"""All that differs by operating system. Both halves offer the same names."""

import sys

from boincwrap.host.common import Launch, Member, Space

if sys.platform == "win32":
    from boincwrap.host.windows import *  # noqa: F403
else:
    from boincwrap.host.posix import *  # noqa: F403

__all__ = ["Launch", "Member", "Space"]
