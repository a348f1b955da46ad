"""A scripted stand-in for the Messages API, for driving a real client offline.

Usage:
    python3 scripted_model.py SCRIPT.json [--port N] [--log REQUESTS.jsonl]

The server binds 127.0.0.1 only and prints its base URL as the first line of
stdout (the default port, 0, picks a free one). Give that URL to the client as
ANTHROPIC_BASE_URL, together with any dummy ANTHROPIC_API_KEY.

The script maps a marker to a list of turns:

    {"TASK-1": [{"tool": "Bash", "input": {"command": "git status"}},
                {"text": "All done."}],
     "TASK-2": [{"status": 400}]}

A request plays the first marker that occurs in the text of its user messages
(tool results are not searched), so a subagent follows its own list when its
prompt holds its own marker. The turn played is the number of assistant
messages already in the request. No state is kept: retries, resumed sessions
and parallel clients all work. An unknown marker or a finished list gets a
plain text reply, which ends the client's loop. Every reply reports 1000 input
and 100 output tokens. --log appends each request body, never its headers.
"""

from __future__ import annotations

import argparse
import json
import threading
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Script = dict[str, list[Json]]


def pick_turn(script: Script, messages: list[Json]) -> Json:
    """Return the scripted turn that answers this conversation."""
    texts: list[str] = []
    for content in (m["content"] for m in messages if m["role"] == "user"):
        texts += [content] if isinstance(content, str) else [b.get("text", "") for b in content]
    turns = next((t for marker, t in script.items() if any(marker in s for s in texts)), [])
    played = sum(m["role"] == "assistant" for m in messages)
    return turns[played] if played < len(turns) else {"text": "(end of script)"}


def build_message(turn: Json, model: str) -> Json:
    """Turn one script entry into a complete assistant message."""
    token = uuid.uuid4().hex
    block: Json = {"type": "text", "text": turn.get("text", "")}
    if "tool" in turn:
        block = {"type": "tool_use", "id": f"toolu_{token}", "name": turn["tool"]}
        block["input"] = turn.get("input", {})
    return {
        "id": f"msg_{token}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": "tool_use" if "tool" in turn else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 1000, "output_tokens": 100},
    }


def stream_events(message: Json) -> Iterator[Json]:
    """Split a one-block message into its server-sent events."""
    block = message["content"][0]
    if block["type"] == "tool_use":
        empty = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        empty = {**block, "text": ""}
        delta = {"type": "text_delta", "text": block["text"]}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}
    yield {"type": "content_block_start", "index": 0, "content_block": empty}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


def make_server(script: Script, port: int = 0, log: Path | None = None) -> ThreadingHTTPServer:
    """Bind a loopback server; the caller runs serve_forever()."""
    log_lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path.partition("?")[0] != "/v1/messages":
                return self.fail(404, "only /v1/messages is scripted")
            try:
                request = json.loads(body)
                turn = pick_turn(script, request["messages"])
            except (ValueError, KeyError, TypeError, AttributeError):
                return self.fail(400, "malformed request")
            if log:
                with log_lock, log.open("a", encoding="utf-8") as out:
                    out.write(json.dumps(request) + "\n")
            if "status" in turn:
                return self.fail(turn["status"], "scripted failure")
            message = build_message(turn, request.get("model", "scripted"))
            if not request.get("stream"):
                return self.reply(200, "application/json", json.dumps(message))
            events = (
                f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in stream_events(message)
            )
            return self.reply(200, "text/event-stream", "".join(events))

        def fail(self, status: int, reason: str) -> None:
            error = {"type": "error", "error": {"type": "api_error", "message": reason}}
            self.reply(status, "application/json", json.dumps(error))

        def reply(self, status: int, content_type: str, text: str) -> None:
            data = text.encode()
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, format: str, *args: Any) -> None:
            """Keep stderr quiet."""

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a scripted Messages API on loopback.")
    parser.add_argument("script", type=Path)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--log", type=Path)
    args = parser.parse_args()
    script = json.loads(args.script.read_text(encoding="utf-8"))
    with make_server(script, args.port, args.log) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
