"""Runs a plan: plain code that starts bounded writers, and believes only git and the daemon."""
