"""`boincwrap pack`: from an app folder to an app version."""
