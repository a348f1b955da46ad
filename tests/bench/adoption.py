"""python -m bench.adoption CLONE SOURCE_FILE: adopt a real project with no edit by hand.

It runs `init` and starts the daemon. One task then adds a comment to SOURCE_FILE, which must land.
Another breaks that file, and a gate must reject it. CLONE is not changed.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

from bench.blog import TOOL_VARIABLES
from bench.scenes import scratch, show
from support.lab import write

# For each kind of file, a harmless ending and one that compiles but fails when it is loaded.
ENDINGS = {
    ".py": ("\n\n# Adopted.\n", '\n\nraise RuntimeError("broken")\n'),
    ".js": ("// Adopted.\n", "throw new Error('broken');\n"),
    ".ts": ("// Adopted.\n", "throw new Error('broken');\n"),
    ".go": ("\n// Adopted.\n", '\nfunc init() { panic("broken") }\n'),
}
BUILD_VARIABLES = re.compile(r"^(PIP_|UV_|GO(CACHE|MODCACHE|FLAGS)|XDG_CACHE_HOME|CC$)")


def changes(name, text):
    """Return a good and a broken version of a file. For an article, the date is what breaks."""
    if name.endswith(".mdx"):
        return text + "\n", re.sub(r"(?m)^originalDate:.*", "originalDate: 'soon'", text)
    good, broken = ENDINGS[Path(name).suffix]
    return text + good, text + broken


def outcome(lab, name, files):
    started = lab.call("start", name=name)
    if "error" in started:
        return {"state": "not started", "message": started["error"]["message"]}
    worktree = started["path"]
    write(worktree, files)
    # The project's own hooks would stop the broken change before any gate saw it.
    lab.git("commit", "--no-verify", "-qam", "chore: change one file", cwd=worktree)
    return lab.wait(lab.submit(worktree), 1200)


def main(clone, source_file):
    with scratch() as lab:
        lab.env |= {
            k: v
            for k, v in os.environ.items()
            if TOOL_VARIABLES.search(k) or BUILD_VARIABLES.match(k)
        }
        lab.git("clone", "-q", "--bare", Path(clone).resolve(), lab.remote, cwd=lab.root)
        lab.git("clone", "-q", lab.remote, lab.repo, cwd=lab.root)
        # Only a submodule at a local address can be fetched here. Any other stays uninitialised.
        lab.run("git", "submodule", "update", "--init")
        began = time.monotonic()
        done = lab.run("coordinatord", "init", "--json", timeout=3600)
        seconds, answer = time.monotonic() - began, json.loads(done.stdout)
        print(done.stderr, *answer.get("lines", [answer]), sep="\n", flush=True)
        if done.returncode or answer["failed"]:
            sys.exit(f"{answer.get('output')}\n{answer.get('next')}")
        lab.serve()
        good, broken = changes(source_file, (lab.repo / source_file).read_text())
        states = {}
        for name, text in (("broken", broken), ("good", good)):
            result = outcome(lab, name, {source_file: text})
            print(result["message"], (result.get("output") or "")[-400:], sep="\n", flush=True)
            states[name] = result["state"]
        show(clone, {"init seconds": seconds, "gates": list(answer["gates"]), **states})
        sys.exit(states != {"broken": "rejected", "good": "landed"})


if __name__ == "__main__":
    main(*sys.argv[1:])
