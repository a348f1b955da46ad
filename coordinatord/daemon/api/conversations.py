"""Keeps note of which Claude Code conversations belong to a task.

Each note is a file that holds the task's name, so that a hook can read it without a daemon. An
empty note stands for a fork whose origin is not known yet.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from agents_shim.protocol import CONVERSATIONS_FOLDER, Json
from coordinatord.daemon.api.base import Call, Pid, SessionId, Word, operation
from coordinatord.daemon.api.hooks import OPENING_WORDS
from coordinatord.system.files import replace_file

_BRIEFING = re.compile(rf'{OPENING_WORDS} "(.+)", in ')


def _note(call: Call, session: str) -> Path:
    folder = call.daemon.layout.state / CONVERSATIONS_FOLDER
    folder.mkdir(exist_ok=True)
    return folder / session


@operation("bind_conversation")
async def bind_conversation(call: Call, session: SessionId) -> Json:
    replace_file(_note(call, session), call.task.name.encode())
    return {}


@operation("release_conversation")
async def release_conversation(call: Call, session: SessionId) -> Json:
    """Note that a conversation has left its task on purpose."""
    _note(call, session).unlink(missing_ok=True)
    return {}


@operation("resume_conversation")
async def resume_conversation(call: Call, name: Word, pid: Pid) -> Json:
    """A task whose conversation is resumed has an agent again, so it is not given to a repair."""
    if task := call.daemon.store.tasks.live_named(name):
        call.daemon.tasks.attach(task, pid, "anthropic")
    return {"live": bool(task)}


@operation("note_fork")
async def note_fork(call: Call, session: SessionId) -> Json:
    """A fork has a new id, and no transcript until it has begun."""
    if call.daemon.store.tasks.count():
        replace_file(_note(call, session), b"")
    return {}


@operation("identify_fork")
async def identify_fork(call: Call, session: SessionId, transcript: Word) -> Json:
    """Name the task that a fork came from, by the briefing among its copied messages."""
    name, is_written = await anyio.to_thread.run_sync(_read_briefing, Path(transcript))
    if name:
        replace_file(_note(call, session), name.encode())
    elif is_written:
        _note(call, session).unlink(missing_ok=True)
    return {"name": name, "known": is_written}


def _read_briefing(transcript: Path) -> tuple[str | None, bool]:
    """Return the task in which the conversation began, and whether its messages are written yet."""
    with suppress(OSError), transcript.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):
                row = json.loads(line)
                if row["type"] == "assistant":
                    return None, True
                output = json.loads(row["attachment"]["stdout"])["hookSpecificOutput"]
                if found := _BRIEFING.match(output["additionalContext"]):
                    return found[1], True
    return None, False
