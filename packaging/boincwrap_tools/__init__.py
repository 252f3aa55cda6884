"""The `boincwrap` command. All of this package is private."""
