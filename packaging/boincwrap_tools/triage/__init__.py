"""`boincwrap triage`: groups the failures in many results. All that it reads is strangers' text."""
