"""The real Codex and Gemini clients, run offline as real_clients.py runs Claude Code."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.lab import write
from support.real_clients import UNSHARE, can_isolate

_GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
}


@contextmanager
def offline(lab, client, script):
    """Yield an [agents.other] table for the client, and a function that lists its requests."""
    folder = lab.root / "other"
    log = folder / "requests.jsonl"
    write(folder, {"script.json": json.dumps(script), log.name: ""})
    write(lab.home, {".gemini/settings.json": json.dumps(_GEMINI_SETTINGS), ".codex/.keep": ""})
    server = [sys.executable, Path(__file__).with_name("scripted_others.py")]
    command = [*UNSHARE * can_isolate(), *server, folder / "script.json", log]
    with subprocess.Popen(command, env=lab.env, stdout=subprocess.PIPE, text=True) as model:
        try:
            url = model.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), "the scripted model did not start"
            enter = ["nsenter", f"--net=/proc/{model.pid}/ns/net"] * can_isolate()
            keys = ["GEMINI_API_KEY=dummy", "OPENAI_API_KEY=dummy", f"GOOGLE_GEMINI_BASE_URL={url}"]
            line = shlex.join([*enter, "env", *keys, os.path.abspath(shutil.which(client))])
            write(folder, {f"bin/{client}": f'#!/bin/sh\nexec {line} "$@"\n'})
            lab.env["PATH"] = f"{folder / 'bin'}{os.pathsep}{lab.env['PATH']}"
            provider = f'model_providers.s={{name="s",base_url="{url}/v1"}}'
            args = ["-c", "model_provider=s", "-c", provider] if client == "codex" else []
            table = (
                f'[agents.other]\nclient = "{client}"\nmodel = "scripted"\n'
                f"args = {json.dumps(args)}\nprice = {{input = 10, output = 100}}\n"
            )
            yield table, lambda: log.read_text().splitlines()
        finally:
            model.kill()
