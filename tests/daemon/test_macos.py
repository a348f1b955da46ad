"""What macOS does differently, as far as Linux can reproduce it."""

import os
import subprocess
import sys

import psutil
import pytest

from coordinatord.system import inspection

from support.lab import eventually, is_alive, needs, settings, write


def test_finders_files_stop_no_submit_finish_or_restart_and_change_no_setting(lab):
    path = lab.create().serve().task("one", {"docs/a": "a"})
    state = lab.repo / ".git/coordinatord"
    ours = [folder for folder in state.iterdir() if folder.is_dir()]
    for folder in (path, path / "docs", path.parent, state, *ours, lab.repo / ".git/hooks"):
        write(folder, {".DS_Store": b"\0Bud1"})
    lab.crash().serve()
    assert lab.land(path)["state"] == "landed"
    assert lab.call("status")["attention"] == []
    assert lab.call("finish", path)["leftovers"] is None
    assert lab.operator("gc")["exit"] == 0


def test_an_escaped_process_whose_environment_is_hidden_is_ended(tmp_path):
    program = (
        "import os, sys; from agents_shim import supervisor; supervisor._SCAN_SECONDS = 60\n"
        "sys.exit(supervisor.supervise(['sh', '-c', sys.argv[1]], os.pipe()[0], False))"
    )
    escape = "(env -i setsid sh -c 'echo $$ > pid; exec sleep 60' &); until test -s pid; do :; done"
    subprocess.run([sys.executable, "-c", program, escape], cwd=tmp_path, start_new_session=True)
    assert not is_alive(int((tmp_path / "pid").read_text()))


def test_setting_the_clock_does_not_make_an_agent_another_process(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    before, booted = inspection.birth(os.getpid()), psutil.boot_time()
    monkeypatch.setattr(psutil, "boot_time", lambda: booted + 3600)
    assert inspection.birth(os.getpid()) == before != inspection.birth(1)


@pytest.fixture
def disk_that_ignores_case(tmp_path):
    image, disk = tmp_path / "disk.img", tmp_path / "disk"
    disk.mkdir()
    script = 'truncate -s 64M "$0" && mkfs.exfat "$0" && mount -t exfat-fuse -o loop "$0" "$1"'
    if subprocess.run(["sh", "-c", script, image, disk], capture_output=True).returncode:
        pytest.skip("this user cannot mount a disk")
    yield disk
    eventually(lambda: subprocess.run(["umount", disk]).returncode == 0)


@needs("mkfs.exfat", "mount.exfat-fuse")
def test_names_that_differ_only_in_case_stop_no_task_and_keep_their_contents(
    disk_that_ignores_case, lab
):
    lab.env["XDG_DATA_HOME"] = str(disk_that_ignores_case)
    lab.create({"README": "upper", "readme": "lower"}, settings("touch page.txt"))
    lab.git("config", "core.fileMode", "false")
    path = lab.serve().landed("one", {"a": "a"})
    lab.commit(path, {"readme": "edited"})
    assert lab.land(path)["state"] == "landed"
    assert (lab.read("README"), lab.read("readme")) == (b"upper", b"edited")
    assert lab.call("finish", path).get("error") is None
