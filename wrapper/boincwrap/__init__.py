"""The launcher: what the BOINC client executes in a slot. All of this package is private."""

__version__ = "0.1.0"
