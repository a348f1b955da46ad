"""The ways in besides the command line and the socket, driven as a client drives them."""

import json
import subprocess
from contextlib import contextmanager

from coordinatord.cli.claude_settings import HOOK, MCP_COMMAND

from bench.scenes import launch


@contextmanager
def mcp_tools(lab, folder):
    """Start the MCP server, and yield a function that calls a tool."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True}
    with subprocess.Popen(MCP_COMMAND, cwd=folder, env=lab.env, **pipes) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin)

        def ask(method, **params):
            send(id=1, method=method, params=params)
            result = json.loads(server.stdout.readline())["result"]
            assert not result.get("isError"), result

        who = {"name": "bench", "version": "1"}
        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=who)
        send(method="notifications/initialized")
        yield lambda tool, **arguments: ask("tools/call", name=tool, arguments=arguments)


def hook(lab, folder, name, **event):
    event |= {"hook_event_name": name, "cwd": str(folder), "transcript_path": "none.jsonl"}
    launch(lab, "/bin/sh", "-c", HOOK, cwd=folder, stdin=json.dumps(event).encode())
