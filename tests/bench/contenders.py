"""The tools that take part in a race. Each makes branches, takes them in, and lands them."""

import json
import subprocess
from contextlib import contextmanager

from bench.scenes import launch
from support.lab import at_once


class Coordinatord:
    name = "coordinatord"

    def __init__(self, lab, gate):
        self.lab = lab.serve()
        lab.call("pause")

    def branch(self, name):
        return self.lab.task(name)

    def submit(self, name, path):
        launch(self.lab, "agents-shim", "submit", cwd=path)

    def answer_all(self, paths):
        with self.running():
            at_once(lambda path: self.lab.wait(path, 280), paths)

    @contextmanager
    def running(self):
        launch(self.lab, "coordinatord", "resume")
        yield


class Peer:
    """A tool that leaves worktrees to git, and reads its settings from the target."""

    def __init__(self, lab, gate):
        self.lab = lab
        lab.commit(lab.repo, self.settings(gate))
        lab.git("push", "-q")

    def branch(self, name):
        self.lab.git("worktree", "add", "--no-track", "-b", name, f"../{name}", "origin/main")
        return self.lab.root / name


class Mergetrain(Peer):
    name = "mergetrain"

    def settings(self, gate):
        config = {"version": 2, "project": {"name": "race"}, "gates": [{"name": "t", "run": gate}]}
        return {".mergetrain.yaml": json.dumps(config)}

    def submit(self, name, path):
        launch(self.lab, self.name, "enqueue", "--auto", "--task", name, "--branch", name, cwd=path)

    def answer_all(self, paths):
        self.lab.run(self.name, "daemon", "--once", timeout=900)

    @contextmanager
    def running(self):
        # Its shortest interval between looks at the queue.
        command, lab = [self.name, "daemon", "--interval", "1"], self.lab
        with subprocess.Popen(
            command, cwd=lab.repo, env=lab.env, stdout=subprocess.DEVNULL
        ) as daemon:
            try:
                yield
            finally:
                daemon.terminate()


class MergeQueue(Peer):
    """It lands one branch at a time, and runs the gate in a pre-push hook."""

    name = "claude-code-merge-queue"

    def __init__(self, lab, gate):
        super().__init__(lab, gate)
        lab.env["TMPDIR"] = str(lab.root)  # Its lock lives there.
        lab.hook("pre-push", f"{self.name} check-push", lab.repo / ".git")

    def settings(self, gate):
        config = {"checkCommand": gate, "integrationBranch": "main", "symlinks": []}
        return {f"{self.name}.config.mjs": f"export default {json.dumps(config)}"}

    def submit(self, name, path):
        """It has no such step."""

    def answer_all(self, paths):
        at_once(lambda path: self.lab.run(self.name, "land", cwd=path, timeout=900), paths)
