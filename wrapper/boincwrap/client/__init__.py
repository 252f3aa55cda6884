"""The BOINC client's contract with an application."""
