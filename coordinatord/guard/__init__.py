"""Stops an agent's accidents: before a tool runs, and inside git."""
