"""The operating system: child processes, paths, ports and ways to wait."""
