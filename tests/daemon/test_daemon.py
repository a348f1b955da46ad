"""Starting, stopping, reloading, and what happens when the daemon's own files are harmed."""

import shutil
import socket
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from agents_shim import actions
from agents_shim.client import Client
from agents_shim.place import locate
from agents_shim.protocol import Error

from support.lab import CONFIG, GATE, TARGET, Lab, at_once, eventually, is_alive, settings, write


def state(lab, name=""):
    return lab.repo / ".git/coordinatord" / name


def test_many_starts_at_once_leave_one_daemon(lab):
    lab.create()
    answers = at_once(lambda _: lab.operator("start"), range(6))
    lab.serve()
    assert {(answer["exit"], answer["pid"]) for answer in answers} == {(0, lab.pid)}
    assert lab.operator("serve")["error"]["code"] == "already_running"


def test_stopping_is_clean_and_can_be_repeated(served):
    assert served.operator("stop")["pid"] == served.pid
    assert not is_alive(served.pid)
    assert not state(served, "daemon.sock").exists()
    assert served.operator("stop") | {"message": ""} == {"pid": None, "message": "", "exit": 0}
    assert "Stopped" in state(served, "daemon.log").read_text()


def test_the_shim_names_the_command_and_never_starts_a_daemon(lab):
    answer = lab.create().shim("ticket", "SP")
    assert (answer["exit"], answer["error"]["next"]) == (3, "coordinatord start")
    assert not state(lab).exists()


def test_a_waiting_agent_rides_out_a_restart(served):
    served.switch("hold")
    path, outcomes = served.submit(served.task("patient", {"a": "a"})), []
    waiter = threading.Thread(target=lambda: outcomes.append(served.shim("wait", cwd=path)))
    waiter.start()
    eventually(served.gate_runs)
    served.crash().serve().switch("hold", False)
    waiter.join()
    assert outcomes[0]["state"] == "landed"


def test_a_wait_outlasts_the_usual_patience_and_then_says_that_the_work_is_kept(
    served, monkeypatch
):
    monkeypatch.setattr(actions, "RESTART_SECONDS", 0)
    served.switch("hold")
    client = Client(locate(str(served.task("patient", {"a": "a"}))), patience=0)
    submission = actions.enqueue(client, None)["id"]
    served.crash()
    with pytest.raises(Error, match="submission is kept"):
        actions.wait_for_outcome(client, 0, submission)
    restart = threading.Thread(target=lambda: served.serve().switch("hold", False))
    restart.start()
    assert actions.wait_for_outcome(client, 90, submission)["state"] == "landed"
    restart.join()


def test_a_check_outlasts_the_usual_patience(served):
    served.switch("hold")
    client = Client(locate(str(served.task("patient", {"a": "a"}))), patience=0)

    def restart_during_the_gate():
        eventually(served.gate_runs)
        served.crash().serve().switch("hold", False)

    restart = threading.Thread(target=restart_during_the_gate)
    restart.start()
    assert "The gates pass" in actions.check(client, 90)["message"]
    restart.join()


def test_other_users_get_no_access(served):
    served.task("private")
    worktrees = served.home / ".local/share/coordinatord"
    for path in (state(served), state(served, "daemon.sock"), *worktrees.iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_repository_too_deep_for_a_socket_address_works(tmp_path):
    lab = Lab(tmp_path / ("深い folder " * 12)).create().serve()
    try:
        assert lab.shim("ticket", "SP")["ticket"] == "SP-152"
        lab.landed("deep", {"a": "a"})
    finally:
        lab.close()


def test_readiness_is_announced_to_a_service_manager(lab):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(lab.root / "n"))
        manager.settimeout(60)
        env = lab.create().env | {"NOTIFY_SOCKET": str(lab.root / "n")}
        with subprocess.Popen(["coordinatord", "serve"], cwd=lab.repo, env=env) as daemon:
            try:
                assert manager.recv(100) == b"READY=1"
                assert lab.call("ping")["pid"] == daemon.pid
            finally:
                daemon.terminate()
    assert daemon.returncode == 0


