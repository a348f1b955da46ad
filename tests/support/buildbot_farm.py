"""A real Buildbot with several worker processes on loopback, as the CI of a Gitea."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from support.gitea_server import free_port
from support.lab import eventually, write

MASTER = """\
from buildbot.plugins import reporters, schedulers, steps, util, worker
from buildbot.util.httpclientservice import HTTPClientService
from buildbot_gitea.webhook import GiteaHandler

# buildbot-gitea 1.8 still calls this, which Buildbot 4 no longer has.
HTTPClientService.checkAvailable = staticmethod(lambda name: None)
names = [f"worker{{number}}" for number in range({workers})]
script = util.Interpolate(
    "git init -q . && git fetch -q {url} %(src::branch)s && git checkout -qf %(src::revision)s"
    " && sh ci.sh"
)
build = util.BuildFactory([steps.ShellCommand(command=script, logEnviron=False)])
ours = util.ChangeFilter(branch_re="coordinatord/ci/.*")


class Handler(GiteaHandler):
    def process_delete(self, payload, event_type, codebase):
        for running in list(self.master.botmaster.builders["tests"].building):
            if running.getProperty("branch") == payload["ref"].removeprefix("refs/heads/"):
                running.stopBuild("Its branch was deleted.")
        return []


BuildmasterConfig = {{
    "workers": [worker.Worker(name, "scratch-password", max_builds=1) for name in names],
    "protocols": {{"pb": {{"port": "tcp:{worker_port}:interface=127.0.0.1"}}}},
    "builders": [
        util.BuilderConfig(name="tests", workernames=names, factory=build, collapseRequests=False)
    ],
    "schedulers": [
        schedulers.AnyBranchScheduler(name="push", change_filter=ours, builderNames=["tests"])
    ],
    "services": [reporters.GiteaStatusPush("{site}", "{token}")],
    "www": {{
        "port": "tcp:{web_port}:interface=127.0.0.1",
        "change_hook_dialects": {{"gitea": {{"class": Handler, "onlyIncludePushCommit": True}}}},
    }},
    "buildbotURL": "http://127.0.0.1:{web_port}/",
    "buildbotNetUsageData": None,
}}
"""


class BuildbotFarm:
    def __init__(self, lab):
        self._folder, self._processes = lab.root / "buildbot", {}
        # Buildbot has an environment of its own, whose programs are beside its own.
        self._programs = Path(shutil.which("buildbot")).resolve().parent
        self._env = lab.env | {"PATH": f"{self._programs}:{lab.env['PATH']}"}

    def run(self, *argv):
        subprocess.run(argv, cwd=self._folder, env=self._env, check=True, capture_output=True)

    def start(self, name):
        self._processes[name] = subprocess.Popen(
            ["twistd", "--nodaemon", "--pidfile=", "--logfile=twistd.log", "-y", "buildbot.tac"],
            cwd=self._folder / name,
            env=self._env | {"WORKER": name},
            start_new_session=True,
        )

    def kill(self, name):
        process = self._processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def kill_all(self):
        for name in list(self._processes):
            self.kill(name)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_buildbot(lab, gitea, workers):
    """Run ci.sh on each of the queue's branches, until that branch is deleted."""
    farm, ports = BuildbotFarm(lab), {"worker_port": free_port(), "web_port": free_port()}
    about = {"workers": workers, "url": gitea.url, "site": gitea.site, "token": gitea.token}
    write(lab.root, {"buildbot/master/master.cfg": MASTER.format(**about, **ports)})
    try:
        farm.run("buildbot", "create-master", "master")
        farm.start("master")
        names, master = [f"worker{n}" for n in range(workers)], f"127.0.0.1:{ports['worker_port']}"
        for name in names:
            farm.run("buildbot-worker", "create-worker", name, master, name, "scratch-password")
        eventually(lambda: all(map(_is_listening, ports.values())))
        for name in names:
            farm.start(name)
        log = lab.root / "buildbot/master/twistd.log"
        eventually(lambda: all(f"Worker {name} attached" in log.read_text() for name in names))
        hook = {
            "url": f"http://127.0.0.1:{ports['web_port']}/change_hook/gitea",
            "content_type": "json",
        }
        gitea.api(
            "hooks", {"type": "gitea", "config": hook, "events": ["push", "delete"], "active": True}
        )
        yield farm
    finally:
        farm.kill_all()
