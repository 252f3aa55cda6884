"""Running the app: its surroundings, its process tree, the watchdog and the recovery policy."""
