"""Scripted stand-ins for OpenAI's Responses API and the Gemini API, on loopback.

    python3 scripted_others.py SCRIPT.json REQUESTS.jsonl

The script is as for scripted_model.py, and the first line of stdout is the base URL.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def pick_turn(script, said, played):
    turns = next((turns for marker, turns in script.items() if marker in said), [])
    return turns[played] if played < len(turns) else {"text": "(end of script)"}


def responses(script, request):
    items = request["input"]
    said = json.dumps([item for item in items if item.get("role") == "user"])
    played = sum(i.get("role") == "assistant" or i.get("type") == "function_call" for i in items)
    turn = pick_turn(script, said, played)
    content = [{"type": "output_text", "text": turn.get("text", "")}]
    item = {"type": "message", "id": f"msg_{played}", "role": "assistant", "content": content}
    if "tool" in turn:
        item = {"type": "function_call", "call_id": f"call_{played}", "name": turn["tool"]}
        item["arguments"] = json.dumps(turn["input"])
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    return turn, [
        {"type": "response.created", "response": {"id": "resp"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp", "usage": usage}},
    ]


def gemini(script, request):
    contents = request["contents"]
    said = json.dumps([part.get("text") for each in contents for part in each["parts"]])
    turn = pick_turn(script, said, sum(each["role"] == "model" for each in contents))
    part = {"text": turn.get("text", "")}
    if "tool" in turn:
        part = {"functionCall": {"name": turn["tool"], "args": turn["input"]}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 40, "thoughtsTokenCount": 60}
    usage["totalTokenCount"] = 1100
    return turn, [{"candidates": [candidate], "usageMetadata": usage}]


def make_server(script, log):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with log.open("a", encoding="utf-8") as requests:
                requests.write(json.dumps(request) + "\n")
            turn, events = (gemini if "contents" in request else responses)(script, request)
            status, kind = turn.get("status", 200), "application/json"
            if status != 200:
                body = json.dumps({"error": {"code": status, "message": "scripted failure"}})
            elif self.path.endswith(":generateContent"):
                body = json.dumps(events[0])
            else:
                kind = "text/event-stream"
                body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            """Keep stderr quiet."""

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


if __name__ == "__main__":
    with make_server(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
