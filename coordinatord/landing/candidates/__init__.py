"""Builds candidates: merges, numbers, regenerates and commits."""