def test_an_edit_takes_effect_and_a_bad_one_keeps_the_last_good_settings(served):
    served.configure(CONFIG + '[series.ADR]\npaths = ["adr/**"]\n')
    assert served.call("ticket", series="ADR")["ticket"] == "ADR-1"
    served.configure(CONFIG + "[series.ADR\n")
    assert served.call("ticket", series="ADR")["ticket"] == "ADR-2"
    assert [item["kind"] for item in served.call("status")["attention"]] == ["bad_config"]
    served.configure(CONFIG)
    assert served.call("status")["attention"] == []


def test_an_edit_is_noticed_with_no_request(served):
    served.configure(TARGET + GATE)
    eventually(lambda: served.entries("config"))


def test_the_rules_are_never_read_from_a_tasks_worktree(served):
    path = served.task("sly", {"coordinator.toml": "gate = []\n" + TARGET})
    served.operator("stop")
    served.serve(path)
    assert served.call("status")["attention"] == []


def test_a_deleted_socket_comes_back(served):
    state(served, "daemon.sock").unlink()
    assert served.call("ping")["pid"] == served.pid


@pytest.mark.parametrize("name", ["daemon.lock", "state.db", "state.db-wal"])
def test_a_daemon_that_loses_a_file_stops_and_nothing_is_lost(served, name):
    assert served.call("ticket", series="SP")["ticket"] == "SP-152"
    # With a reader, as `log --follow` is, SQLite writes nothing back by itself.
    with closing(sqlite3.connect(f"file:{state(served, 'state.db')}?mode=ro", uri=True)) as reader:
        reader.execute("SELECT count(*) FROM entries").fetchall()
        state(served, name).unlink()
        eventually(lambda: not is_alive(served.pid))
    assert served.serve().call("ticket", series="SP")["ticket"] == "SP-153"
    assert served.operator("log", "--verify")["verified"]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b"junk" * 999, lambda b: b[:9000]])
def test_a_damaged_database_is_refused_and_left_as_it_is(served, damage):
    served.operator("stop")
    database = state(served, "state.db")
    database.write_bytes(damaged := damage(database.read_bytes()))
    assert served.operator("start")["error"]["code"] == "damaged_state"
    assert database.read_bytes() == damaged


def test_starting_afresh_takes_the_old_tasks_up_again(served):
    old = served.task("old", {"a": "a"})
    write(old, {"precious": "x"})
    served.operator("stop")
    shutil.rmtree(state(served))
    assert [task["task"] for task in served.serve().call("status")["tasks"]] == ["old"]
    assert served.task("old", {"b": "b"}) == old != served.task("new")
    assert served.land(old)["state"] == "landed"
    assert {"a", "b", "precious"} <= set(served.files())


def test_nothing_is_acknowledged_once_the_database_is_overwritten(served):
    state(served, "state.db").write_text("junk")
    assert "error" in served.call("ticket", series="SP")
    eventually(lambda: not is_alive(served.pid))


@pytest.mark.parametrize("content", [b"", b"junk" * 999])
def test_readers_and_the_doctor_name_a_damaged_database(served, content):
    served.operator("stop")
    state(served, "state.db").write_bytes(content)
    assert served.operator("log")["error"]["code"] == "damaged_state"
    checks = served.operator("doctor")["checks"]
    assert [check["name"] for check in checks if check["result"] == "failed"] == ["daemon", "state"]


def test_a_deleted_config_is_offered_back(served):
    served.configure(rules := CONFIG + '[queue]\nprotected = ["page.txt"]\n')
    served.call("ping")
    (served.repo / "coordinator.toml").unlink()
    [item] = served.call("status")["attention"]
    served.run("sh", "-c", item["command"])
    assert (served.repo / "coordinator.toml").read_text() == rules


