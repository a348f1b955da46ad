"""Tasks: their worktrees and branches, from start to finish."""
