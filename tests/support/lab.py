"""A real repository, remote and daemon in a scratch folder, for tests and benchmarks."""

import json
import os
import shutil
import signal
import subprocess
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from agents_shim.client import Client
from agents_shim.place import locate
from agents_shim.protocol import Error

from support.daemon_forker import fork_daemon

PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
COUNTER = '{\n  "SP": {\n    "label": "文章",\n    "next": 152\n  }\n}\n'
TARGET = '[target]\nremote = "origin"\nbranch = "main"\n'
GATE = '[[gate]]\nname = "tests"\nrun = "sh gate.sh"\n'
SERIES = '[counter]\nfile = "counter.json"\n[series.SP]\npaths = ["posts/**"]\n'
CONFIG = TARGET + GATE + SERIES

# Red on a file named bad*, on salt with water, and as the test's switches say.
GATE_SCRIPT = """\
tree=$(git rev-parse 'HEAD^{tree}')
echo "$tree" >> "$SWITCHES/started"
while test -e "$SWITCHES/hold"; do sleep 0.02; done
test -e "$SWITCHES/outage" && { echo 'the database is down'; exit 1; }
rm "$SWITCHES/flake" 2>/dev/null && { echo 'a passing fault'; exit 1; }
for name in bad*; do test -e "$name" && { echo "$name is broken"; exit 1; }; done
test -e salt && test -e water && { echo 'it dissolves'; exit 1; }
echo "$tree" >> "$SWITCHES/passed"
"""


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result


def at_once(work, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def write(folder, files):
    """Write files from text or bytes. None deletes, and a #! makes one executable."""
    for name, content in files.items():
        path = Path(folder, name)
        if content is None:
            path.unlink()
            continue
        data = content if isinstance(content, bytes) else content.encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if data.startswith(b"#!"):
            path.chmod(0o755)


def article(slug, ticket="SP-PENDING"):
    return {f"posts/{ticket.lower()}-{slug}.md": f'---\nticketId: "{ticket}"\n---\nAbout {slug}.\n'}


def settings(run="sh gate.sh", **worktree):
    """Return a coordinator.toml with one gate, and these keys under [worktree]."""
    keys = "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in ({"pool": 0} | worktree).items()
    )
    return f'{TARGET}[[gate]]\nname = "tests"\nrun = {json.dumps(run)}\n[worktree]\n{keys}'