def test_state_from_a_newer_release_is_refused(served):
    served.operator("stop")
    with sqlite3.connect(state(served, "state.db")) as database:
        database.execute("PRAGMA user_version = 99")
    for command in ("start", "log"):
        assert served.operator(command)["error"]["code"] == "newer_state"


def test_a_moved_repository_keeps_its_tasks(served):
    path = served.task("traveller", {"a": "a"})
    served.repo = served.repo.rename(served.root / "moved")
    assert served.call("ticket", series="SP")["error"]["code"] == "lost_state"
    eventually(lambda: not is_alive(served.pid))
    assert "was moved" in served.shim("status", cwd=path)["error"]["message"]
    newcomer = served.clone("repo")
    theirs = served.serve(newcomer).task("newcomer", cwd=newcomer)
    assert served.serve().land(path)["state"] == "landed"
    assert theirs.parent != path.parent


def test_a_copied_repository_does_not_take_over_the_originals_worktrees(served):
    path = served.task("mine", {"a": "a"})
    served.operator("stop")
    shutil.copytree(served.repo, served.root / "copy")
    assert served.operator("start", cwd=served.root / "copy")["error"]["code"] == "copied_state"
    assert served.serve().land(path)["state"] == "landed"


def test_a_daemon_that_fails_leaves_its_socket_as_a_crashed_one_does(lab):
    bug = "import coordinatord.daemon.file_events as w; w.watching = None"
    lab.create().run(
        sys.executable, "-c", f"{bug}\nfrom coordinatord.cli import main; main()", "serve"
    )
    log = lab.repo / ".git/coordinatord/daemon.log"
    assert "Traceback" in log.read_text()
    assert log.with_name("daemon.sock").exists()
    log.unlink()


def test_the_daemon_outlasts_an_upgrade_of_git(lab):
    (tools := lab.root / "tools").mkdir()
    for name in ("git", "sh"):
        (tools / name).symlink_to(shutil.which(name))
    lab.create().env["PATH"], path = str(tools), lab.env["PATH"]
    lab.serve().env["PATH"] = path
    (tools / "git").rename(tools / "away")
    lab.configure(f"{CONFIG}# Saved again.\n")
    lab.call("resume")
    lab.blocked_by("no_git")
    (tools / "away").rename(tools / "git")
    eventually(lambda: lab.queue()["state"] == "running")


def back_up(lab):
    with (
        closing(sqlite3.connect(state(lab, "state.db"))) as live,
        closing(sqlite3.connect(lab.root / "backup.db")) as copy,
    ):
        live.backup(copy)


def stop_and_restore(lab):
    lab.operator("stop")
    for file in state(lab).glob("state.db*"):
        file.unlink()
    (lab.root / "backup.db").rename(state(lab, "state.db"))


def test_a_restored_backup_keeps_the_work_in_a_worktree_that_it_lists_as_spare(lab):
    lab.create(config=settings(pool=1)).serve()
    with closing(sqlite3.connect(state(lab, "state.db"))) as live:
        eventually(lambda: live.execute("SELECT 1 FROM worktrees WHERE state = 'spare'").fetchall())
    back_up(lab)
    late = lab.task("late", {"committed.txt": "Committed.\n"})
    write(late, {"draft.txt": "Not committed.\n"})
    stop_and_restore(lab)

    assert lab.serve().task("new") != late
    assert lab.task("late") == late
    assert (late / "committed.txt").exists() and (late / "draft.txt").exists()


def test_a_restored_backup_gives_no_number_again(served):
    back_up(served)
    assert served.call("ticket", series="SP")["ticket"] == "SP-152"
    stop_and_restore(served)
    assert served.serve().call("ticket", series="SP")["ticket"] == "SP-153"
    served.operator("stop")
    shutil.rmtree(state(served))
    assert served.serve().call("ticket", series="SP")["ticket"] == "SP-154"
