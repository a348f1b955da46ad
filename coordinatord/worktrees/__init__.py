"""Making, setting up and removing checkouts, for tasks and for the daemon."""
