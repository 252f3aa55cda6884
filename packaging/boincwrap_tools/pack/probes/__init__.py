"""Scripts that `pack` runs with an environment's own Python, which may be as old as 3.9."""
