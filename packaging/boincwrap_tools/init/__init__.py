"""`boincwrap init`: writes the files that make a folder an app."""
