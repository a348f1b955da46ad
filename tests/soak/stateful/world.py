"""A scratch repository, its remote and its daemon."""

import itertools
import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from soak.stateful import project
from soak.stateful.record import MARK, Fault, Moment, Record, Task, marks_in

# No command and no decision may take longer than this, even on a busy machine.
PATIENCE = 90
GIT_CONFIG = """\
[user]
name = Operator
email = operator@example.invalid
[init]
defaultBranch = main
[core]
logAllRefUpdates = true
editor = true
[gc]
auto = 0
[maintenance]
auto = false
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class World:
    def __init__(self, root, programs, trace=lambda line: None):
        self.root, self.trace = Path(root).resolve(), trace
        self.repo, self.remote = self.root / "repo", self.root / "remote.git"
        self.home, self.faults = self.root / "home", self.root / "faults"
        self.network = self.root / "origin.git"
        """The link through which the operator's repository reaches the remote."""
        self.elsewhere = self.root / "elsewhere"
        self.env = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "file",
            "FAULTS": str(self.faults),
        }
        self.settings = {name: values[0] for name, values in project.SETTINGS.items()}
        self.record = Record()
        self.tasks = {}
        """The unfinished tasks, by name."""
        self.obstacles = set()
        """Why the queue may rightly stand still."""
        self.mishaps = 0
        self.daemon = self.crash = None
        self._numbers = itertools.count(project.FIRST_FREE_MARK)

    def begin(self):
        write(self.home, {".gitconfig": GIT_CONFIG})
        write(self.faults, {"inject.sh": project.INJECT, "checks.sh": project.CHECKS})
        write(self.repo, project.FILES | {".env": "MODE=test\n"})
        # The branch `old` is from the time before the project had a gate.
        write(self.repo, {"coordinator.toml": "gate = []\n"})
        self.sh(f"git init -q --bare {self.remote}; git init -q; git add -A; git commit -qm Begin")
        write(self.repo, {"coordinator.toml": project.as_toml(self.settings)})
        self.sh(
            "git branch old; git commit -qam 'Add gates';"
            f"ln -s {self.remote} {self.network}; git remote add origin {self.network};"
            "git push -qu origin main"
        )
        self.record.pushed_by_hand.update(self.tips())
        self.start_daemon()

    def start_daemon(self):
        answer = self._ask("coordinatord", "start", cwd=self.repo)
        if "error" in answer:
            raise Fault("no restart", answer["error"]["message"])
        self.daemon = psutil.Process(answer["pid"])

    def stop_daemon(self):
        self.await_restart()
        if self.daemon:
            with suppress(psutil.NoSuchProcess):
                self.daemon.terminate()
            if not self.wait_until(lambda: not is_alive(self.daemon)):
                self.daemon.kill()
                raise Fault("stuck", "the daemon does not stop")

    def await_restart(self):
        crash, self.crash = self.crash, None
        if crash:
            crash.result()

    @staticmethod
    def wait_until(condition, pause=0.02):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()) and time.monotonic() < deadline:
            time.sleep(pause)
        return result

    # Running programs

    def run(self, *argv, cwd=None, env=None):
        try:
            return subprocess.run(
                [str(word) for word in argv],
                cwd=cwd or self.repo,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=2 * PATIENCE,
            )
        except subprocess.TimeoutExpired:
            raise Fault("stuck", f"{argv} does not end") from None

    def sh(self, script, cwd=None):
        """Run commands until one fails, and say whether all worked. Git may refuse a random one."""
        done = self.run("sh", "-ec", script, cwd=cwd)
        if done.returncode:
            self.trace(f"    {script}: {(done.stderr or done.stdout).strip()[:200]!r}")
        return done.returncode == 0

    def git(self, *argv, cwd=None):
        return self.run("git", *argv, cwd=cwd).stdout.strip()

    def _ask(self, *argv, cwd):
        done = self.run(*argv, "--json", cwd=cwd)
        if "Traceback" in done.stderr or not done.stdout:
            raise Fault("traceback", f"{argv}: {done.stderr}")
        answer = json.loads(done.stdout) | {"exit": done.returncode}
        said = answer.get("error", answer).get("message", "")
        self.trace(f"    {' '.join(map(str, argv))}: {said[:300]!r}")
        return answer

    def ask(self, *argv, cwd=None, may_refuse=()):
        """Run one of the product's commands. An error that is not listed is a fault."""
        answer = self._ask(*argv, cwd=cwd)
        if answer["exit"] == 3 and self.crash:
            self.await_restart()
            answer = self._ask(*argv, cwd=cwd)
        if (error := answer.get("error")) and error["code"] not in may_refuse:
            raise Fault(f"{argv[1]} refused with {error['code']}", error["message"])
        return answer

    def shim(self, task, *argv, may_refuse=()):
        return self.ask("agents-shim", *argv, cwd=task.path, may_refuse=may_refuse)

    # Keeping the record

    def task(self, name, *options, may_refuse=()):
        """Return a task, and start it if it is new, finished, or was removed by `gc`."""
        if name not in self.tasks:
            answer = self.ask("agents-shim", "start", name, *options, may_refuse=may_refuse)
            if "error" in answer:
                return None
            self.tasks[name] = Task(name, Path(answer["path"]))
        return self.tasks[name]

    def new_mark(self):
        return f"w{next(self._numbers)}"

    def marks_at(self, commit, cwd=None):
        return marks_in(self.git("grep", "-ahoE", MARK, commit, "--", cwd=cwd))

    def tips(self):
        """List every commit that the target has been at, oldest first."""
        reflog = (self.remote / "logs/refs/heads/main").read_text()
        return [line.split()[1] for line in reflog.splitlines()]

    def note_moment(self):
        pending = sum((self.faults / name).exists() for name in ("flake", "stall", "outage"))
        self.record.moments.append(
            Moment(
                time.time(),
                len(self.tips()),
                dict(self.settings),
                self.mishaps,
                self.mishaps - pending,
            )
        )


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
