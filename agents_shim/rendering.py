"""The daemon's answers as text, the same for a terminal, a hook and an MCP tool."""

from __future__ import annotations

from agents_shim.protocol import Error, Json
from agents_shim.text import printable, quoted


def say(answer: Json) -> str:
    """Show the message, the lines that go with it, any quoted output, and the next step."""
    parts = [printable(answer["message"])] if answer.get("message") else []
    parts += [f"  {printable(line)}" for line in answer.get("lines", ())]
    if answer.get("output"):
        parts.append(quoted(answer["output"]))
    if answer.get("next"):
        parts.append(f"Next: {printable(answer['next'])}")
    return "\n".join(parts)


def explain(error: Error) -> str:
    message, _, output = error.message.partition("\n")
    return say({"message": f"Error: {message}", "output": output, "next": error.next})
