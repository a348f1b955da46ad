"""Runs a plan: starts a writing agent for each task, within limits on time and cost.

Outcomes come from git and the daemon, never from what an agent reports about itself.
"""
