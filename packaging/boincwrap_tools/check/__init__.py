"""`boincwrap check`: rehearses an app version under what volunteers' computers will do to it."""
