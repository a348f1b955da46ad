"""Moves the target, by pushes or by pull requests."""