def needs(*programs):
    """Return a mark that skips a test where one of these programs is not installed."""
    missing = [program for program in programs if not shutil.which(program, path=PATH)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


class Lab:
    def __init__(self, root):
        self.root = Path(root).resolve()
        self.repo, self.remote = self.root / "repo", self.root / "remote.git"
        self.home, self.switches = self.root / "home", self.root / "switches"
        self.switches.mkdir(parents=True)
        identity = "[user]\nname = Test\nemail = test@example.invalid\n"
        write(self.home, {".gitconfig": f'{identity}[protocol "file"]\nallow = always\n'})
        self.env = {
            "PATH": PATH,
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "file",
            "SWITCHES": str(self.switches),
            # Cargo's launcher looks for the compiler here.
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
            # With an empty cache, Go would compile its standard library for each test.
            "GOCACHE": os.environ.get("GOCACHE", str(Path.home() / ".cache/go-build")),
        }
        self.pid = None
        self._daemons = []

    # Setting up

    def create(self, files=None, config=CONFIG, remote=True):
        self.git("init", "-qb", "main", self.repo, cwd=self.root)
        seed = {"gate.sh": GATE_SCRIPT, "counter.json": COUNTER, "page.txt": "title\n"}
        seed |= {".gitignore": ".env\nbuild/\n"} | ({"coordinator.toml": config} if config else {})
        self.commit(self.repo, seed | (files or {}), "Begin")
        if remote:
            self.git("init", "-qb", "main", "--bare", self.remote, cwd=self.root)
            self.git("remote", "add", "origin", self.remote)
            self.git("push", "-qu", "origin", "main")
        else:
            self.remote = self.repo
        return self

    def serve(self, checkout=None):
        return self.serve_altered("", checkout)

    def serve_altered(self, code, checkout=None):
        """Serve after running some code in the daemon, such as to lower a limit."""

        def try_to_serve():
            said = fork_daemon(code, checkout or self.repo, self.env, self.root / "stderr.log")
            # A daemon that was just killed holds the lock until its last thread has gone.
            assert not said or said["error"]["code"] == "already_running", said
            return self.call("ping", checkout).get("pid")

        return self._own(eventually(try_to_serve))

    def start(self):
        """Serve as a user does, in a new interpreter."""
        return self._own(self.operator("start")["pid"])

    def _own(self, pid):
        self.pid = pid
        self._daemons.append(psutil.Process(pid))
        return self

    def configure(self, config):
        write(self.repo, {"coordinator.toml": config})

    def crash(self):
        os.kill(self.pid, signal.SIGKILL)
        eventually(lambda: not is_alive(self.pid))
        return self

    def close(self):
        self.switch("hold", False)
        for daemon in self._daemons:
            if daemon.is_running() and is_alive(daemon.pid):
                daemon.terminate()
        eventually(lambda: not any(d.is_running() and is_alive(d.pid) for d in self._daemons))

    def switch(self, name, on=True):
        (self.switches / name).touch() if on else (self.switches / name).unlink(missing_ok=True)

    def clone(self, name="elsewhere"):
        self.git("clone", "-q", self.remote, name, cwd=self.root)
        return self.root / name

    def push_from_outside(self, files):
        other = self.root / "elsewhere"
        self.git("pull", "-q", cwd=other) if other.exists() else self.clone()
        self.commit(other, files)
        # The daemon may get there first.
        rebase_and_push = ("sh", "-c", "git push -q || { git pull -q --rebase; false; }")
        eventually(lambda: self.run(*rebase_and_push, cwd=other).returncode == 0)

    def hook(self, name, script, folder=None):
        write(folder or self.remote, {f"hooks/{name}": f"#!/bin/sh\n{script}\n"})

    # Running programs

    def run(self, *argv, cwd=None, stdin="", env=None, timeout=280):
        return subprocess.run(
            list(map(str, argv)),
            cwd=cwd or self.repo,
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=timeout,
        )

    def git(self, *argv, cwd=None):
        done = self.run("git", *argv, cwd=cwd)
        assert done.returncode == 0, done.stderr
        return done.stdout.removesuffix("\n")

    def commit(self, folder, files, message="Change something"):
        write(folder, files)
        self.git("add", "--all", cwd=folder)
        self.git("commit", "-qm", message, cwd=folder)

    def _json(self, *argv, cwd):
        done = self.run(*argv, "--json", cwd=cwd)
        assert "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout) | {"exit": done.returncode}

    def operator(self, *argv, cwd=None):
        """Run `coordinatord`; return its JSON, with its exit status."""
        return self._json("coordinatord", *argv, cwd=cwd)

    def shim(self, *argv, cwd=None):
        """Run `agents-shim`; return its JSON, with its exit status."""
        return self._json("agents-shim", *argv, cwd=cwd)

    def call(self, op, cwd=None, **args):
        """Make one request over the socket; answer as the command lines do, without their cost."""
        try:
            return {"exit": 0} | Client(locate(str(cwd or self.repo))).call(op, **args)
        except Error as error:
            return {"error": error.as_json(), "exit": error.status}

    # Acting as agents

    def task(self, name, files=None, cwd=None, **options):
        answer = self.call("start", cwd, name=name, **options)
        assert answer["exit"] == 0, answer
        if files:
            self.commit(answer["path"], files, f"Work on {name}")
        return Path(answer["path"])

    def submit(self, path):
        answer = self.call("submit", path)
        assert answer["exit"] == 0, answer
        return path

    def wait(self, path, seconds=90):
        return self.call("wait", path, timeout=seconds)

    def land(self, path):
        return self.wait(self.submit(path))

    def landed(self, name, files):
        """Start a task, land its files, and return its worktree."""
        path = self.task(name, files)
        outcome = self.land(path)
        assert outcome["state"] == "landed", outcome
        return path

    def outcome(self, name, files):
        """Start a task, submit its files, and return the state that it ends in."""
        return self.land(self.task(name, files))["state"]

    def burst(self, paths):
        """Queue all of these, in order, before any is gated; return their outcomes."""
        self.call("pause")
        for path in paths:
            self.submit(path)
        self.call("resume")
        return [self.wait(path) for path in paths]

    # Looking

    def queue(self):
        return self.call("status")["queue"]

    def blocked_by(self, code):
        return eventually(lambda: (queue := self.queue())["code"] == code and queue)

    def entries(self, *kinds):
        return [e for e in self.operator("log")["entries"] if not kinds or e["kind"] in kinds]

    def files(self, folder="."):
        """List the files on the target."""
        listing = self.git("ls-tree", "-rz", "--name-only", "main", folder, cwd=self.remote)
        return listing.split("\0")[:-1]

    def read(self, name):
        """Return a file's bytes on the target."""
        command = ["git", "-C", self.remote, "cat-file", "blob", f"main:{name}"]
        return subprocess.run(command, capture_output=True, check=True, env=self.env).stdout

    def history(self, form="%s"):
        return self.git("log", "-z", f"--format={form}", "main", cwd=self.remote).split("\0")[:-1]

    def gate_runs(self, which="started"):
        """List the trees on which the gate has `started`, or `passed`."""
        log = self.switches / which
        return log.read_text().split() if log.exists() else []

    def tip_passed(self):
        return self.history("%T")[0] in self.gate_runs("passed")
