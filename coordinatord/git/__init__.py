"""Every use of git, and the repository that the daemon keeps for itself."""
