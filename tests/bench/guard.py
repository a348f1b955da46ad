"""What the guard adds to a tool call, over starting Python with socket and json.

python tests/bench/guard.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))
from coordinatord.cli.claude_settings import hook_settings

from support.lab import Lab

ROUNDS = 200
BUDGET_MS = 10
COMMIT = (
    "git add -A && git commit -m \"$(cat <<'EOF'\nFix git push\n\nIt failed.\nEOF\n)\" | tail -3"
)


def measure(lab):
    task = lab.task("bench")
    guard = [
        "/bin/sh",
        "-c",
        hook_settings(lab.repo / ".git/coordinatord")["hooks"]["PreToolUse"][0]["hooks"][0][
            "command"
        ],
    ]
    cases = {
        "baseline": ([sys.executable, "-c", "import socket, json"], task, "", {}, 0),
        "short command": (guard, task, "Bash", {"command": "pytest -q"}, 0),
        "commit with a document": (guard, task, "Bash", {"command": COMMIT}, 0),
        "100 kB write": (guard, task, "Write", {"file_path": "a", "content": "x" * 100_000}, 0),
        "refused push": (guard, task, "Bash", {"command": "git push"}, 2),
        "outside a task": (guard, lab.repo, "Bash", {"command": "git push"}, 0),
    }
    times = {name: [] for name in cases}
    # In turns, so that whatever else the machine does falls on all alike.
    for _ in range(ROUNDS):
        for name, (argv, cwd, tool, given, status) in cases.items():
            event = {"hook_event_name": "PreToolUse", "cwd": str(cwd)}
            data = json.dumps(event | {"tool_name": tool, "tool_input": given}).encode()
            began = time.perf_counter()
            done = subprocess.run(argv, cwd=cwd, env=lab.env, input=data, capture_output=True)
            times[name].append(1000 * (time.perf_counter() - began))
            assert done.returncode == status and b"not guarding" not in done.stdout, done
    return {name: median(each) for name, each in times.items()}


def main():
    with tempfile.TemporaryDirectory() as root:
        lab = Lab(root)
        try:
            medians = measure(lab.create().serve())
        finally:
            lab.close()
    baseline = medians["baseline"]
    for name, value in medians.items():
        print(f"{name:24}{value:6.1f} ms {value - baseline:+6.1f}")
    worst = max(medians.values()) - baseline
    print(f"At worst {worst:.1f} ms over the baseline; the budget is {BUDGET_MS} ms.")
    return worst > BUDGET_MS


if __name__ == "__main__":
    sys.exit(main())
