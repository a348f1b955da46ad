"""The pull-request route, against a real Gitea on loopback with a protected main."""

import base64
import os
import pwd
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from support import gitea_forge
from support.lab import CONFIG, article, eventually

pytestmark = pytest.mark.skipif(not shutil.which("gitea"), reason="gitea is not installed")
SETTINGS = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
"""


@pytest.fixture
def gitea():
    """Yield the server's address and a token. Gitea refuses to run as root."""
    with tempfile.TemporaryDirectory() as home, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        unused.close()
        Path(home, "app.ini").write_text(SETTINGS.format(port=port))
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
                yield f"127.0.0.1:{port}", eventually(lambda: new_token(port))
            finally:
                server.kill()


def new_token(port):
    basic = "Basic " + base64.b64encode(b"ops:scratch-password").decode()
    with suppress(OSError):
        url = f"http://127.0.0.1:{port}/api/v1/users/ops/tokens"
        return gitea_forge.call(url, {"name": "t", "scopes": ["all"]}, authorization=basic)["sha1"]


def test_work_lands_on_a_protected_main(lab, gitea):
    address, token = gitea
    repository = f"http://{address}/api/v1/repos/ops/blog"

    def api(path, body=None):
        return gitea_forge.call(repository + path, body, authorization=f"token {token}")

    def report_check(number, state):
        pull = eventually(lambda: [p for p in api("/pulls?state=all") if p["number"] == number])[0]
        check = {"state": state, "context": "ci", "description": f"ci says {state}"}
        api(f"/statuses/{pull['head']['sha']}", check)

    def configure(method):
        route = (
            f'branch = "main"\nroute = "pull-request"\nmerge_method = "{method}"\n[target.forge]\n'
        )
        for action in ("open", "view", "merge", "close"):
            route += f'{action} = "{sys.executable} {gitea_forge.__file__} {repository} {action}"\n'
        lab.configure(CONFIG.replace('branch = "main"\n', route))

    gitea_forge.call(
        f"http://{address}/api/v1/user/repos", {"name": "blog"}, None, f"token {token}"
    )
    lab.env |= {"GITEA_TOKEN": token, "GIT_ALLOW_PROTOCOL": "file:http"}
    lab.create().git("remote", "set-url", "origin", f"http://ops:{token}@{address}/ops/blog.git")
    lab.git("push", "-q")
    rule = {"enable_status_check": True, "status_check_contexts": ["ci"]}
    api("/branch_protections", rule | {"rule_name": "main", "block_on_outdated_branch": True})

    first = lab.serve().submit(lab.task("first", article("first")))
    assert "pull-request" in lab.blocked_by("push_forbidden")["next"]
    configure("squash")
    eventually(lambda: lab.queue()["request"])
    lab.crash().serve()
    assert lab.wait(first, 0)["state"] == "queued"
    report_check(1, "success")
    assert lab.wait(first)["tickets"] == ["SP-152"]

    configure("rebase")
    second = lab.submit(lab.task("second", article("second")))
    report_check(2, "failure")
    outcome = lab.wait(second)
    assert (outcome["reason"], outcome["output"]) == ("check_failed", "ci says failure")
    lab.commit(second, {"fix": "x"})
    lab.submit(second)
    report_check(3, "success")
    outcome = lab.wait(second)

    assert (outcome["tickets"], len(api("/pulls?state=all"))) == (["SP-153"], 3)
    assert api("/branches/main")["commit"]["id"] == outcome["commit"]
    assert lab.git("rev-parse", f"{outcome['commit']}^{{tree}}") in lab.gate_runs("passed")
    assert [branch["name"] for branch in api("/branches")] == ["main"]
