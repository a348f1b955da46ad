"""Real agent clients, run offline against a scripted model.

    @needs("claude")
    def test_something(lab):
        with Offline(lab, {"MARKER": [bash("git status"), {"text": "Done."}]}) as offline:
            lab.create().serve()
            offline.claude("MARKER")

Entering puts a stand-in for each client first on the lab's PATH, so whatever the lab starts from
then on, a daemon too, reaches the real client only with a dummy key and the scripted model.
"""

import json
import os
import pty
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest

from support.lab import write

PACKAGES = {
    "claude": "@anthropic-ai/claude-code",
    "codex": "@openai/codex",
    "gemini": "@google/gemini-cli",
}
UNSHARE = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
HEADLESS = (
    *("-p", "--output-format", "json", "--permission-mode", "acceptEdits"),
    *("--permission-prompts", "none", "--max-turns", "40"),
)


def needs(client):
    reason = f"{client} is not on PATH (npm install -g {PACKAGES[client]})"
    return pytest.mark.skipif(not shutil.which(client), reason=reason)


def tool(name, /, **arguments):
    """A turn of the script in which the model calls a tool."""
    return {"tool": name, "input": arguments}


def bash(command):
    return tool("Bash", command=command)


@cache
def can_isolate():
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    return tools and subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


class Offline:
    """A scripted model, alone in a network namespace where that is permitted, and its clients."""

    def __init__(self, lab, script):
        self._lab, self._script, self._model = lab, script, None
        self._folder = lab.root / "offline"
        self._log = self._folder / "requests.jsonl"

    def __enter__(self):
        self._lab.env["PATH"] = f"{self._folder / 'bin'}{os.pathsep}{self._lab.env['PATH']}"
        self.play(self._script)
        return self

    def __exit__(self, *_):
        if self._model:
            self._model.kill()
            self._model.communicate()

    def play(self, script):
        """Follow another script from now on. Call it while no client is running."""
        self.__exit__()
        write(self._folder, {"script.json": json.dumps(script)})
        server = [sys.executable, Path(__file__).with_name("scripted_model.py")]
        self._model = subprocess.Popen(
            [*UNSHARE * can_isolate(), *server, self._folder / "script.json", "--log", self._log],
            env=self._lab.env,
            stdout=subprocess.PIPE,
            text=True,
        )
        url = self._model.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:"), "the scripted model did not start"
        settings = {
            "HOME": self._lab.home,
            "CLAUDE_CONFIG_DIR": self._lab.home / ".claude",
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
            "CLAUDE_CODE_MAX_RETRIES": 0,
            "DISABLE_AUTOUPDATER": 1,
        }
        enter = ["nsenter", f"--net=/proc/{self._model.pid}/ns/net"] * can_isolate()
        prefix = [*enter, "env", *(f"{name}={value}" for name, value in settings.items())]
        for client in PACKAGES:
            if real := shutil.which(client):
                line = shlex.join([*prefix, os.path.abspath(real)])
                write(self._folder, {f"bin/{client}": f'#!/bin/sh\nexec {line} "$@"\n'})

    def claude(self, prompt, *flags, cwd=None, launcher=()):
        """Run Claude Code to its end; return its JSON, with its exit status."""
        done = self._lab.run(*launcher, "claude", *HEADLESS, *flags, cwd=cwd, stdin=prompt)
        assert done.stdout.startswith("{"), done.stdout + done.stderr
        return json.loads(done.stdout) | {"exit": done.returncode}

    @contextmanager
    def claude_in_terminal(self, prompt, *flags):
        """Keep an interactive Claude Code open, as if its first-run questions were answered."""
        lab, file = self._lab, self._lab.home / ".claude/.claude.json"
        known = json.loads(file.read_text()) if file.exists() else {}
        known["hasCompletedOnboarding"] = True
        known["customApiKeyResponses"] = {"approved": ["dummy"], "rejected": []}
        project = known.setdefault("projects", {}).setdefault(str(lab.repo), {})
        project["hasTrustDialogAccepted"] = True
        write(file.parent, {file.name: json.dumps(known)})
        screen, terminal = pty.openpty()

        def drain():
            with suppress(OSError), open(screen, "rb", buffering=0) as output:
                while output.read(4096):
                    pass

        threading.Thread(target=drain, daemon=True).start()
        with subprocess.Popen(
            ["claude", prompt, "--permission-mode", "acceptEdits", *flags],
            cwd=lab.repo,
            env=lab.env | {"TERM": "xterm"},
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        ) as client:
            os.close(terminal)
            try:
                yield client
            finally:
                client.terminate()

    def requests(self, marker=""):
        """List the requests whose opening message holds the marker, oldest first."""
        # The model may be in the middle of writing the last line.
        lines = self._log.read_bytes().split(b"\n")[:-1] if self._log.exists() else []
        return [r for r in map(json.loads, lines) if marker in json.dumps(r["messages"][0])]

    def heard(self, marker):
        """Return all the text that the model was sent in this conversation's last request."""
        return "\n".join(_text(m["content"]) for m in self.requests(marker)[-1]["messages"])

    def results(self, marker):
        """List the text of each tool result in this conversation."""
        contents = [message["content"] for message in self.requests(marker)[-1]["messages"]]
        blocks = [block for each in contents if isinstance(each, list) for block in each]
        return [_text(block["content"]) for block in blocks if block["type"] == "tool_result"]


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text") or _text(block.get("content", "")) for block in content)
