"""A real Gitea on loopback, with one repository."""

import base64
import json
import os
import pwd
import socket
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from support.lab import eventually

SETTINGS = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
"""


def free_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


def call(url, body=None, method=None, **headers):
    data = None if body is None else json.dumps(body).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    request = urllib.request.Request(url, data, headers | {"Content-Type": "application/json"})
    request.method = method or request.get_method()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=60
    ) as reply:
        return json.loads(reply.read() or "null")


class GiteaServer:
    def __init__(self, port):
        self.site = f"http://127.0.0.1:{port}"
        self.token = eventually(self._new_token)
        call(
            f"{self.site}/api/v1/user/repos", {"name": "blog"}, Authorization=f"token {self.token}"
        )
        self.url = f"http://ops:{self.token}@127.0.0.1:{port}/ops/blog.git"

    def _new_token(self):
        basic = "Basic " + base64.b64encode(b"ops:scratch-password").decode()
        with suppress(OSError):
            wish = {"name": "t", "scopes": ["all"]}
            return call(f"{self.site}/api/v1/users/ops/tokens", wish, Authorization=basic)["sha1"]

    def api(self, path, body=None, method=None):
        url = f"{self.site}/api/v1/repos/ops/blog/{path}".rstrip("/")
        return call(url, body, method, Authorization=f"token {self.token}")

    def adopt(self, lab):
        """Become the lab's remote. The token is in git's credential store, as a user's would be."""
        lab.env["GIT_ALLOW_PROTOCOL"] = "file:http"
        (lab.home / ".git-credentials").write_text(f"{self.url.removesuffix('/ops/blog.git')}\n")
        lab.git("config", "--global", "credential.helper", "store")
        lab.git("remote", "set-url", "origin", f"{self.site}/ops/blog.git")
        lab.git("push", "-q")
        # Gitea takes a first push in a little later.
        eventually(lambda: not self.api("")["empty"])

    def branches(self):
        return [branch["name"] for branch in self.api("branches")]


@contextmanager
def running_gitea():
    with tempfile.TemporaryDirectory() as home:
        port = free_port()
        Path(home, "app.ini").write_text(SETTINGS.format(port=port))
        # Gitea refuses to run as root.
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
        for path in (home, f"{home}/app.ini"):
            os.chown(path, user.pw_uid, -1)
        env = {"HOME": home, "USER": user.pw_name, "PATH": os.environ["PATH"]}
        how = {"env": env, "user": user.pw_uid, "cwd": home, "stdout": subprocess.DEVNULL}
        program = ["gitea", "--work-path", home, "--config", f"{home}/app.ini"]
        subprocess.run([*program, "migrate"], check=True, **how)
        account = ["--username=ops", "--password=scratch-password", "--email=ops@example.invalid"]
        subprocess.run([*program, "admin", "user", "create", *account], check=True, **how)
        with subprocess.Popen([*program, "web"], **how) as server:
            try:
                yield GiteaServer(port)
            finally:
                server.kill()
