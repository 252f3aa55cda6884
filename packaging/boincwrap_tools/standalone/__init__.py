"""A fake BOINC client, which drives the real launcher over the real protocol."""
