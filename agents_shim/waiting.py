"""The hooks that tell the daemon when an agent waits for a person, and when it goes on."""

from __future__ import annotations

import os
from contextlib import suppress

from agents_shim.client import Client
from agents_shim.protocol import Error, Json
from agents_shim.stopping import is_headless
from agents_shim.text import redact

MAX_CHARACTERS = 300
# Claude Code sends these once a prompt has gone unanswered for a while.
NOTIFICATIONS = {
    "permission_prompt": "permission",
    "elicitation_dialog": "answer",
    "idle_prompt": "instructions",
}


def _tell(task: Client, op: str, event: Json, **facts: object) -> None:
    with suppress(Error):  # The guard reports a missing daemon.
        task.call(op, session=event.get("session_id"), subagent=event.get("agent_id", ""), **facts)


def _tmux_pane() -> Json | None:
    server, pane = os.environ.get("TMUX"), os.environ.get("TMUX_PANE")
    # $TMUX holds the socket, a process id and a session's number.
    return {"socket": server.rsplit(",", 2)[0], "id": pane} if server and pane else None


def _waits(event: Json, task: Client, kind: str, text: str, **facts: object) -> None:
    if not is_headless():  # There, nobody is asked.
        text = " ".join(redact(text).split())[:MAX_CHARACTERS]
        _tell(task, "agent_waits", event, kind=kind, text=text, pane=_tmux_pane(), **facts)


def on_prompt(event: Json, task: Client) -> None:
    if event["hook_event_name"] == "Notification":
        if kind := NOTIFICATIONS.get(event.get("notification_type", "")):
            text = "" if kind == "instructions" else event.get("message", "")
            _waits(event, task, kind, text, is_unanswered=True)
        return
    tool, given = event["tool_name"], event["tool_input"]
    if tool == "AskUserQuestion":
        _waits(event, task, "answer", " ".join(each["question"] for each in given["questions"]))
    else:
        what = given.get("command") or given.get("file_path") or given.get("url")
        command = str(given.get("command", "")) if tool == "Bash" else ""
        text = f"{tool}: {what}" if what else tool
        _waits(event, task, "permission", text, command=redact(command)[:MAX_CHARACTERS])


def on_stop(event: Json, task: Client) -> None:
    """An agent that ends its turn with a question waits for a reply."""
    on_activity(event, task)
    last_line = (event.get("last_assistant_message") or "").strip().rpartition("\n")[2]
    if last_line.rstrip("*_) ").endswith(("?", "\uff1f")) and "agent_id" not in event:
        _waits(event, task, "instructions", last_line[-MAX_CHARACTERS:])


def on_activity(event: Json, client: Client) -> None:
    # No prompt of a subagent is open either, if the user can type or has left.
    is_everyone = event["hook_event_name"] in ("UserPromptSubmit", "SessionEnd")
    _tell(client, "agent_goes_on", event, with_subagents=is_everyone)
