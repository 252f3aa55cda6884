"""Environments on disk: the layer format, unpacking, verifying and evicting."""
