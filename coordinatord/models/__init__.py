"""Calls to agent clients and other models."""
