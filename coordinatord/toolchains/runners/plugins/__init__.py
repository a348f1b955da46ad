"""Files that run inside the project's own test runners. The daemon copies them and imports none."""
