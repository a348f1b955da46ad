"""The daemon's process: its life cycle, its socket and the wiring of its parts."""
