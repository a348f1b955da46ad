"""Runs nine scripted agents on a scratch repository twice: without the daemon, then with it."""
