"""The work log: append-only, hash-chained, and written by the daemon alone."""
