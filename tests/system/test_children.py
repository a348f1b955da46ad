"""No process outlives its run, none that the run did not start is ended, and none stalls a call."""

import os
import subprocess
import sys

import anyio
import pytest

from coordinatord.git.commands import Git
from coordinatord.system import processes

from support.lab import eventually, is_alive, settings

# It leaves the session and the environment behind, and ignores the polite signal.
ESCAPE = f"""\
'{sys.executable}' -c 'import os, signal
os.setsid()
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(os.getpid(), file=open(os.environ["PIDS"], "a"), flush=True)
os.execve("/bin/sleep", ["sleep", "300"], {{}})' &
until test -s "$PIDS"; do sleep 0.02; done
"""


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield process
        process.kill()


@pytest.mark.parametrize(("ending", "status"), [("exit 3", 3), ("sleep 300", None)])
def test_a_process_that_escaped_is_ended_with_its_run(tmp_path, bystander, ending, status):
    env = {"PIDS": str(tmp_path / "pids")}
    done = anyio.run(lambda: processes.run(ESCAPE + ending, tmp_path, timeout=3, env=env))
    assert done.status == status
    assert not is_alive(int((tmp_path / "pids").read_text()))
    assert is_alive(bystander.pid)


def test_it_is_also_ended_on_a_system_where_orphans_cannot_be_adopted(tmp_path, bystander):
    program = (
        "import os, sys; from agents_shim.supervisor import supervise\n"
        "sys.exit(supervise(['sh', '-c', sys.argv[1]], os.pipe()[0], adopts_orphans=False))"
    )
    subprocess.run(
        [sys.executable, "-c", program, f"{ESCAPE}sleep 1"],
        env=os.environ | {"PIDS": str(tmp_path / "pids")},
        start_new_session=True,
        check=True,
    )
    assert not is_alive(int((tmp_path / "pids").read_text()))
    assert is_alive(bystander.pid)


def test_a_gate_ends_when_the_daemon_is_killed(lab):
    lab.env["PIDS"] = str(lab.switches / "pids")
    lab.create({"gate.sh": f"{ESCAPE}sleep 300"}, settings()).serve()
    lab.submit(lab.task("slow", {"a": "a"}))
    [pid] = eventually(lambda: lab.gate_runs("pids"))
    lab.crash()
    eventually(lambda: not is_alive(int(pid)))


def test_a_background_job_that_holds_gits_output_neither_stalls_the_call_nor_is_ended(tmp_path):
    job = "alias.job=!sleep 300 & echo $!"
    pid = int(anyio.run(lambda: Git(tmp_path).run("-c", job, "job", timeout=60)).text)
    try:
        assert is_alive(pid)
    finally:
        os.kill(pid, 9)
