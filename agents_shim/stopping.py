"""The hooks for an agent that stops: it is reminded, kept until a decision, or woken later."""

from __future__ import annotations

import os

from agents_shim.client import ABSENT_SECONDS, Client
from agents_shim.protocol import RUNNER_VARIABLE, WAIT_SECONDS, Json
from agents_shim.rendering import say

WATCH_SECONDS = 12 * 3600.0
# The watcher beside an idle agent holds nobody up, so it can wait for longer.
WATCHER_ABSENT_SECONDS = 3600.0


def is_headless() -> bool:
    """Return whether Claude Code exits when the agent stops, as it does under `-p`."""
    is_unattended = os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") == "0"
    return is_unattended or os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")


def _await_decision(task: Client, timeout: float, through_holds: bool) -> bool:
    """Return False if the client has died meanwhile, so that nobody would read the outcome."""
    client = os.getppid()
    patient = Client(task.place, WATCHER_ABSENT_SECONDS if through_holds else ABSENT_SECONDS)
    patient.call("await_decision", timeout=timeout, through_holds=through_holds)
    return os.getppid() == client


def reason_to_go_on(event: Json, task: Client) -> str:
    """Return what a stopping agent must hear first. One that cannot be woken later waits here."""
    again = event["stop_hook_active"]
    if reason := say(task.call("reminder", again=again)):
        return reason
    ends_for_good = is_headless() or "agent_id" in event
    if not ends_for_good or os.environ.get(RUNNER_VARIABLE):
        return ""
    if not _await_decision(task, WAIT_SECONDS, through_holds=False):
        return ""
    return say(task.call("reminder", again=again, has_waited=True))


def reason_to_wake(event: Json, task: Client) -> str:
    """Wait beside an idle agent, and return the rejection of its submission, if that comes."""
    if is_headless() or not _await_decision(task, WATCH_SECONDS, through_holds=True):
        return ""
    return say(task.call("wake_up", again=event["stop_hook_active"]))
