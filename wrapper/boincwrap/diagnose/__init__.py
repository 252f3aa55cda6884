"""Evidence, to cause, to summary. Nothing here does I/O or knows which OS it runs on."""
